"""A line chart, laid out for the HTML page to draw."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from unseat.formatting import format_amount

LEFT, RIGHT, TOP, BOTTOM = 46, 404, 10, 170  # of the plot, in a viewBox of 420 by 195
MAX_X_LABELS = 7


@dataclass(frozen=True)
class Chart:
    """A line chart. `lines` maps names to values by x label; `level` is a reference line."""

    title: str
    lines: Mapping[str, Mapping[str, float | None]]
    level: tuple[str, float] | None = None

    @cached_property
    def _labels(self) -> list[str]:
        return list(dict.fromkeys(label for line in self.lines.values() for label in line))

    @cached_property
    def _y_tick_values(self) -> list[float]:
        """The y-axis tick values: round numbers that span 0 and all the data."""
        values = [
            v for line in self.lines.values() for v in line.values() if _is_plottable(v) and v
        ]
        values += [0, *(self.level[1:] if self.level else ())]
        raw_step = (max(values) - min(values) or 1) / 4
        magnitude = 10 ** math.floor(math.log10(raw_step))
        round_steps = (magnitude * multiplier for multiplier in (1, 2, 5, 10))
        step = next(step for step in round_steps if step >= raw_step)
        first = math.floor(min(values) / step)
        return [step * n for n in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]

    def scale_x(self, label: str) -> float:
        return round(
            LEFT + (RIGHT - LEFT) * self._labels.index(label) / max(len(self._labels) - 1, 1), 1
        )

    def scale_y(self, value: float) -> float:
        low, high = self._y_tick_values[0], self._y_tick_values[-1]
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        stride = math.ceil(len(self._labels) / MAX_X_LABELS) or 1
        return [(self.scale_x(label), label) for label in self._labels[::stride]]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self.scale_y(value), format_amount(value)) for value in self._y_tick_values]

    def format_points(self, name: str) -> str:
        """Format the line `name` as an SVG `points` attribute."""
        line = self.lines[name].items()
        return " ".join(
            f"{self.scale_x(label)},{self.scale_y(v or 0)}" for label, v in line if _is_plottable(v)
        )


def _is_plottable(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
