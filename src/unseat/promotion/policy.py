"""The schema of `unseat.toml`. Field descriptions go into the JSON Schema and docs/policy.md."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from unseat.comparison.predictors.options import parse_task_metrics
from unseat.economics.config import ModelCosts, Rates
from unseat.errors import InputError, parse_fraction_option, suggest_close_match
from unseat.metrics.live import Direction, build_standard_metrics, parse_live_metrics
from unseat.metrics.names import parse_metrics
from unseat.metrics.suggestion import RECOMMENDATION_METRICS, SUGGESTION_METRICS
from unseat.settings import Settings
from unseat.tables.times import parse_duration_option

PLACEHOLDER = re.compile(r"\{([a-z_]+(?:\.\w+)?)\}")
PLACEHOLDERS = (
    "model",
    "source",
    "version",
    "artifact",
    "champion",
    "experiment",
    "fraction",
    "event",
)
STANDARD_LIVE_METRICS = build_standard_metrics(("click",), ("complete",))


type Task = Literal["ranking", "replay", "classification", "regression"]


def _validate_duration(text: str) -> str:
    try:
        parse_duration_option("", text)
    except InputError:
        raise ValueError("It must be a number and then s, m, h, d or w, such as 14d") from None
    return text


def _validate_live_metric(text: str) -> str:
    parse_live_metrics([text], STANDARD_LIVE_METRICS)
    return text


def _validate_tolerance(tolerance: float | str) -> float | str:
    if parse_fraction_option("It", tolerance)[0] <= 0:
        raise ValueError("It must be above 0")
    return tolerance


def _validate_margin(margin: float | str) -> float | str:
    if isinstance(margin, str) and not parse_fraction_option("It", margin)[1]:
        raise ValueError('It must be a number, or a percentage such as "-2%"')
    return margin


def _validate_logged_name(text: str) -> str:
    if set(PLACEHOLDER.findall(text)) - {"model", "champion", "experiment"}:
        raise ValueError("Its only placeholders are {model}, {champion} and {experiment}")
    return text


def _validate_placeholders(arguments: list[str]) -> list[str]:
    for name in PLACEHOLDER.findall(" ".join(arguments)):
        if name not in PLACEHOLDERS and not name.startswith("config."):
            raise ValueError(f"{{{name}}} is not known.{suggest_close_match(name, PLACEHOLDERS)}")
    return arguments


def define_key(description: str, default: Any = ..., **limits: Any) -> Any:
    """Define a policy key, which is required unless it has a `default`."""
    return Field(default, description=description, **limits)


Duration = Annotated[str, AfterValidator(_validate_duration)]
LiveMetric = Annotated[str, AfterValidator(_validate_live_metric)]
Command = Annotated[list[str], Field(min_length=1), AfterValidator(_validate_placeholders)]
LoggedName = Annotated[str, Field(min_length=1), AfterValidator(_validate_logged_name)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0.0001, le=0.9999)]
Count = Annotated[int, Field(ge=1)]
type Percentile = Literal[50, 95, 99]


class Offline(Settings):
    """Is the gain real?"""

    task: Task = define_key(
        "`replay` for a window of queries or interactions, and otherwise the task of `compare`."
    )
    window: str = define_key("The frozen window on which both models are scored.")
    metric: str = define_key("The decision metric, with its cut-off.")
    margin: float | None = define_key(
        "The gain to show; by default the window's. A negative one lets a refresh through.", None
    )
    hindsight_margin: Annotated[float, Field(ge=0)] | None = define_key(
        "What a replayed challenger that trained past the window's start must show besides, "
        "unless `[forward]` settles it.",
        None,
    )
    unit: str | None = define_key("The independent unit.", None)
    slices: list[str] = define_key("Columns, none of whose values may show harm.", [])
    scan: bool = define_key(
        "Whether other columns of up to 20 values are scanned for harm too.", True
    )
    segments: list[str] = define_key("Further windows, none of which may show harm.", [])
    protected: dict[str, Positive] = define_key(
        "Slices, as `device=mobile`, and segments, each with a loss that must be ruled out.", {}
    )
    labels: Literal["judged", "clicks"] = define_key("What a ranking's labels are.", "judged")
    position_bias: Annotated[float, Field(ge=0, le=5)] | str | None = define_key(
        "For clicks: an exponent, or a file of propensities.", None
    )
    clip: Annotated[float, Field(ge=1)] | None = define_key(
        "The most that one click may count for.", None
    )
    data: str | None = define_key("A table of the candidates that a re-ranker is given.", None)
    pooled: bool | None = define_key("Whether a result without a label may be relevant.", None)
    self_matches: Literal["keep", "drop"] | None = define_key(
        "What to do with a result whose id is its query's.", None
    )
    weight: str | None = define_key("The column of each query's traffic.", None)
    missing: Literal["zero", "drop"] | None = define_key("What an unanswered request means.", None)
    threshold: float | None = define_key(
        "For a classifier: the score from which a case is flagged.", None
    )
    flag: float | str | None = define_key("Or the number or share of cases to flag.", None)
    context: list[str] = define_key("For a replay: further fields of a request.", [])
    signals: list[str] = define_key("For a replay: the interactions to predict.", [])
    refresh: Duration = define_key("For a replay: how often fed models are refitted.", "1d")

    @field_validator("metric")
    @classmethod
    def _normalize_metric(cls, metric: str, info: ValidationInfo) -> str:
        if (task := info.data.get("task")) == "replay":
            return parse_metrics([metric], SUGGESTION_METRICS | RECOMMENDATION_METRICS, 10)[0].name
        if task in ("classification", "regression"):
            return parse_task_metrics(task, metric)[0].name
        return parse_metrics([metric])[0].name if task else metric


class Forward(Settings):
    """Does it hold on unseen sessions? `duration` and `margin` are fixed when the stage starts."""

    log: str = define_key(
        "The growing log of queries or interactions: a file, directory, glob or `.sql` query."
    )
    duration: Duration = define_key("The length of the time range, which is replayed once.")
    margin: Annotated[float, Field(ge=-1_000, le=1_000)] | None = define_key(
        "The gain to show; by default the offline margin, or 0 if that is negative.", None
    )
    catalogue: str | None = define_key(
        "The queries or items that are known before they are logged; by default the window's.", None
    )
    columns: dict[str, str] = define_key(
        "The log's own names for roles; by default the window's.", {}
    )


class ShadowOptions(Settings):
    """The keys of [shadow] that its evidence depends on."""

    budget_ms: Positive = define_key("What the challenger's tail must be shown to be within.")
    percentile: Percentile = define_key(
        "That tail. It and `costs.tail_percentile` are one setting.", 99
    )
    latency_unit: Literal["s", "ms", "us"] | None = define_key(
        "Required unless the latency column's name ends in its unit.", None
    )
    error_budget: Annotated[float, Field(gt=0, le=0.5)] | None = define_key(
        "The error rate allowed.", None
    )
    instances: Count = define_key("How many instances of each model share the mirrored load.", 1)
    peak_rps: Positive | None = define_key(
        "Production's peak on one instance; by default from the costs.", None
    )
    busiest: Duration = define_key(
        "The length of the stretch that is judged, which is the log's busiest.", "1h"
    )
    sampled: bool = define_key("Whether only a share of the logged requests is mirrored.", False)
    slices: list[str] = define_key("Columns, each of whose values must be within budget.", [])
    columns: dict[str, str] = define_key("The log's own names for roles.", {})


class Shadow(ShadowOptions):
    """Does it stand production's load?"""

    log: str = define_key("Where the log of mirrored traffic lands: a file, directory or glob.")


