"""The document model of a report: text and tables, independent of the output format."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

type Style = Literal["good", "bad", "unsure", "plain"]

# Control characters, line separators, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Text:
    """A paragraph, a table cell or, with `headline`, a heading."""

    text: str
    style: Style = "plain"
    headline: bool = False


@dataclass(frozen=True)
class Bar:
    """An interval to draw. Positions are on an axis from -1 to 1."""

    low: float
    gap: float
    high: float
    margin: float
    style: Style
    step: bool = False  # of a waterfall: a block from `low` to `high`, with no estimate in it

    def scale_to_axis(self, limit: float) -> Bar:
        """Convert from data units to the axis from -`limit` to `limit`, clipping to its ends."""
        low, gap, high, margin = (
            min(max(value / limit, -1), 1) for value in (self.low, self.gap, self.high, self.margin)
        )
        return Bar(low, gap, high, margin, self.style, self.step)

    def render_characters(self, width: int) -> str:
        """Render `width` characters. The interval touches the zero line only if it contains 0."""
        zero = (width - 1) // 2

        def get_cell_index(position: float) -> int:
            distance = max(round(abs(position) * zero), position != 0)
            return zero + int(math.copysign(distance, position))

        low, high = get_cell_index(self.low), get_cell_index(self.high)
        cells = ["━" if low <= index <= high else " " for index in range(width)]
        if self.step:
            cells[zero] = "│"
            cells[low : high + 1] = "█" * (high + 1 - low)
            return "".join(cells)
        cells[get_cell_index(self.margin)] = "┊"
        cells[zero] = "┿" if low <= zero <= high else "│"
        cells[get_cell_index(self.gap)] = "●"
        return "".join(cells)


type Cell = Text | Bar


@dataclass(frozen=True)
class Table:
    """A table. `align` has a `<` or `>` for each column."""

    title: str
    header: Sequence[str]
    align: str
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Section:
    """A section heading in the full report."""

    title: str


type Block = Text | Table
type Page = Sequence[Block]


def compute_axis_limit(values: Iterable[float]) -> float:
    """Return the largest finite magnitude among `values`, or 1 if that is 0."""
    return max((abs(value) for value in values if math.isfinite(value)), default=0) or 1


def escape_unprintable(text: str) -> str:
    """Escape the characters with which user text could control a terminal or alter a line."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
