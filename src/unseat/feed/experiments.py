"""A feed's experiments: their recorded configs, time ranges and event logs."""

import json
from typing import Any

import polars as pl

from unseat.abtest.assignment import BUCKET_COUNT, ExperimentConfig
from unseat.abtest.users import ENROLLED, SIGNAL, TIME, USER
from unseat.errors import InputError, quote_value
from unseat.feed.store import MIN_TIMESTAMP, Period, Store
from unseat.feed.values import to_epoch_micros
from unseat.tables.times import TIME_TYPE

USER_BATCH_SIZE = 500  # the store's lock is released between batches


def record_experiment(store: Store, config: ExperimentConfig) -> None:
    """Record `config`, or validate it against the recorded period with the same `started_at`."""
    with store.begin_write():
        if not _find_recorded_period(store, config):
            started_at = start_time = _get_configured_start(config)
            if start_time is None:
                last_signal_at = store.get_last_signal_time(to_epoch_micros("now", None))
                start_time = MIN_TIMESTAMP if last_signal_at is None else last_signal_at + 1
            store.add_period(
                config.experiment_id, Period(started_at, start_time, _serialize_config(config))
            )


def get_experiment_range(store: Store, config: ExperimentConfig) -> tuple[int, int | None, bool]:
    """Return the start of `config`, the start of its successor, and whether it was recorded."""
    matching_period = _find_recorded_period(store, config)
    periods = store.get_periods(config.experiment_id)
    start_time = matching_period.start_time if matching_period else _get_configured_start(config)
    if start_time is None:
        start_time = MIN_TIMESTAMP
    if periods and not matching_period:
        matching_period = next(
            (period for period in reversed(periods) if period.start_time <= start_time), periods[0]
        )
        _check_config_unchanged(matching_period, config)
        start_time = max(start_time, matching_period.start_time)
    later_periods = periods[periods.index(matching_period) + 1 :] if matching_period else []
    config_json = _serialize_config(config)
    change_times = (
        period.start_time for period in later_periods if period.config_json != config_json
    )
    end_time = next(change_times, None)
    return start_time, end_time, matching_period is not None


def load_event_log(
    store: Store, users: pl.Series, start_time: int, until: int | None, include_pre_period: bool
) -> pl.DataFrame:
    """Return the signals of `users`, plus an enrollment row each, so that inactive users count."""
    schema = {USER: pl.String, SIGNAL: pl.String, TIME: pl.Int64}
    first_time = MIN_TIMESTAMP if include_pre_period else start_time
    last_time = -MIN_TIMESTAMP if until is None else until
    parts = []
    for offset in range(0, len(users), USER_BATCH_SIZE):
        user_batch = users.slice(offset, USER_BATCH_SIZE).to_list()
        with store.lock_for_read():
            rows = store.get_user_signals(user_batch, first_time, last_time)
        parts.append(pl.DataFrame(rows, schema, orient="row"))
    log = pl.concat(parts)
    enrolled_at: Any = start_time
    if start_time <= MIN_TIMESTAMP:
        enrolled_at = log[TIME].min() or until or to_epoch_micros("now", None)
    enrolled = pl.select(
        users.alias(USER), pl.lit(ENROLLED).alias(SIGNAL), pl.lit(enrolled_at, pl.Int64).alias(TIME)
    )
    return pl.concat([log, enrolled]).cast({TIME: TIME_TYPE})


def _find_recorded_period(store: Store, config: ExperimentConfig) -> Period | None:
    for period in store.get_periods(config.experiment_id):
        if period.started_at == _get_configured_start(config):
            _check_config_unchanged(period, config)
            return period
    return None


def _check_config_unchanged(period: Period, config: ExperimentConfig) -> None:
    recorded, configured = json.loads(period.config_json), json.loads(_serialize_config(config))
    if changed := next((name for name in configured if recorded[name] != configured[name]), None):
        raise InputError(
            f"The experiment {quote_value(config.experiment_id)} began with {changed} "
            f"{recorded[changed]}, and this config has {configured[changed]}, which would change "
            "what users are served. Restore it, or pass a new experiment_id or a later started_at."
        )


def _get_configured_start(config: ExperimentConfig) -> int | None:
    return None if config.started_at is None else to_epoch_micros("started_at", config.started_at)


def _serialize_config(config: ExperimentConfig) -> str:
    names = ("hash", "control_profile", "treatment_profile")
    fraction = config.treated_buckets / BUCKET_COUNT
    return json.dumps({"treatment_fraction": fraction, **{n: getattr(config, n) for n in names}})