class Split(Settings):
    """Does it hold live? All but the paths, `columns`, `patience` and `max_tests` is fixed."""

    log: str = define_key("Where the test's log lands: a file, directory, glob or `.sql` query.")
    exposures: str | None = define_key(
        "A table of `user_id`, `arm` and `timestamp`. A user's events count from the first.", None
    )
    metric: LiveMetric = define_key("The decision metric.")
    horizon: Duration = define_key("How long the test runs. A win is read once, at its end.")
    money_margin: float = define_key(
        "The net per 1,000 requests that must be shown. It may be negative."
    )
    margin: Annotated[float | str, AfterValidator(_validate_margin)] = define_key(
        'The gain to show on the metric: in its own units, or as `"-2%"`. It may be negative.', 0.0
    )
    patience: Duration = define_key(
        "How long its log may be unusable, or late for the horizon, before the test is invalid.",
        "2d",
    )
    max_tests: Count = define_key(
        "How many invalid tests one challenger may have against one champion.", 3
    )
    fraction: Share = define_key("The challenger's share of users.", 0.5)
    ramp: Annotated[list[Share], Field(max_length=20)] = define_key(
        "The increasing shares of users that come before `fraction`.", []
    )
    ramp_interval: Duration = define_key("The healthy traffic that each of those needs.", "1d")
    assignment: Literal["hash", "logged"] = define_key(
        "Whether arms are verified against `assign_group`, or another system assigns them.", "hash"
    )
    logged_experiment: LoggedName = define_key(
        "With logged assignment: the test's value in the column `experiment_id`.", "{experiment}"
    )
    control_arm: LoggedName = define_key("With logged assignment: the champion's arm.", "control")
    challenger_arm: LoggedName = define_key("And the challenger's.", "treatment")
    planned_users: Annotated[int, Field(ge=10)] = define_key(
        "How many users it should have by then, from `unseat plan`.", 20_000
    )
    guardrails: dict[LiveMetric, Annotated[float | str, AfterValidator(_validate_tolerance)]] = (
        define_key(
            'Metrics, each with a loss that must be ruled out: in its own units, or as `"1%"`.', {}
        )
    )
    lower: list[str] = define_key(
        "The metrics of which less is better, unless that is [built in](split.md).", []
    )
    higher: list[str] = define_key("And those of which more is better.", [])
    unit: str | None = define_key(
        "The column of the randomized unit, if it is not `user_id`.", None
    )
    slices: list[str] = define_key("Columns, none of whose values may show harm.", [])
    latency_tolerance_ms: Positive | None = define_key(
        "What the tail of `latency_ms` may rise by, on every slice.", None
    )
    percentile: Percentile = define_key("That tail.", 95)
    instances: Count | None = define_key("How many instances serve the challenger's share.", None)
    columns: dict[str, str] = define_key("The log's own names for roles.", {})


