"""The interface that each stage of the gate implements."""

from abc import ABC, abstractmethod
from typing import ClassVar

from unseat.promotion.events import Exposed
from unseat.promotion.policy import Policy
from unseat.promotion.project import Project
from unseat.promotion.stage_context import Observation, StageContext, StageResult
from unseat.results import Check, Record


class Stage(ABC):
    """One stage. It returns the events to record, and the runner records them and runs hooks.

    Only caches are written while a stage runs, so that a later error cannot lose a measurement:
    `StageContext.store_evidence`, training audits and digests.

    Attributes:
        name: Its name in decisions and for `through`, and by default its policy table.
        heading: Its title in the full report.
        summary_check: The check that summarizes it in that report, if it passed.
        record_types: The types of its evidence.
        uses_traffic: Whether it needs production's traffic, which one challenger has at a time.
        admission_hook: The hook that admission queues, if this is the first stage to use traffic.
        can_promote: Whether passing it, as the last stage, promotes the challenger.
    """

    name: ClassVar[str]
    heading: ClassVar[str]
    summary_check: ClassVar[str]
    record_types: ClassVar[tuple[type[Record], ...]]
    uses_traffic: ClassVar[bool] = False
    admission_hook: ClassVar[str | None] = None
    can_promote: ClassVar[bool] = False

    def is_enabled(self, policy: Policy) -> bool:
        """Return whether `policy` has this stage."""
        return getattr(policy, self.name) is not None

    def plan_exposure(
        self, context: StageContext, observation: Observation | None
    ) -> Exposed | Check | None:
        """Return the next exposure to users, a check that prevents it, or None for no change.

        `observation` is of this stage's running exposure, if it has one. Returning that exposure's
        own event retries its hook.
        """
        return None

    def check_harm(self, project: Project, exposed: Exposed) -> Observation:
        """Analyze an exposure that this stage planned.

        Every run calls this first, so it must work while the policy is invalid.
        """
        raise NotImplementedError(f"The stage {self.name!r} exposes no users")

    def explain_rejection(self, project: Project, observation: Observation) -> None:  # noqa: B027
        """Add details to a final result of `check_harm`. The policy may be invalid."""

    @abstractmethod
    def evaluate_challenger(
        self, context: StageContext, observation: Observation | None
    ) -> StageResult:
        """Return the stage's checks and evidence. `observation` is of its latest exposure."""
