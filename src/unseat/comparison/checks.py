"""The checks of `compare`."""

from unseat.results.catalogue import Effect, declare_check

QUERY_IDS_CHECK = declare_check(
    "query_ids",
    Effect.BLOCKS_VERDICT,
    "a model's query ids are spelt differently from the labels'",
    on_inconclusive="query ids do not match",
)
ORDER_CHECK = declare_check(
    "order",
    Effect.BLOCKS_VERDICT,
    "a model's scores never fall as its ranks rise, or count up in file order",
    on_inconclusive="scores may be in the reverse order",
)
TIES_CHECK = declare_check(
    "ties",
    Effect.BLOCKS_VERDICT,
    "reversing tied scores undoes the verdict, and moves the gap by over a standard error",
    on_inconclusive="it depends on the order of ties",
)
UNJUDGED_CHECK = declare_check(
    "unjudged",
    Effect.BLOCKS_VERDICT,
    "the same, if unjudged results are like the judged ones",
    on_inconclusive="it depends on results without labels",
)
POSITION_BIAS_CHECK = declare_check(
    "position_bias",
    Effect.BLOCKS_VERDICT,
    "clicks are not corrected for position, or the verdict depends on the exact bias",
    on_inconclusive="it depends on the position bias",
)
EFFECTIVE_SAMPLE_CHECK = declare_check(
    "effective_sample",
    Effect.BLOCKS_WIN,
    "the effective sample size is under 30 clicks",
    on_inconclusive="it rests on few clicks",
)
NEVER_SHOWN_CHECK = declare_check(
    "never_shown",
    Effect.BLOCKS_VERDICT,
    "the verdict depends on the click rate of results that were never shown",
    on_inconclusive="it depends on results that were never shown",
)
THRESHOLD_CHECK = declare_check(
    "threshold",
    Effect.BLOCKS_VERDICT,
    "a classifier flags every case, or none",
    on_inconclusive="the threshold is off a model's scale",
)
DIRECTION_CHECK = declare_check(
    "direction",
    Effect.BLOCKS_VERDICT,
    "the champion's AUC (a ranker's, per list) is under 0.4, and significantly under 0.5",
    on_inconclusive="the champion's scores may be backwards",
)
HARD_PREDICTIONS_CHECK = declare_check(
    "hard_predictions",
    Effect.BLOCKS_WIN,
    "the metric is `auc` or `average_precision`, and only the champion's scores are all 0 or 1",
    on_inconclusive="the champion has predicted classes, not scores",
)
