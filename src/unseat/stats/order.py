"""Exact quantiles of sharded values. A shard returns a few hundred probe values per round."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unseat.execution import Shards
from unseat.stats.outcomes import Floats

PROBE_COUNT = 512  # each round narrows the search range by about half this factor


class _Probes(NamedTuple):
    """Probe values of one shard, with the counts of its values that are < and <= each."""

    values: Floats
    less_counts: NDArray[np.intp]
    less_equal_counts: NDArray[np.intp]


class OrderStatistics[Key: Hashable]:
    """Order statistics of arrays by key. Each array must be sorted within every shard."""

    def __init__(self, shards: Shards[Mapping[Key, Floats]]) -> None:
        self._shards = shards.persist()
        self.counts = self._shards.aggregate(lambda sets: {k: len(v) for k, v in sets.items()})

    def compute_quantiles(
        self, probabilities: Mapping[Key, Sequence[float]]
    ) -> dict[Key, list[float]]:
        """Return the quantiles at `probabilities`, with linear interpolation."""
        ranks = {
            key: np.multiply(levels, self.counts[key] - 1) for key, levels in probabilities.items()
        }
        order_statistics = self.select_ranks(
            {key: [*np.floor(key_ranks), *np.ceil(key_ranks)] for key, key_ranks in ranks.items()}
        )
        brackets = {key: np.reshape(values, (2, -1)) for key, values in order_statistics.items()}
        return {
            k: (low + ranks[k] % 1 * (high - low)).tolist() for k, (low, high) in brackets.items()
        }

    def select_ranks(self, ranks: Mapping[Key, Sequence[float]]) -> dict[Key, list[float]]:
        """Return the values at the 0-based `ranks` of each key, over all shards."""
        targets = {(key, int(rank)) for key, key_ranks in ranks.items() for rank in key_ranks}
        if len(self._shards) == 1:
            values = self._shards.aggregate(
                lambda sets: {(k, n): float(sets[k][n]) for k, n in targets}
            )
        else:
            values = self._search_ranks(targets)
        return {
            key: [values[key, int(rank)] for rank in key_ranks] for key, key_ranks in ranks.items()
        }

    def _search_ranks(self, targets: set[tuple[Key, int]]) -> dict[tuple[Key, int], float]:
        bounds = dict.fromkeys(targets, (-np.inf, np.inf))
        while spans := {
            (key, *bracket) for (key, _), bracket in bounds.items() if bracket[0] < bracket[1]
        }:
            probes = self._shards.aggregate(
                lambda sets, spans=spans: {  # type: ignore[misc]
                    span: [_sample_probes(sets[span[0]], *span[1:])]
                    for span in spans
                    if span[0] in sets
                }
            )
            for (key, rank), bracket in bounds.items():
                if bracket[0] < bracket[1]:
                    bounds[key, rank] = _narrow_bracket(probes[key, *bracket], rank)
        return {target: low for target, (low, _) in bounds.items()}


def _sample_probes(values: Floats, low: float, high: float) -> _Probes:
    inside = values[np.searchsorted(values, low, "right") : np.searchsorted(values, high)]
    indices = np.linspace(0, len(inside) - 1, min(len(inside), PROBE_COUNT)).round().astype(np.intp)
    probes = np.unique([low, *inside[indices], high])
    less_counts, less_equal_counts = (
        np.searchsorted(values, probes, side) for side in ("left", "right")
    )
    return _Probes(probes, less_counts, less_equal_counts)


def _narrow_bracket(shards: Sequence[_Probes], rank: int) -> tuple[float, float]:
    """Return the closest pair of probes that is certain to bracket the value at `rank`."""
    values = np.unique(np.concatenate([shard.values for shard in shards]))
    max_less_counts, min_less_equal_counts = np.zeros((2, len(values)))
    for shard in shards:  # its counts step at its probes; all shards share the first and last
        indices = np.searchsorted(values, shard.values)
        max_less_counts[np.append(0, indices[:-1] + 1)] += np.diff(shard.less_counts, prepend=0)
        min_less_equal_counts[indices] += np.diff(shard.less_equal_counts, prepend=0)
    low = values[np.cumsum(max_less_counts) <= rank][-1]
    return float(low), float(values[np.cumsum(min_less_equal_counts) > rank][0])
