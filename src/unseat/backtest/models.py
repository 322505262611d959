"""Opening the models of a replay, each with its training cutoff and training data audit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from os import PathLike
from typing import Any

from unseat.backtest.config import ReplayConfig
from unseat.backtest.model_requests import LIMIT
from unseat.backtest.time_range import describe_period
from unseat.datasets.log import SEARCHES, TIME
from unseat.errors import InputError, quote_value, quote_values
from unseat.execution import Engine
from unseat.feed.profiles import BUILT_IN_PROFILES, RankingProfile
from unseat.feed.replay_model import build_profile_model
from unseat.formatting import format_timestamp
from unseat.models.kinds.base import ModelContext, ModelSource
from unseat.models.model import Model, TrainableModel
from unseat.parameters import Parameter
from unseat.results import Check
from unseat.tables.opening import open_table
from unseat.tables.table import Table
from unseat.tables.times import parse_time_option
from unseat.windows.leaks import audit_training_data
from unseat.windows.state import HISTORY, Window


@dataclass(frozen=True)
class ReplayModel:
    """A model, with its training cutoff and the audit of its training data."""

    name: str
    model: Model | TrainableModel
    trained_through: datetime | None = None
    audit: Check | None = None  # of its training data

    @property
    def is_trainable(self) -> bool:
        return isinstance(self.model, TrainableModel)


def open_replay_models(
    sources: Mapping[str, ModelSource],
    window: Window,
    config: ReplayConfig,
    depth: int,
    engine: Engine,
) -> tuple[list[ReplayModel], list[Table]]:
    """Return the models, which list up to `depth` items, and the tables that were opened."""
    cutoffs = _key_by_model_name("trained_through", config.trained_through, sources)
    training_sources = _key_by_model_name("training_data", config.training_data, sources)
    tables, models = [], []

    def open_input(source: Any, name: str) -> Table:
        tables.append(open_table(source, name, "table", config.columns or {}, engine))
        return tables[-1]

    context = ModelContext(
        request_fields=[window.log_schema.request_key, TIME, LIMIT, *config.context],
        depth=depth,
        http=config.http,
        half_life=config.decay_half_life,
        open_table=open_input,
    )
    for name, source in sources.items():
        model = ReplayModel(name, _open_model(name, source, window, context))
        if model.is_trainable and (name in cutoffs or name in training_sources):
            option = Parameter("trained_through" if name in cutoffs else "training_data")
            raise InputError(t"{name} is trained by the replay. Remove it from {option}.")
        if name in cutoffs:
            cutoff = parse_time_option(Parameter("trained_through"), cutoffs[name])
            model = replace(model, trained_through=cutoff)
        if name in training_sources:
            table = open_input(training_sources[name], f"the training data of {name}")
            model = _attach_training_audit(model, window, table)
        models.append(model)
    return models, tables


def _open_model(
    name: str, source: ModelSource, window: Window, context: ModelContext
) -> Model | TrainableModel:
    # `models` is a lower layer than `feed`, so no kind of source can open a feed's profile.
    profile = source.load_object(context)
    if isinstance(profile, str) and not source.is_live:
        profile = BUILT_IN_PROFILES.get(profile)
    if not isinstance(profile, RankingProfile):
        return source.open_model(name, context)
    if window.log_schema is SEARCHES:
        raise InputError(
            f"{name} is a feed's profile, and {describe_period(window)} is of "
            "queries. Use a log of user_id, item_id and timestamp."
        )
    return build_profile_model(profile, context.depth, window.read_table(HISTORY))


def _attach_training_audit(model: ReplayModel, window: Window, training_data: Table) -> ReplayModel:
    """Return `model` with the audit of `training_data`, whose last time is the default cutoff."""
    finding, last_time = audit_training_data(window, training_data)
    cutoff = model.trained_through
    if cutoff and last_time and cutoff < last_time:
        raise InputError(
            t"{Parameter('trained_through')} is {format_timestamp(cutoff)} for {model.name}, but "
            t"{training_data.name} runs to {format_timestamp(last_time)}. Correct it, or omit it."
        )
    audit = replace(finding, subject=describe_period(window)).to_check(training_data)
    return replace(model, trained_through=cutoff or last_time, audit=audit)


def _key_by_model_name[T](
    option: str, values: Mapping[str, T] | None, sources: Mapping[str, ModelSource]
) -> dict[str, T]:
    """Key `values` by model name. A key may also be the model's source string or path."""
    if not isinstance(values, Mapping | None):
        raise InputError(t"{Parameter(option)} must be a mapping from model names to values.")
    by_name: dict[str, T] = {}
    for key, value in (values or {}).items():
        names = [
            name
            for name, source in sources.items()
            if key == name
            or (isinstance(source.value, str | PathLike) and key == str(source.value))
        ]
        if not names:
            raise InputError(
                t"{Parameter(option)} names {quote_value(key)}, but the models are "
                t"{quote_values(sources, 8)}."
            )
        by_name |= dict.fromkeys(names, value)
    return by_name
