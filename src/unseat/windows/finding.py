"""The result of auditing a file against one window, or against the reserve."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from unseat.execution import Shards
from unseat.results import Check, Status
from unseat.tables.part import ROW
from unseat.tables.table import Table
from unseat.windows.checks import HELD_OUT_CHECK


@dataclass(frozen=True)
class LeakFinding:
    """The rows of a file that belong to one window, or to the reserve."""

    subject: str
    noun: str = "sessions"
    inconclusive_reason: str | None = None  # why the search may have missed rows
    rows: Sequence[Shards[pl.DataFrame]] = ()  # the ROW of those that are, or may be, held out
    first_row: int = 0  # the lowest ROW of a match
    leaked_count: int = 0  # the number of sessions or queries that certainly leaked
    caveat: str | None = None  # the assumption under which there is no leak
    is_reformatted: bool = False  # the file has frozen sessions under other ids or text
    unconfirmed_ids: frozenset[str] = frozenset()  # the queries found, if only their ids match
    refuted_ids: frozenset[str] = frozenset()  # ids that it shares, with other text

    def to_check(self, table: Table) -> Check:
        """Return the `held_out` check. An inconclusive search never passes."""
        if self.leaked_count:
            location = table.format_location(self.first_row)
            reason = (
                f"It holds {self.noun} of {self.subject}: "
                f"{self.leaked_count:,}, the first at {location}."
            )
            return Check(HELD_OUT_CHECK, Status.FAIL, reason, values={"leaked": self.leaked_count})
        if self.inconclusive_reason:
            reason = (
                f"Cannot tell whether it holds {self.noun} of "
                f"{self.subject}: {self.inconclusive_reason}"
            )
            return Check(HELD_OUT_CHECK, Status.INCONCLUSIVE, reason)
        no_leak_text = f"holds no {self.noun} of {self.subject}"
        if self.caveat:
            return Check(HELD_OUT_CHECK, Status.WARN, f"It {no_leak_text}, {self.caveat}.")
        return Check(HELD_OUT_CHECK, Status.PASS, f"It {no_leak_text}.")


def get_first_row(rows: pl.DataFrame) -> list[int]:
    """Return the lowest ROW as a list, which is empty for no rows and adds up across shards."""
    return rows[ROW].bottom_k(1).to_list()
