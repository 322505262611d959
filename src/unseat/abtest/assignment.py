"""Assignment of users to arms. Serving code imports this, so its array imports are lazy."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, get_args
from uuid import UUID

lazy import numpy as np
lazy import polars as pl
lazy from numpy.typing import NDArray

from unseat import hashing
from unseat.errors import InputError, is_valid_name, validate_fields

BUCKET_COUNT = 10_000
STRING_DTYPES = ("string", "str", "string[pyarrow]", "categorical")
PLAIN_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,19}")
MIN_INTEGER_ID, MAX_INTEGER_ID = -(2**63), 2**64 - 1

type HashName = Literal["fnv1a-mixed", "fnv1a"]
HASHES = get_args(HashName.__value__)


class ExperimentGroup(StrEnum):
    """An arm of an experiment."""

    CONTROL = "control"
    TREATMENT = "treatment"


@dataclass(frozen=True)
class ExperimentConfig:
    """An experiment. Its id, fraction and hash determine each user's arm.

    Args:
        experiment_id: The experiment's name. Different ids give independent assignments.
        treatment_fraction: The share of users in treatment, from 0 to 1.
        treatment_profile: The ranking profile that the treatment arm is served.
        control_profile: The ranking profile that the control arm is served.
        click_signals: The signals that count as clicks.
        completion_signals: The signals that count as completions.
        return_window: The period for the return rate.
        hash: The assignment hash. `"fnv1a"` is for systems that already use it.
        started_at: Earlier events are not analyzed. A naive datetime is UTC.

    Raises:
        InputError: If a field has an invalid type or value.

    Example:
        config = unseat.ExperimentConfig("ranker-v1", treatment_fraction=0.1)
    """

    experiment_id: str
    treatment_fraction: float = 0.5
    treatment_profile: str = "personalized"
    control_profile: str = "chronological"
    click_signals: tuple[str, ...] = ("click",)
    completion_signals: tuple[str, ...] = ("complete",)
    return_window: timedelta = timedelta(days=7)
    hash: HashName = "fnv1a-mixed"
    started_at: datetime | None = None

    def __post_init__(self) -> None:
        for name in ("click_signals", "completion_signals"):
            if isinstance(signals := getattr(self, name), Iterable):
                object.__setattr__(
                    self, name, (signals,) if isinstance(signals, str) else tuple(signals)
                )
        if isinstance(self.started_at, datetime) and self.started_at.tzinfo is None:
            object.__setattr__(self, "started_at", self.started_at.replace(tzinfo=UTC))
        fraction, window = self.treatment_fraction, self.return_window
        rules = {
            "experiment_id": (is_valid_name(self.experiment_id), "a name"),
            "treatment_fraction": (
                isinstance(fraction, Real) and 0 <= fraction <= 1,
                "a number from 0 to 1",
            ),
            "treatment_profile": (is_valid_name(self.treatment_profile), "a name"),
            "control_profile": (is_valid_name(self.control_profile), "a name"),
            "click_signals": (_are_names(self.click_signals), "one or more names"),
            "completion_signals": (_are_names(self.completion_signals), "one or more names"),
            "return_window": (
                isinstance(window, timedelta) and window > timedelta(),
                "a positive timedelta",
            ),
            "hash": (self.hash in HASHES, " or ".join(HASHES)),
            "started_at": (isinstance(self.started_at, datetime | None), "a datetime or None"),
        }
        validate_fields(self, rules)

    @cached_property
    def treated_buckets(self) -> int:
        """The number of the 10,000 buckets that are in treatment."""
        return round(self.treatment_fraction * BUCKET_COUNT)

    def raised_to(self, fraction: float, at: datetime | None = None) -> ExperimentConfig:
        """Return a config with a larger treatment fraction. No user leaves treatment.

        Args:
            fraction: The new `treatment_fraction`.
            at: The new `started_at`, from which the analysis restarts. The default is now.

        Raises:
            InputError: If `fraction` is invalid or adds no bucket to the treatment.
        """
        raised = replace(self, treatment_fraction=fraction, started_at=at or datetime.now(UTC))
        if raised.treated_buckets <= self.treated_buckets:
            raise InputError(
                f"fraction is {fraction}, not above the current {self.treatment_fraction}. "
                "To treat fewer users, start an experiment with a new id."
            )
        return raised

    @cached_property
    def _hash_state(self) -> int:
        return hashing.fnv1a_bytes(self.experiment_id.encode())


def bucket_of(user_id: int | str | UUID, config: ExperimentConfig) -> int:
    """Hash a user to a bucket.

    Args:
        user_id: An integer, a non-empty string or a UUID. `42` and `"42"` are the same user.
        config: The experiment.

    Returns:
        The bucket, from 0 to 9,999. The lowest buckets are the treatment.

    Raises:
        InputError: If `user_id` is invalid or `config` is not an `ExperimentConfig`.

    Example:
        unseat.bucket_of(42, unseat.ExperimentConfig("ranker-v1"))  # 3845
    """
    is_id_type = isinstance(user_id, int | str | Integral | UUID) and not isinstance(user_id, bool)
    if not is_id_type or user_id == "":
        raise InputError(
            f"{user_id!r:.60} is not a valid user id. Pass an integer or a non-empty string."
        )
    if not isinstance(config, ExperimentConfig):
        raise InputError(
            "config must be an ExperimentConfig, such as ExperimentConfig('ranker-v1')."
        )
    text = str(user_id)
    if PLAIN_DECIMAL.fullmatch(text) and MIN_INTEGER_ID <= (number := int(text)) <= MAX_INTEGER_ID:
        data = (number & MAX_INTEGER_ID).to_bytes(8, "little")
    else:
        data = b"\0" + text.encode()
    state = hashing.fnv1a_bytes(data, config._hash_state)
    return (state if config.hash == "fnv1a" else hashing.mix_hash(state)) % BUCKET_COUNT


def assign_group(user_id: int | str | UUID, config: ExperimentConfig) -> ExperimentGroup:
    """Assign a user to an arm, deterministically.

    Args:
        user_id: An integer, a non-empty string or a UUID.
        config: The experiment.

    Returns:
        `ExperimentGroup.TREATMENT` or `ExperimentGroup.CONTROL`.

    Raises:
        InputError: If `user_id` is invalid or `config` is not an `ExperimentConfig`.

    Example:
        arm = unseat.assign_group(42, unseat.ExperimentConfig("ranker-v1"))
    """
    is_treated = bucket_of(user_id, config) < config.treated_buckets
    return ExperimentGroup.TREATMENT if is_treated else ExperimentGroup.CONTROL


def assign_groups(
    user_ids: Iterable[int | str | UUID | np.integer], config: ExperimentConfig
) -> NDArray[np.object_]:
    """Assign many users to arms, as `assign_group` does.

    Args:
        user_ids: An array, series or list of user ids.
        config: The experiment.

    Returns:
        An array of `ExperimentGroup`, in the order of `user_ids`.

    Raises:
        InputError: If an id is invalid, or `user_ids` is a single id.

    Example:
        arms = unseat.assign_groups([1, 2, 3], unseat.ExperimentConfig("ranker-v1"))
    """
    is_treated = compute_buckets(user_ids, config) < config.treated_buckets
    groups: NDArray[np.object_] = np.array(list(ExperimentGroup), object).take(
        is_treated.view(np.uint8)
    )
    return groups


def compute_buckets(user_ids: Any, config: ExperimentConfig) -> NDArray[np.uint16]:
    """Return each user's bucket. Hashing is vectorized for integer and string arrays."""
    dtype_name = str(getattr(user_ids, "dtype", "")).lower()
    if dtype_name in STRING_DTYPES or dtype_name.startswith("<u"):
        return _compute_string_buckets(user_ids, config)
    if dtype_name.startswith(("int", "uint")) and "128" not in dtype_name:
        numbers = np.asarray(user_ids)
        if numbers.dtype.kind in "iu" and numbers.ndim == 1:
            return _compute_integer_buckets(numbers, config)
    if isinstance(user_ids, str | bytes) or not isinstance(user_ids, Iterable):
        raise InputError("user_ids must be an iterable of ids. For one id, call assign_group.")
    return np.array([bucket_of(user_id, config) for user_id in user_ids], np.uint16)


