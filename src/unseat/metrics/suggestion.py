"""The metrics of a replay, in which a list's one relevant item is the one that was chosen."""

from collections.abc import Callable

import numpy as np

from unseat.metrics.ranked import Floats, Ranked
from unseat.metrics.ranking import mrr, success

KEYSTROKES_SAVED = "keystrokes_saved"


def _compute_success(ranked: Ranked) -> Floats:
    """Compute `success` without its option `rel`, which a replay must reject."""
    return success(ranked)


# A replay multiplies KEYSTROKES_SAVED by the untyped characters, and takes the maximum per search.
SUGGESTION_METRICS: dict[str, Callable[..., Floats]] = {
    "mrr": lambda ranked: mrr(ranked),
    "success": _compute_success,
    KEYSTROKES_SAVED: _compute_success,
}
RECOMMENDATION_METRICS: dict[str, Callable[..., Floats]] = {
    "mrr": SUGGESTION_METRICS["mrr"],
    "success": _compute_success,
    "recall": _compute_success,
    "ndcg": lambda ranked: ranked.sum(1 / np.log2(ranked.rank + 1)),
}
