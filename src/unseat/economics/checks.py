"""The checks of `cost`."""

from unseat.results.catalogue import Effect, declare_check

THROUGHPUT_CHECK = declare_check(
    "throughput", Effect.BLOCKS_WIN, "a shadow result contradicts the stated `rps_per_instance`"
)
CHAMPION_LOAD_CHECK = declare_check(
    "champion_load",
    Effect.BLOCKS_VERDICT,
    "a net loss rests on the champion's latency or throughput under too light a load",
)
EXCHANGE_RATES_CHECK = declare_check(
    "exchange_rates",
    Effect.ADVISORY,
    "the verdict changes within the stated range of an exchange rate",
)
