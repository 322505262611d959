"""`unseat.Feed`."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import polars as pl

from unseat.abtest.analysis import split
from unseat.abtest.assignment import ExperimentConfig, ExperimentGroup, assign_group, assign_groups
from unseat.abtest.checks import ASSIGNMENT_CHECK, SIGNALS_CHECK
from unseat.abtest.result import ExperimentReport
from unseat.errors import InputError
from unseat.execution.embedded import EmbeddedEngine
from unseat.feed import experiments, loading, values
from unseat.feed.cached_reader import CachedReader
from unseat.feed.profiles import MAX_POOL_SIZE, ProfileRegistry, RankingProfile
from unseat.feed.ranking import rank_items
from unseat.feed.scoring import Request
from unseat.feed.store import MIN_TIMESTAMP, Store
from unseat.feed.values import Id, Time
from unseat.formatting import format_timestamp
from unseat.options import StrPath
from unseat.parameters import Parameter
from unseat.render.progress import open_progress_reporter
from unseat.results import Check, Status
from unseat.tables.columns import check_roles
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.sources import TableSource
from unseat.tables.table import Table

COLUMN_ROLES = {"created_at": "timestamp", "at": "timestamp", "kind": "signal"}
FIXED_BY_CONFIG = ("experiment", "fraction", "hash", "start", "control", "shares", "columns")


class Feed:
    """An embedded feed for one machine, in an SQLite file or in memory. See docs/feed.md.

    It is thread-safe. Times default to now, and are UTC if they have no time zone. Every method
    raises InputError for invalid input, in which case nothing is written.

    Args:
        path: SQLite file to open or create. None keeps the feed in memory.
        profiles: Ranking profiles to add to the built-ins. They are not stored.

    Raises:
        InputError: `path` cannot be opened, is not a feed, or has a newer format.

    Example:
        with unseat.Feed("feed.sqlite") as feed:
            feed.add_item("post-1")
            item_ids = feed.retrieve(42)
    """

    def __init__(
        self,
        path: StrPath | None = None,
        *,
        profiles: ProfileRegistry | Iterable[RankingProfile] = (),
    ) -> None:
        self.profiles = (
            profiles if isinstance(profiles, ProfileRegistry) else ProfileRegistry(profiles)
        )
        self._store = Store(None if path in (None, ":memory:") else Path(path or "").expanduser())
        self._reader = CachedReader(self._store)
        self._recorded_configs: set[ExperimentConfig] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connection. Every write is already committed."""
        with self._store.lock:
            self._store.close()

    def add_item(
        self,
        item_id: Id,
        *,
        created_at: Time = None,
        creator: Id | None = None,
        tags: Id | Iterable[Id] | None = (),
    ) -> None:
        """Add an item. Adding it again with the same attributes has no effect.

        Args:
            item_id: Integer, string or UUID.
            created_at: Creation time. Defaults to now.
            creator: Id of the item's creator.
            tags: An iterable of tags, or one delimited string.

        Raises:
            InputError: `item_id` already exists with different attributes.

        Example:
            feed.add_item("post-1", creator="c07", tags=["travel"])
        """
        row = (
            values.to_epoch_micros("created_at", created_at),
            values.normalize_id("item_id", item_id),
            isinstance(item_id, Integral),
            None if creator is None else values.normalize_id("creator", creator),
            values.serialize_tags(tags),
        )
        with self._store.begin_write():
            loading.add_item(self._store, row, has_created_at=created_at is not None)

    def signal(self, user_id: Id, item_id: Id, kind: str, *, at: Time = None) -> None:
        """Append a user's action on an item. Repeated calls are not deduplicated.

        Args:
            user_id: The user who acted.
            item_id: The item, which need not have been added yet.
            kind: Case-insensitive name, such as `view`, `click` or `complete`.
            at: Time of the action. Defaults to now.

        Example:
            feed.signal(42, "post-1", "click")
        """
        row = (
            values.normalize_id("user_id", user_id),
            values.normalize_id("item_id", item_id),
            values.normalize_kind(kind),
            values.to_epoch_micros("at", at),
        )
        with self._store.begin_write():
            self._store.add_signals([[row]])

    def add_items(
        self, table: TableSource, *, columns: Mapping[str, str] | None = None, progress: bool = True
    ) -> int:
        """Add the items of a table in one transaction.

        Args:
            table: Frame or file with `item_id`, `created_at`, and optional `creator` and `tags`.
            columns: Maps those names to the table's column names.
            progress: Whether to report progress on standard error.

        Returns:
            The table's row count.

        Raises:
            InputError: A row is invalid, or its item exists with different attributes.

        Example:
            feed.add_items("items.csv", columns={"item_id": "post"})
        """
        return self._load_table(loading.load_items, table, columns or {}, progress)

    def add_signals(
        self, table: TableSource, *, columns: Mapping[str, str] | None = None, progress: bool = True
    ) -> int:
        """Append the signals of a table in one transaction.

        Args:
            table: Frame or file with `user_id`, `item_id`, `kind` and `at`.
            columns: Maps those names to the table's column names.
            progress: Whether to report progress on standard error.

        Returns:
            The table's row count.

        Raises:
            InputError: A row is invalid, or the table has a `count` column.

        Example:
            feed.add_signals("signals.csv")
        """
        return self._load_table(loading.load_signals, table, columns or {}, progress)

    def retrieve(
        self, user_id: Id, *, profile: str = "personalized", limit: int = 20, as_of: Time = None
    ) -> list[Any]:
        """Rank items for a user. Nothing is recorded.

        Args:
            user_id: The user to rank for.
            profile: Name of a registered ranking profile.
            limit: Maximum number of items, from 0 to 100,000.
            as_of: Items and signals after this time are ignored. Defaults to now.

        Returns:
            Item ids, best first.

        Raises:
            InputError: `profile` is unknown, or `limit` is out of range.

        Example:
            item_ids = feed.retrieve(42, profile="chronological", limit=10)
        """
        is_integer = type(limit) is int or isinstance(limit, Integral)
        if not (is_integer and 0 <= limit <= MAX_POOL_SIZE):
            raise InputError(
                f"limit is {limit!r:.60}. It must be an integer from 0 to {MAX_POOL_SIZE:,}."
            )
        user, now = values.normalize_id("user_id", user_id), values.to_epoch_micros("as_of", as_of)
        request = Request(self._reader, self.profiles[profile], user, now)
        try:
            with self._store.lock:
                return rank_items(request, limit)
        except sqlite3.Error as error:
            raise self._store.convert_error(error) from error

    def experiment_group(self, user_id: Id, config: ExperimentConfig) -> ExperimentGroup:
        """Assign a user to an arm. The first call records `config`.

        Args:
            user_id: The user to assign.
            config: The experiment.

        Returns:
            The user's arm, as `assign_group` returns it.

        Raises:
            InputError: `config` names an unknown profile, or differs from the recorded config.

        Example:
            group = feed.experiment_group(42, unseat.ExperimentConfig("feed-v1"))
        """
        group = assign_group(user_id, config)
        self._check_profiles(config)
        if config not in self._recorded_configs:
            experiments.record_experiment(self._store, config)
            self._recorded_configs.add(config)
        return group

    def experiment_profile(self, user_id: Id, config: ExperimentConfig) -> str:
        """Assign a user as `experiment_group` does, and look up the arm's profile.

        Args:
            user_id: The user to assign.
            config: The experiment.

        Returns:
            The name of the profile that serves the user's arm.

        Example:
            feed.retrieve(42, profile=feed.experiment_profile(42, config))
        """
        is_treated = self.experiment_group(user_id, config) is ExperimentGroup.TREATMENT
        return config.treatment_profile if is_treated else config.control_profile

    def experiment_report(
        self,
        config: ExperimentConfig,
        user_ids: Iterable[Id],
        *,
        as_of: Time = None,
        **options: Any,
    ) -> ExperimentReport:
        """Run `unseat.split` on the users' signals since the experiment started.

        Args:
            config: The experiment.
            user_ids: All eligible users of both arms, including inactive ones.
            as_of: Signals after this time are ignored.
            **options: Options of `unseat.split`, except those that `config` determines.

        Returns:
            The A/B test's report.

        Raises:
            InputError: An arm is empty, or `config` differs from the recorded config.

        Example:
            report = feed.experiment_report(config, range(600))
        """
        if (
            not isinstance(config, ExperimentConfig)
            or isinstance(user_ids, str | int)
            or hasattr(user_ids, "columns")
        ):
            raise InputError(
                "config must be an ExperimentConfig, and user_ids a list or column of user ids."
            )
        if reserved_options := [name for name in options if name in FIXED_BY_CONFIG]:
            raise InputError(
                t"{Parameter(reserved_options[0])} is determined by the config. Omit it."
            )
        distinct_ids = {values.normalize_id("A user id", user_id) for user_id in user_ids}
        users = pl.Series("user_id", sorted(distinct_ids), pl.String)
        groups = assign_groups(users, config)
        if set(groups) != set(ExperimentGroup):
            raise InputError(
                f"The {len(users):,} user ids leave an arm empty. Pass the users of both arms."
            )
        with self._store.lock_for_read():
            start_time, end_time, is_recorded = experiments.get_experiment_range(
                self._store, config
            )
        if not is_recorded:
            self._check_profiles(config)
        until = None if as_of is None else values.to_epoch_micros("as_of", as_of)
        if end_time is not None:
            until = end_time - 1 if until is None else min(until, end_time - 1)
        log = experiments.load_event_log(
            self._store, users, start_time, until, bool(options.get("pre_period"))
        )
        if is_recorded:  # the feed assigned these arms itself, so they count as logged
            arms = pl.Series("arm", groups.astype(str))
            log = log.join(pl.DataFrame([users, arms]), "user_id")
        start = None if start_time == MIN_TIMESTAMP else values.from_epoch_micros(start_time)
        report = split(
            log,
            experiment=replace(config, started_at=start),
            as_of=None if until is None else values.from_epoch_micros(until),
            **options,
        )
        checks = [check for check in report.checks if check.name != ASSIGNMENT_CHECK]
        if log.height == len(users):
            since = f" since it began, at {format_timestamp(start)}" if start else ""
            reason = f"The feed has no signal from these users{since}."
            checks.append(Check(SIGNALS_CHECK, Status.INCONCLUSIVE, reason))
        return replace(report, checks=tuple(checks))

    def _check_profiles(self, config: ExperimentConfig) -> None:
        """Raise `InputError` if the profile of either arm is unknown."""
        for name in (config.control_profile, config.treatment_profile):
            self.profiles[name]

    def _load_table(
        self,
        load: Callable[[Store, Table], int],
        source: TableSource,
        renamed: Mapping[str, str],
        progress: bool,
    ) -> int:
        check_roles(renamed := {COLUMN_ROLES.get(name, name): renamed[name] for name in renamed})
        if isinstance(source, Sized) and not isinstance(source, str) and not len(source):
            return 0
        with open_progress_reporter(progress) as report_progress:
            table = open_table(
                source, "the table", "table", renamed, EmbeddedEngine(report_progress)
            )
            check_renamed_columns(renamed, [table])
            with self._store.begin_write():
                return load(self._store, table)
