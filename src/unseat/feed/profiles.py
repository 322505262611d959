"""Declarative ranking profiles, and their registry."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, Literal

from unseat.errors import (
    InputError,
    is_valid_name,
    quote_value,
    quote_values,
    suggest_close_match,
    validate_fields,
)
from unseat.tables.queries import normalize_query_text

type Source = Literal["newest", "boosted", "creators"]
MAX_POOL_SIZE = 100_000
MIN_WEIGHT_BY_FIELD = {"boosts": -1e6, "affinity": -1e6, "penalties": 0}
NAME_LIST_FIELDS = ("candidates", "gates", "blocked_tags")


class Weights(Mapping[str, float]):
    """An immutable, hashable mapping from signal kind to weight."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = {
            normalize_query_text(kind): float(weights[kind]) for kind in sorted(weights)
        }

    def __getitem__(self, kind: str) -> float:
        return self._weights[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __hash__(self) -> int:
        return hash(tuple(self._weights.items()))

    def __repr__(self) -> str:
        return repr(self._weights)


@dataclass(frozen=True)
class RankingProfile:
    """The configuration of a feed's ranking. docs/feed.md has the scoring formula.

    Args:
        name: The profile's key in a registry.
        candidates: Candidate sources: `newest`, `boosted` or `creators`.
        pool: Candidates per source, or the request's `limit` if that is greater.
        sort: `score` or `newest`.
        boosts: Weights, by kind, of all users' signals on the item.
        affinity: Weights of the user's signals on items with the same creator or tags.
        affinity_weight: Multiplier of the affinity term.
        penalties: Weights of the user's signals on the item, which are subtracted.
        freshness: Score added to an item of age 0. Requires `half_life`.
        half_life: Half-life of boosts, penalties and freshness. None disables decay.
        affinity_half_life: Half-life of affinity. None disables decay.
        memory: Number of most recent signals of each kind that are scored.
        gates: Signal kinds after which the user is never shown the item again.
        blocked_tags: Items with any of these tags are excluded.
        max_age: Older items are excluded.
        max_per_creator: A creator's items beyond this count move after all others.
        exploration: Fraction of ranks given to random lower-ranked candidates.
        built_in: Reserved for the built-in profiles.

    Raises:
        InputError: A value is invalid, or would have no effect.

    Example:
        hot = unseat.RankingProfile("hot", candidates=["boosted"], boosts={"click": 1})
    """

    name: str
    candidates: tuple[Source, ...] = ("newest",)
    pool: int = 200
    sort: Literal["score", "newest"] = "score"
    boosts: Mapping[str, float] = field(default_factory=dict)
    affinity: Mapping[str, float] = field(default_factory=dict)
    affinity_weight: float = 1.0
    penalties: Mapping[str, float] = field(default_factory=dict)
    freshness: float = 0.0
    half_life: timedelta | None = None
    affinity_half_life: timedelta | None = None
    memory: int = 2_000
    gates: tuple[str, ...] = ()
    blocked_tags: tuple[str, ...] = ()
    max_age: timedelta | None = None
    max_per_creator: int | None = None
    exploration: float = 0.0
    built_in: bool = False

    def __post_init__(self) -> None:
        for name in NAME_LIST_FIELDS:
            if isinstance(names := getattr(self, name), Iterable):
                object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(names))
        validate_fields(self, self._build_type_rules())
        for name in MIN_WEIGHT_BY_FIELD:
            object.__setattr__(self, name, Weights(getattr(self, name)))
        object.__setattr__(self, "gates", tuple(map(normalize_query_text, self.gates)))
        validate_fields(self, self._build_consistency_rules())

    @property
    def kinds(self) -> set[str]:
        """Every signal kind that the profile reads."""
        return {*self.boosts, *self.affinity, *self.penalties, *self.gates}

    def _build_type_rules(self) -> dict[str, tuple[bool, str]]:
        rules = {
            "name": (is_valid_name(self.name), "a name"),
            "sort": (self.sort in ("score", "newest"), "score or newest"),
        }
        for name in ("freshness", "affinity_weight"):
            rules[name] = _is_in_range(getattr(self, name), 0, 1e6), "a number of at least 0"
        rules["exploration"] = _is_in_range(self.exploration, 0, 1), "a number from 0 to 1"
        for name, minimum in MIN_WEIGHT_BY_FIELD.items():
            is_valid = isinstance(weights := getattr(self, name), Mapping) and all(
                is_valid_name(kind) and _is_in_range(weight, minimum, 1e6)
                for kind, weight in weights.items()
            )
            rules[name] = is_valid, f"a dict of signals and {'' if minimum else 'positive '}weights"
        for name in NAME_LIST_FIELDS:
            value = getattr(self, name)
            is_valid = isinstance(value, tuple) and all(map(is_valid_name, value))
            rules[name] = is_valid, "a sequence of names"
        for name in ("half_life", "affinity_half_life", "max_age"):
            value = getattr(self, name)
            is_valid = value is None or (isinstance(value, timedelta) and value > timedelta())
            rules[name] = is_valid, "a positive timedelta or None"
        for name in ("pool", "memory", "max_per_creator"):
            value = getattr(self, name)
            if name != "max_per_creator" or value is not None:
                is_valid = isinstance(value, Integral) and _is_in_range(value, 1, MAX_POOL_SIZE)
                rules[name] = is_valid, f"an integer from 1 to {MAX_POOL_SIZE:,}"
        return rules

    def _build_consistency_rules(self) -> dict[str, tuple[bool, str]]:
        """Return the rules that reject settings which would have no effect."""
        sources = set(self.candidates)
        weights_by_source = {"boosted": self.boosts, "creators": self.affinity}
        usable = {"newest", *(source for source, weights in weights_by_source.items() if weights)}
        needs_score_sort = (
            self.penalties
            or self.freshness
            or (self.boosts and "boosted" not in sources)
            or (self.affinity and "creators" not in sources)
        )
        return {
            "candidates": (
                bool(sources) and sources <= usable,
                "one or more of newest, boosted (with boosts) and creators (with affinity)",
            ),
            "sort": (
                self.sort == "score" or not needs_score_sort,
                "score, for the weights to count",
            ),
            "half_life": (bool(self.half_life or not self.freshness), "given, for freshness"),
        }


