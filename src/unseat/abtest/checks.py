"""The checks of `split`."""

from unseat.results.catalogue import Effect, declare_check

SAMPLE_RATIO_CHECK = declare_check(
    "sample_ratio",
    Effect.BLOCKS_VERDICT,
    "the arm sizes differ from the planned shares, overall or by day of entry (p < 0.001)",
    on_fail="the arms are not the sizes that were planned",
)
USERS_IN_TWO_ARMS_CHECK = declare_check(
    "users_in_two_arms",
    Effect.BLOCKS_VERDICT,
    "over 1% of users are in two arms; it warns of fewer",
    on_fail="too many users were in two arms",
)
ASSIGNMENT_CHECK = declare_check(
    "assignment",
    Effect.BLOCKS_VERDICT,
    "over 1% of users are not in their assigned arm; it warns of fewer",
    on_fail="users were not in the arms that they were assigned",
)
COVARIATE_BALANCE_CHECK = declare_check(
    "covariate_balance",
    Effect.BLOCKS_VERDICT,
    "a CUPED covariate differs between arms (p < 0.001)",
    on_fail="the covariate was not from before the test",
)
EXPOSURE_BALANCE_CHECK = declare_check(
    "exposure_balance",
    Effect.BLOCKS_VERDICT,
    "the arms differ in their users' events just before exposure (p < 0.001)",
    on_fail="the arms did not log exposures at the same point",
)
EXPOSURE_IDS_CHECK = declare_check(
    "exposure_ids",
    Effect.BLOCKS_WIN,
    "none of an arm's exposed users has an event in the log",
)
EXPOSURE_TIMES_CHECK = declare_check(
    "exposure_times",
    Effect.BLOCKS_WIN,
    "exposures seem late by a time zone; or they are early or dates, and a margin is negative",
)
METRIC_DIRECTION_CHECK = declare_check(
    "metric_direction",
    Effect.BLOCKS_VERDICT,
    "a secondary metric's direction is unknown; it appears only in that result's `blocked_by`",
)
HEAVY_USERS_CHECK = declare_check(
    "heavy_users",
    Effect.BLOCKS_WIN,
    "over half of the gain comes from the heaviest 1% of users, and the win needs them",
    measures_model=True,
)
RARE_LOSS_CHECK = declare_check(
    "rare_loss",
    Effect.BLOCKS_WIN,
    "non-inferiority does not hold with one more user at the worst value",
    measures_model=True,
)
RELATIVE_MARGIN_CHECK = declare_check(
    "relative_margin",
    Effect.BLOCKS_WIN,
    "a win does not hold once the relative margin's own sampling error is included",
    measures_model=True,
)
NUMERATOR_CHECK = declare_check(
    "numerator",
    Effect.BLOCKS_WIN,
    "higher is better for a ratio, and its numerator per user is shown to fall",
    measures_model=True,
)
SIGNALS_CHECK = declare_check(
    "signals",
    Effect.BLOCKS_WIN,
    "an arm has views and no clicks, or a win rests on a signal that one arm never logs",
)
USERS_WITHOUT_ARM_CHECK = declare_check(
    "users_without_arm",
    Effect.BLOCKS_WIN,
    "a win does not hold if an arm lost as many users in no arm, or two, as its size allows",
)
REPEATED_ROWS_CHECK = declare_check(
    "repeated_rows",
    Effect.BLOCKS_WIN,
    "a verdict depends on whether equal rows are duplicates or separate events",
)
MISSING_EVENTS_CHECK = declare_check(
    "missing_events",
    Effect.BLOCKS_WIN,
    "a win depends on days on which one arm's events are missing from the log",
)
STRAY_ARMS_CHECK = declare_check(
    "stray_arms",
    Effect.ADVISORY,
    "never: it names the unplanned arms that are left out for having few users",
)
DERIVED_ARMS_CHECK = declare_check(
    "derived_arms",
    Effect.BLOCKS_WIN,
    "a margin is negative, the arms are not logged, and the decision metric shows no gap",
)
GUARDRAIL_CHECK = declare_check(
    "guardrail",
    Effect.ADVISORY,
    "a loss beyond the guardrail's tolerance is not ruled out",
    on_fail="it breaks a guardrail",
    on_inconclusive="a guardrail is not shown to hold",
    measures_model=True,
)
