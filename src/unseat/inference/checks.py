"""The checks that several analyses share."""

from unseat.results.catalogue import Effect, declare_check

UNITS_CHECK = declare_check(
    "units",
    Effect.BLOCKS_VERDICT,
    "there are under 10 independent units, or under 10 with the rarest kind of case",
)
UNIT_CHOICE_CHECK = declare_check(
    "unit_choice",
    Effect.BLOCKS_WIN,
    "`--unit` is not stated, and a win does not hold with an id or date column as the unit",
)
ZERO_METRIC_CHECK = declare_check(
    "zero_metric", Effect.BLOCKS_VERDICT, "the metric is 0 for every model"
)
SLICE_HARM_CHECK = declare_check(
    "slice_harm",
    Effect.ADVISORY,
    "a slice is `worse` on the decision metric, or no slice can be evaluated",
    on_fail="it harms a slice",
)
PROTECTED_CHECK = declare_check(
    "protected",
    Effect.ADVISORY,
    "the stated loss on a protected slice is not ruled out",
    on_fail="it harms a protected slice",
    on_inconclusive="a protected slice is not shown to be safe",
)
COVERAGE_CHECK = declare_check(
    "coverage",
    Effect.BLOCKS_WIN,
    "a win does not hold without the queries that the champion left unanswered",
)
DEPTH_CHECK = declare_check(
    "depth",
    Effect.BLOCKS_WIN,
    "a win does not hold with each list cut to the length of the champion's",
)
ITEM_IDS_CHECK = declare_check(
    "item_ids",
    Effect.BLOCKS_VERDICT,
    "a model's item ids are spelt differently from the labels'",
    on_fail="item ids do not match",
    on_inconclusive="item ids do not match",
)