def _compute_integer_buckets(
    numbers: NDArray[np.integer], config: ExperimentConfig
) -> NDArray[np.uint16]:
    buckets = np.empty(len(numbers), np.uint16)
    for start in range(0, len(numbers), hashing.HASH_BLOCK_SIZE):
        block = slice(start, start + hashing.HASH_BLOCK_SIZE)
        states = hashing.fnv1a_numbers(numbers[block], config._hash_state)
        buckets[block] = _reduce_to_buckets(states, config)
    return buckets


def _compute_string_buckets(user_ids: Any, config: ExperimentConfig) -> NDArray[np.uint16]:
    texts = pl.Series(user_ids).cast(pl.String)
    if (is_empty := texts.fill_null("") == "").any():
        raise InputError(
            f"User id number {is_empty.arg_true()[0] + 1} is empty. Replace or remove it."
        )
    decimal_indices = texts.str.contains(f"^(?:{PLAIN_DECIMAL.pattern})$").arg_true()
    int128_ids = texts.gather(decimal_indices).cast(pl.Int128)
    fits_64_bits = int128_ids.is_between(MIN_INTEGER_ID, MAX_INTEGER_ID)
    numbers = int128_ids.filter(fits_64_bits).cast(pl.UInt64, wrap_numerical=True).to_numpy()
    is_numeric = np.zeros(len(texts), bool)
    is_numeric[decimal_indices.filter(fits_64_bits).to_numpy()] = True
    buckets = np.empty(len(texts), np.uint16)
    buckets[is_numeric] = _compute_integer_buckets(numbers, config)
    states = hashing.fnv1a(
        texts.filter(~is_numeric), hashing.fnv1a_bytes(b"\0", config._hash_state)
    )
    buckets[~is_numeric] = _reduce_to_buckets(states, config)
    return buckets


def _reduce_to_buckets(states: NDArray[np.uint64], config: ExperimentConfig) -> NDArray[np.uint64]:
    states = states if config.hash == "fnv1a" else hashing.mix_hashes(states)
    # NumPy divides by a constant faster than it computes a remainder.
    states -= states // BUCKET_COUNT * BUCKET_COUNT
    return states


def _are_names(values: object) -> bool:
    return isinstance(values, tuple) and bool(values) and all(map(is_valid_name, values))
