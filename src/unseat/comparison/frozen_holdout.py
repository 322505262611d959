"""A frozen judged holdout, as `compare` uses it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from unseat.comparison.result import Comparison
from unseat.execution import Engine
from unseat.options import StrPath
from unseat.tables.part import CHUNK_ROWS, Part
from unseat.tables.table import Table
from unseat.windows.changes import record_evaluations
from unseat.windows.events import HoldoutMetadata
from unseat.windows.state import LABELS, QUERIES, Window, WindowState
from unseat.windows.summary import check_window_life, summarize_window
from unseat.workspace.ledger import Ledger


@dataclass(frozen=True)
class FrozenHoldout:
    """A window of labels, and the ledger that records its use."""

    ledger: Ledger
    window: Window

    @classmethod
    def open(cls, workspace: StrPath, name: str) -> FrozenHoldout:
        """Open the usable holdout window `name`, and verify its files."""
        ledger = Ledger(workspace)
        return cls(ledger, WindowState.from_ledger(ledger).get_verified_window(name, "holdout"))

    @property
    def margin(self) -> float:
        """The window's margin, which is the default of the comparison."""
        return float(self.window.definition.margin)

    def open_tables(self, engine: Engine) -> tuple[Table, Table | None]:
        """Return the labels table, and the queries table if the window has one."""
        has_queries = QUERIES in self.window.definition.files
        queries = self._open_table(engine, QUERIES) if has_queries else None
        return self._open_table(engine, LABELS), queries

    def _open_table(self, engine: Engine, name: str) -> Table:
        store, digests = self.window.snapshot_store, self.window.get_digests(name)
        columns = list(pl.read_parquet_schema(store.read_verified(name, digests[0])))
        contents = self.window.definition.contents
        has_clicks = isinstance(contents, HoldoutMetadata) and contents.has_clicks
        renamed = {"label": "label (clicks)"} if name == LABELS and has_clicks else {}
        columns = [renamed.get(column, column) for column in columns]

        def read_chunks(digest: str, selected_columns: list[str]) -> Iterable[pl.DataFrame]:
            rows = pl.read_parquet(store.read_verified(name, digest)).rename(renamed)
            return rows[selected_columns].iter_slices(CHUNK_ROWS)

        parts = [Part(f"the {name}", columns, partial(read_chunks, digest)) for digest in digests]
        return Table(f"the {name}", parts, renamed, engine)

    def record_comparison(self, comparison: Comparison) -> Comparison:
        """Record `comparison` in the ledger, and add the window's summary and lifetime check."""
        window_summary = summarize_window(self.window)
        checks = (*comparison.checks, check_window_life(window_summary))
        comparison = replace(comparison, window=window_summary, checks=checks)
        record_evaluations(self.ledger, self.window, comparison)
        return comparison
