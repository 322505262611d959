"""Clicks as labels: examination propensities, and inverse propensity weights."""

from dataclasses import dataclass, replace

import numpy as np

from unseat.errors import InputError
from unseat.metrics.ranked import Floats, Ints, Ranked
from unseat.parameters import Parameter


@dataclass(frozen=True)
class PositionBias:
    """Position bias: examination is 1/position, or the configured propensity, to `power`."""

    power: float
    propensities: Floats | None = None  # of positions 1, 2, ...
    clip: float | None = None  # the maximum weight of one click

    def compute_examination(self, position: Floats | Ints) -> Floats:
        """Return the examination probability of each `position`."""
        indices = position.astype(np.intp, copy=False) - 1
        propensities = self.propensities
        if propensities is None:
            propensities = 1 / np.arange(1, indices.max(initial=0) + 2)
        elif indices.max(initial=0) >= len(propensities):
            raise InputError(
                t"{Parameter('position_bias')} stops at position {len(propensities)}, and an item "
                t"was shown or is ranked at {indices.max() + 1}. Add positions to it, or lower "
                t"the cut-off."
            )
        return (propensities**self.power).take(indices)

    def weight_clicks(self, ranked: Ranked) -> Ranked:
        """Return the clicked items, each labelled with its expected clicks at its rank."""
        clicked = ranked.relevant()
        assert clicked.position is not None
        weight = self.compute_examination(clicked.rank) / self.compute_examination(clicked.position)
        return replace(clicked, label=clicked.label * np.minimum(weight, self.clip or np.inf))

    def estimate_clicks(self, ranked: Ranked) -> Floats:
        """Estimate the clicks on each list, by inverse propensity."""
        weighted = self.weight_clicks(ranked)
        return weighted.sum(weighted.label)