def _is_in_range(value: Any, minimum: float, maximum: float) -> bool:
    return isinstance(value, Real) and minimum <= float(value) <= maximum


BUILT_IN_PROFILES = {
    profile.name: profile
    for profile in (
        RankingProfile("chronological", pool=1, sort="newest", built_in=True),
        RankingProfile(
            "personalized",
            candidates=("newest", "boosted", "creators"),
            pool=100,
            boosts={"click": 0.2, "complete": 0.1, "like": 0.2, "hide": -0.2},
            affinity={"click": 1, "complete": 1, "like": 2, "hide": -2},
            affinity_weight=3,
            penalties={"view": 0.5},
            freshness=0.3,
            half_life=timedelta(days=2),
            affinity_half_life=timedelta(days=30),
            gates=("click", "complete", "hide"),
            max_per_creator=3,
            exploration=0.1,
            built_in=True,
        ),
    )
}


class ProfileRegistry(Mapping[str, RankingProfile]):
    """A mapping from name to profile. The built-ins cannot be replaced or removed.

    Args:
        profiles: Profiles to register in addition to the built-ins.

    Example:
        registry = unseat.ProfileRegistry([unseat.RankingProfile("plain")])
    """

    def __init__(self, profiles: Iterable[RankingProfile] = ()) -> None:
        self._profiles = dict(BUILT_IN_PROFILES)
        for profile in profiles:
            self.register(profile)

    def register(self, profile: RankingProfile, *, replace: bool = False) -> None:
        """Add a profile.

        Args:
            profile: The profile to add under its name.
            replace: Whether to overwrite a different profile with that name.

        Raises:
            InputError: The name is a built-in's, or is taken and `replace` is false.
        """
        if not isinstance(profile, RankingProfile):
            raise InputError(f"{quote_value(profile)} is not a profile. Pass a RankingProfile.")
        if profile.built_in or profile.name in BUILT_IN_PROFILES:
            raise InputError(
                f"The profile {quote_value(profile.name)} is named or marked as a built-in, which "
                "is immutable. Use another name, and built_in=False."
            )
        if self._profiles.setdefault(profile.name, profile) != profile and not replace:
            raise InputError(
                f"There is another profile {quote_value(profile.name)}. Rename this one, or pass "
                "replace=True."
            )
        self._profiles[profile.name] = profile

    def remove(self, name: str) -> None:
        """Remove a profile.

        Args:
            name: The profile's name.

        Raises:
            InputError: The profile is unknown or built in.
        """
        if self[name].built_in:
            raise InputError(f"The profile {quote_value(name)} is built in, and cannot be removed.")
        del self._profiles[name]

    def __getitem__(self, name: str) -> RankingProfile:
        try:
            return self._profiles[name]
        except KeyError, TypeError:
            raise _UnknownProfileError(
                f"There is no profile {quote_value(name)}; there are {quote_values(self, 8)}."
                + (suggest_close_match(str(name), self) or " Add it with feed.profiles.register.")
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._profiles))

    def __len__(self) -> int:
        return len(self._profiles)


class _UnknownProfileError(InputError, KeyError):
    """An unknown profile name. `Mapping` requires it to be a `KeyError`."""

    __str__ = InputError.__str__
