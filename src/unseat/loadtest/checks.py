"""The checks of `shadow`."""

from unseat.results.catalogue import Effect, declare_check

LATENCY_BUDGET_CHECK = declare_check(
    "latency_budget",
    Effect.ADVISORY,
    "the tail latency is not shown to be within its budget",
    on_fail="is over its latency budget",
)
SLICE_BUDGET_CHECK = declare_check(
    "slice_budget",
    Effect.ADVISORY,
    "the same, on a slice",
    on_fail="is over its latency budget on a slice",
)
ERRORS_CHECK = declare_check(
    "errors",
    Effect.BLOCKS_WIN,
    "the error rate is not shown to be within its budget, or exceeds the champion's",
    on_fail="has too many errors",
)
EMPTY_RESULTS_CHECK = declare_check(
    "empty_results",
    Effect.BLOCKS_WIN,
    "the challenger returns empty lists more often, by over 1% of requests",
    on_fail="gives too many empty lists",
)
CHAMPION_ERRORS_CHECK = declare_check(
    "champion_errors",
    Effect.BLOCKS_VERDICT,
    "the champion is over the error budget itself; `error_rate` keeps its verdict",
)
LOAD_CHECK = declare_check(
    "load",
    Effect.BLOCKS_WIN,
    "the load per instance was below production's peak, or that is not stated",
)
REQUESTS_CHECK = declare_check(
    "requests", Effect.ADVISORY, "there are too few independent requests to bound the tail"
)
GENERATOR_CHECK = declare_check(
    "generator",
    Effect.BLOCKS_VERDICT,
    "the load generator fell behind its schedule, or reached a resource limit",
)
MIRRORED_CHECK = declare_check(
    "mirrored", Effect.BLOCKS_VERDICT, "the two models did not get the same requests"
)
REPEATS_CHECK = declare_check(
    "repeats",
    Effect.BLOCKS_WIN,
    "the challenger is faster on repeated requests, and its first requests do not pass alone",
)
CHAMPION_REPEATS_CHECK = declare_check(
    "champion_repeats",
    Effect.BLOCKS_VERDICT,
    "the champion is faster on repeated requests, and too few first requests were measured",
)
SKIPPED_ROWS_CHECK = declare_check(
    "skipped_rows",
    Effect.ADVISORY,
    "never: it counts the rows from after `as_of`, or before mirroring began",
)
