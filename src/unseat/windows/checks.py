"""The checks of `window`."""

from unseat.results.catalogue import Effect, declare_check

HELD_OUT_CHECK = declare_check(
    "held_out",
    Effect.BLOCKS_VERDICT,
    "training data holds data of a window or of the reserve, or cannot be checked",
    on_fail="a model trained on this window",
)
NEAR_DUPLICATES_CHECK = declare_check(
    "near_duplicates",
    Effect.ADVISORY,
    "never: it warns of training rows that repeat a user's held-out search within the session gap",
)
WINDOW_LIFE_CHECK = declare_check(
    "window_life",
    Effect.ADVISORY,
    "the window has expired; it warns four weeks earlier",
    on_fail="the window has expired",
)
WINDOW_RANGE_CHECK = declare_check(
    "window_range",
    Effect.ADVISORY,
    "never: it warns of a log that ends over a day before the window's range",
)
