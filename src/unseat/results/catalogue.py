"""The catalogue of checks. Each feature declares its own, in its `checks.py`."""

from enum import StrEnum
from typing import NamedTuple


class Effect(StrEnum):
    """What a check does to a verdict when its status is `fail` or `inconclusive`."""

    BLOCKS_VERDICT = "blocks any verdict"
    BLOCKS_WIN = "blocks a win"
    ADVISORY = "advisory"


class CheckType(NamedTuple):
    """The declaration of a check."""

    effect: Effect
    condition: str
    on_fail: str
    on_inconclusive: str
    measures_model: bool


CATALOGUE: dict[str, CheckType] = {}


def declare_check(
    name: str,
    effect: Effect,
    condition: str,
    *,
    on_fail: str = "",
    on_inconclusive: str = "",
    measures_model: bool = False,
) -> str:
    """Add a check to the catalogue, and return `name`.

    Args:
        name: The check's name in results. It is stored, so it can never change.
        effect: What a violation does to a verdict.
        condition: When the check does not pass, for docs/checks.md.
        on_fail: The clause for a headline, if the status is `fail`.
        on_inconclusive: The clause for a headline, if the status is `inconclusive`.
        measures_model: Whether a violation is a finding about the model, and not about the data.
            At an A/B test's horizon it rejects the model, whereas any other invalidates the test.
    """
    check_type = CheckType(effect, condition, on_fail, on_inconclusive, measures_model)
    if CATALOGUE.setdefault(name, check_type) != check_type:
        raise ValueError(f"The check {name!r} is declared twice")
    return name
