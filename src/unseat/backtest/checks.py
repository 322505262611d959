"""The checks of `replay`."""

from unseat.results.catalogue import Effect, declare_check

TRAINING_CUT_CHECK = declare_check(
    "training_cut",
    Effect.BLOCKS_WIN,
    "a challenger suggests many queries that its stated training cannot have held",
    on_inconclusive="it may have trained on these sessions",
)
TRAINING_AUDIT_CHECK = declare_check(
    "training_audit",
    Effect.BLOCKS_WIN,
    "a replayed challenger's training is unstated, or cannot be cleared of the window",
    on_inconclusive="it may have trained on these sessions",
)
NO_FUTURE_ITEMS_CHECK = declare_check(
    "no_future_items",
    Effect.ADVISORY,
    "never: it reports how many suggestions were filtered as not yet logged",
)
NO_FUTURE_EVIDENCE_CHECK = declare_check(
    "no_future_evidence",
    Effect.ADVISORY,
    "a model is not proven to have been trained only on earlier data",
)
TIME_RANGE_CHECK = declare_check(
    "time_range",
    Effect.ADVISORY,
    "the log has no sessions near the start or the end of a replayed time range, or for over a "
    "day within it",
)
CHAMPION_CUT_CHECK = declare_check(
    "champion_cut",
    Effect.BLOCKS_VERDICT,
    "the champion's training cut is after a replayed time range's start, with no clean audit",
    on_inconclusive="the champion may have trained on these sessions",
)
LOG_HISTORY_CHECK = declare_check(
    "log_history",
    Effect.BLOCKS_VERDICT,
    "the log begins too shortly before a replayed time range to train or check a model on it",
    on_inconclusive="the log has too little history",
)
HINDSIGHT_CHECK = declare_check(
    "hindsight",
    Effect.BLOCKS_WIN,
    "a challenger may be trained on data from after the start of the replayed sessions, and does "
    "not clear a stated hindsight margin",
    on_inconclusive="its result may be hindsight",
)
