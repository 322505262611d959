"""The result of a conversion: the files written, and the records dropped by cause."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import override

import polars as pl

from unseat.render.page import Page, Table, Text
from unseat.results import Check, Record, Result


@dataclass(frozen=True)
class RecordCounts:
    """The counts of one stage. `read` equals `kept` plus the sum of `dropped`, keyed by cause."""

    read: int
    kept: int
    dropped: dict[str, int]


@dataclass(frozen=True, kw_only=True, repr=False)
class Conversion(Record):
    """A finished conversion.

    Attributes:
        files: The row count of each file written, by path.
        counts: The records read, kept and dropped, by stage.
    """

    files: dict[str, int]
    counts: dict[str, RecordCounts]
    results: tuple[Result, ...] = ()
    checks: tuple[Check, ...] = ()

    @override
    def build_page(self) -> Page:
        rows = [
            [
                stage,
                f"{counts.read:,}",
                f"{counts.kept:,}",
                ", ".join(f"{count:,} {cause}" for cause, count in counts.dropped.items()),
            ]
            for stage, counts in self.counts.items()
        ]
        cells = [list(map(Text, row)) for row in rows]
        return [
            *(Text(f"Wrote {count:,} rows to {path}.") for path, count in self.files.items()),
            Table("Records", ["stage", "read", "kept", "dropped"], "<>><", cells),
        ]


def drop_rows(
    rows: pl.DataFrame, causes: Mapping[str, pl.Expr]
) -> tuple[pl.DataFrame, RecordCounts]:
    """Drop the rows that match any of `causes`, and count each under the first that it matches."""
    cause = pl.coalesce(pl.when(matches).then(pl.lit(name)) for name, matches in causes.items())
    row_causes = rows.select(cause.alias("cause")).to_series()
    counts = dict(row_causes.value_counts().iter_rows())
    kept = rows.filter(row_causes.is_null())
    dropped = {name: counts[name] for name in causes if name in counts}
    return kept, RecordCounts(rows.height, kept.height, dropped)
