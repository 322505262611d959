"""A check: one condition on the evidence, with its status, values and message."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from unseat.results.catalogue import CATALOGUE, Effect


class Status(StrEnum):
    """The outcome of a check."""

    PASS = "pass"
    WARN = "warn"  # it passed, with a finding that cannot change the verdict
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"  # the input cannot support it


@dataclass(frozen=True)
class Check:
    """A condition on the evidence. Code decides by `name`, `status` and `values`, never `reason`.

    Attributes:
        name: A key of the catalogue, which declares the check's effect.
        status: The outcome.
        reason: The human-readable message.
        model: The challenger that it applies to, or None for all.
        metric: The metric that it applies to, or None for all.
        values: The numbers in the message.

    Raises:
        ValueError: `name` is not in the catalogue.

    Example:
        violated = [check.name for check in record.checks if check.is_violated]
    """

    name: str
    status: Status
    reason: str
    model: str | None = None
    metric: str | None = None
    values: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.name not in CATALOGUE:
            raise ValueError(f"The check {self.name!r} is not in the catalogue")

    @property
    def effect(self) -> Effect:
        """The check's effect on a verdict if it is violated."""
        return CATALOGUE[self.name].effect

    @property
    def passed(self) -> bool:
        """Whether the status is `pass` or `warn`."""
        return self.status in (Status.PASS, Status.WARN)

    @property
    def is_violated(self) -> bool:
        """Whether the status is `fail` or `inconclusive`, on which its effect applies."""
        return self.status in (Status.FAIL, Status.INCONCLUSIVE)

    @property
    def summary(self) -> str:
        """The catalogue's headline clause for this status, or an empty string."""
        entry = CATALOGUE[self.name]
        clauses = {Status.FAIL: entry.on_fail, Status.INCONCLUSIVE: entry.on_inconclusive}
        return clauses.get(self.status, "")

    def applies_to(self, model: str, metric: str) -> bool:
        """Return whether the check concerns the results of `model` on `metric`."""
        return self.model in (None, model) and self.metric in (None, metric)


def get_worst_status(checks: Iterable[Check]) -> Status:
    """Return `fail` if any check failed, `pass` if all passed, and otherwise `inconclusive`."""
    statuses = {check.status for check in checks if not check.passed}
    if Status.FAIL in statuses:
        return Status.FAIL
    return Status.INCONCLUSIVE if statuses else Status.PASS
