"""The checks on reading a live log."""

from unseat.results.catalogue import Effect, declare_check

LOG_ROWS_CHECK = declare_check(
    "log_rows",
    Effect.ADVISORY,
    "bad rows are over 1% of a live log, or are concentrated in one arm",
)