def get_directions(split: Split) -> dict[str, Direction | None]:
    """Return the direction of the decision metric and of each guardrail, by the metric's name."""
    configured: dict[str, Direction] = dict.fromkeys(split.higher, "higher")
    configured.update(dict.fromkeys(split.lower, "lower"))
    metrics = parse_live_metrics([split.metric, *split.guardrails], STANDARD_LIVE_METRICS)
    return {name: configured.get(name, metric.direction) for name, metric in metrics.items()}


class Monitor(Settings):
    """Does it still hold? It reads `holdback` if given, or else `labels`, or else `log`."""

    baseline: str = define_key("The simple model that the champion must go on beating.")
    serving: str | None = define_key("The baseline's serving, if there are several.", None)
    cycle: Duration = define_key("The least time that one reading covers.", "7d")
    holdback: str | None = define_key(
        "A split test's log, with the arms `champion` and `baseline`.", None
    )
    holdback_share: Share = define_key("The baseline's share of its users.", 0.05)
    labels: str | None = define_key("Fresh labels, for rankers.", None)
    queries: str | None = define_key("Their queries.", None)
    log: str | None = define_key(
        "The growing log of queries or interactions, which also shows drift.", None
    )


class Commands(Settings):
    """What to run when something is decided: lists of arguments, with no shell."""

    shadow: Command | None = define_key("Start mirroring traffic to the challenger.", None)
    expose: Command | None = define_key("Start the split test.", None)
    reject: Command | None = define_key("Stop serving a challenger.", None)
    promote: Command | None = define_key("Serve a new champion.", None)
    demote: Command | None = define_key(
        "Serve the model that takes a demoted champion's place; `promote` by default.", None
    )
    timeout: Duration = define_key("After this, a command has failed.", "10m")

    def get_hook(self, name: str) -> list[str] | None:
        """Return the arguments of the command `name`, if there is one."""
        return getattr(self, name) or (self.promote if name == "demote" else None)


class MLflow(Settings):
    """Where decisions are logged. The server is that of `MLFLOW_TRACKING_URI`."""

    experiment: str = define_key("The experiment that gets a run for each decision.", "unseat")
    registered_model: str | None = define_key(
        "The model whose alias `champion` follows the champion.", None
    )


class Policy(Settings):
    """The policy of an unseat gate."""

    offline: Offline
    forward: Forward | None = None
    costs: Rates | None = None
    serving: dict[str, ModelCosts] = Field(default_factory=dict)
    shadow: Shadow | None = None
    split: Split | None = None
    monitor: Monitor | None = None
    mlflow: MLflow | None = None
    commands: Commands = Field(default_factory=Commands)

    @property
    def tail_percentile(self) -> int:
        """The one percentile that the shadow stage bounds and the costs price."""
        if self.shadow and (not self.costs or "percentile" in self.shadow.model_fields_set):
            return self.shadow.percentile
        return self.costs.tail_percentile if self.costs else 99
