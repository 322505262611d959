"""The checks of `gate` and `monitor`."""

from unseat.economics import stored_checks  # noqa: F401
from unseat.results.catalogue import Effect, declare_check

TRAINING_DATA_CHECK = declare_check(
    "training_data", Effect.ADVISORY, "a model trained on a window, or its training data is unknown"
)
GAIN_CHECK = declare_check("gain", Effect.ADVISORY, "the offline result does not clear its margin")
SEGMENT_HARM_CHECK = declare_check(
    "segment_harm", Effect.ADVISORY, "the challenger is `worse` on a segment's window"
)
LABELS_NEEDED_CHECK = declare_check(
    "labels_needed",
    Effect.ADVISORY,
    "the offline result is inconclusive, and more judgments could settle it",
)
FINGERPRINT_CHECK = declare_check(
    "fingerprint", Effect.ADVISORY, "a forward replay's function or service has no artifact"
)
FORWARD_RANGE_CHECK = declare_check(
    "forward_range", Effect.ADVISORY, "the forward replay's time range has no usable reading yet"
)
BLIND_SPOTS_CHECK = declare_check(
    "blind_spots", Effect.ADVISORY, "never: it warns of what a replay cannot see"
)
SAME_OUTPUTS_CHECK = declare_check(
    "same_outputs", Effect.ADVISORY, "the challenger scores on every query as one that lost live"
)
NET_CHECK = declare_check(
    "net", Effect.ADVISORY, "even the upper bound of the net is no gain, or the net is unbounded"
)
QUEUE_CHECK = declare_check("queue", Effect.ADVISORY, "another challenger is live")
TRAFFIC_CHECK = declare_check(
    "traffic", Effect.ADVISORY, "a log has no traffic yet, or cannot be used"
)
EXPOSED_CHECK = declare_check("exposed", Effect.ADVISORY, "the `expose` command has yet to succeed")
POOL_LOAD_CHECK = declare_check(
    "pool_load", Effect.ADVISORY, "the test's pool is below production's load per instance"
)
RAMP_CHECK = declare_check(
    "ramp", Effect.ADVISORY, "the test has not reached the last step of its ramp"
)
HORIZON_CHECK = declare_check("horizon", Effect.ADVISORY, "the test has not reached its horizon")
LOG_COVERAGE_CHECK = declare_check(
    "log_coverage", Effect.ADVISORY, "holes take over 5% of the test's time range"
)
VALIDITY_CHECK = declare_check(
    "validity", Effect.ADVISORY, "the test cannot measure the model, and so ends as invalid"
)
HARM_CHECK = declare_check(
    "harm", Effect.ADVISORY, "the live test shows harm on the decision metric"
)
TAIL_LATENCY_CHECK = declare_check(
    "tail_latency",
    Effect.ADVISORY,
    "a slice's tail latency is not shown to be within the tolerance",
    measures_model=True,
)
WIN_CHECK = declare_check(
    "win", Effect.ADVISORY, "the live result does not clear its margin", measures_model=True
)
LIVE_NET_CHECK = declare_check(
    "live_net", Effect.ADVISORY, "the live net does not clear `money_margin`"
)
TERMS_CHECK = declare_check(
    "terms", Effect.ADVISORY, "the policy's `[split]` changed after the test began"
)
COMMAND_CHECK = declare_check(
    "command", Effect.ADVISORY, "a command, or an update of MLflow, has failed or is pending"
)
SERVING_CHECK = declare_check(
    "serving",
    Effect.ADVISORY,
    "never: it warns that a model may still serve, for want of a command",
)
MARGIN_CHECK = declare_check(
    "margin", Effect.ADVISORY, "the champion's net over the baseline is not above 0"
)
FRESH_DATA_CHECK = declare_check(
    "fresh_data", Effect.ADVISORY, "the monitor has no new cycle to read"
)
DRIFT_CHECK = declare_check("drift", Effect.ADVISORY, "traffic has drifted from the window's")
