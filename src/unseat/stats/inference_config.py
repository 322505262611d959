"""The configuration of paired inference, and its input by slice."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from unseat.results import Slice
from unseat.stats.outcomes import Floats, Outcomes
from unseat.stats.paired import Method

REPORTED = ""  # the key of the reported outcomes, as opposed to a robustness check's

OVERALL_SLICE: Slice = ("", "")
type RowIndices = NDArray[np.intp]  # in ascending order
# By robustness check, then by (challenger, metric): the message that says why the check applies.
type RobustnessReasons = Mapping[str, Mapping[tuple[str, str], str]]


@dataclass(frozen=True)
class InferenceConfig:
    """The options of paired inference. Only the first metric, which decides, has the margin."""

    challengers: Sequence[str]
    metrics: Sequence[str]
    margin: float = 0.0
    level: float = 0.95
    method: Method = "dirichlet"
    lower_is_better: Collection[str] = ()  # the metrics for which lower is better
    protected: Mapping[str, float] = field(default_factory=dict)  # slices, and the loss to rule out
    bounds_rare_loss: bool = False  # whether a negative margin still needs the Dirichlet bound

    def use_studentized(self) -> InferenceConfig:
        """Replace the default method, for predictor metrics and for blocks of time.

        Non-inferiority keeps the Dirichlet bound, or a few ties would show it at any margin.
        """
        if self.method != "dirichlet":
            return self
        return replace(self, method="studentized", bounds_rare_loss=True)

    def compute_gains(self, outcomes: Outcomes) -> Floats:
        """Return the gaps, negated for the metrics for which lower is better."""
        gaps = outcomes.compute_gaps()
        for index, metric in enumerate(self.metrics):
            if metric in self.lower_is_better:
                gaps[index :: len(self.metrics)] *= -1
        return gaps


@dataclass(frozen=True)
class SliceOutcomes:
    """One shard's outcomes, overall or for one slice."""

    outcomes: Outcomes
    robustness_outcomes: Mapping[str, Outcomes] = field(default_factory=dict)  # by robustness check
    max_loss: Floats | None = None  # a row's maximum loss by metric, if values are not scores
    # By column, each row's key under an alternative unit. See datasets/attributes.py.
    groupings: Mapping[str, NDArray[np.uint64]] = field(default_factory=dict)

    def with_slices(self, slices: Mapping[Slice, RowIndices]) -> dict[Slice, SliceOutcomes]:
        """Return this object under the overall key, and a row subset for each of `slices`."""
        return {OVERALL_SLICE: self} | {
            key: SliceOutcomes(
                self.outcomes.take(rows),
                {name: outcomes.take(rows) for name, outcomes in self.robustness_outcomes.items()},
                groupings={column: keys[rows] for column, keys in self.groupings.items()},
            )
            for key, rows in slices.items()
        }


def slice_to_dict(key: Slice) -> dict[str, str]:
    """Convert a slice key to the format of `Result.slice`."""
    return {} if key == OVERALL_SLICE else dict([key])


def compute_bonferroni_level(level: float, interval_count: int) -> float:
    """Return the Bonferroni-adjusted level of each of `interval_count` intervals."""
    return level if interval_count == 1 else 1 - (1 - level) / interval_count
