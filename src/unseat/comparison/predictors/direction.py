"""Guards against a champion whose scores are for the negative class, or are class labels."""

import math
from collections.abc import Sequence

import numpy as np

from unseat import hashing
from unseat.comparison.checks import DIRECTION_CHECK, HARD_PREDICTIONS_CHECK
from unseat.comparison.predictors.rows import Predictions
from unseat.execution import Shards
from unseat.results import Check, Status
from unseat.stats.outcomes import Floats

MIN_AUC = 0.4  # a lower AUC is implausible for a production model
SAMPLE_ROWS = 2_000  # of each class


def check_hard_predictions(
    names: Sequence[str], metrics: Sequence[str], shards: Shards[Predictions]
) -> list[Check]:
    """Block rank-based metrics if the champion's scores are all 0 or 1 and a challenger's not."""
    is_hard = shards.aggregate(
        lambda shard: tuple({bool(((s == 0) | (s == 1)).all())} for s in shard.scores)
    )
    reason = (
        f"{names[0]} has only the scores 0 and 1, which understates a metric of ranks. Give its "
        "probabilities, or use a metric such as f1 with --threshold."
    )
    return [
        Check(HARD_PREDICTIONS_CHECK, Status.INCONCLUSIVE, reason, name, metric)
        for name, flags in zip(names[1:], is_hard[1:], strict=True)
        for metric in metrics
        if metric in ("auc", "average_precision") and all(is_hard[0]) and not all(flags)
    ]


def check_direction(champion: str, shards: Shards[Predictions]) -> list[Check]:
    """Return a violated `direction` if the champion's AUC, on a sample, shows reversed scores."""
    counts = shards.aggregate(lambda shard: np.bincount(shard.label.astype(np.intp), minlength=2))

    def sample_scores(shard: Predictions) -> tuple[list[Floats], ...]:
        """Sample by a hash of each row's unit and score, independently of sharding."""
        scores = shard.scores[0]
        fraction = hashing.mix_hashes(shard.unit ^ scores.view(np.uint64)) / 2.0**64
        return tuple(
            [scores[(shard.label == label) & (fraction * count < SAMPLE_ROWS)]]
            for label, count in enumerate(counts)
        )

    negative, positive = (
        np.sort(np.concatenate(samples)) for samples in shards.aggregate(sample_scores)
    )
    if not len(negative) or not len(positive):
        return []
    lower_counts = negative.searchsorted(positive)
    lower_or_equal_counts = negative.searchsorted(positive, "right")
    auc = float((lower_counts + lower_or_equal_counts).mean() / 2 / len(negative))
    null_error = math.sqrt((1 / len(negative) + 1 / len(positive)) / 12)  # Mann-Whitney's
    if auc >= min(MIN_AUC, 0.5 - 3 * null_error):
        return []
    reason = (
        f"The AUC of {champion} is about {auc:.2f}, so its scores or the labels are for the other "
        "class. Give the score of the class whose label is 1."
    )
    return [Check(DIRECTION_CHECK, Status.INCONCLUSIVE, reason, values={"auc": auc})]
