"""One unattended run: the live test is checked first, and pending hooks always run last."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from unseat.errors import InputError, UnseatError, join_messages
from unseat.options import StrPath
from unseat.promotion import hooks, mlflow_registry, runner
from unseat.promotion.events import DecisionEvent, Invalidated, Promoted, Rejected, Superseded
from unseat.promotion.project import Project, open_project
from unseat.promotion.stage_context import Observation
from unseat.results import Check


@dataclass
class GateRun:
    """A run's project, and the state of its live test."""

    project: Project
    first_event_index: int
    stop_decision: DecisionEvent | None = None  # with which this run stopped the live test
    observation: Observation | None = None  # of a running or won test
    failures: list[Check] = field(default_factory=list)  # set when the run is over

    def describe_decisions(self, skipped_id: int | None = None) -> tuple[str, ...]:
        """Return a sentence for each final decision of this run."""
        return tuple(
            f"In this run, {event.model} was {event.kind}. {event.reason}"
            for event in self.project.state.events[self.first_event_index :]
            if isinstance(event, Promoted | Rejected | Invalidated | Superseded)
            and event.id != skipped_id
        )


@contextmanager
def open_gate_run(
    policy: StrPath, workspace: StrPath, progress: bool, database: StrPath | None
) -> Iterator[GateRun]:
    """Lock `workspace`, stop the live test if required, and only then require a valid policy.

    The message of an `UnseatError` is prefixed with the run's decisions and hook failures.
    """
    with open_project(policy, workspace, progress, database) as project:
        run = GateRun(project, len(project.state.events))
        try:
            try:
                match runner.supervise_live_test(project):
                    case DecisionEvent() as stop_decision:
                        run.stop_decision = stop_decision
                    case observation:
                        run.observation = observation
                hooks.run_pending_hooks(project)
                project.require_policy()
                yield run
            except Exception:  # a rejected challenger must stop serving, whatever went wrong since
                run.failures = apply_pending_actions(project)
                raise
        except UnseatError as error:
            lines = [*run.describe_decisions(), *(check.reason for check in run.failures)]
            if isinstance(error, InputError):
                error.set_message(join_messages("\n", [*lines, error]))
            else:
                error.args = ("\n".join([*lines, str(error)]),)
            raise
        run.failures = apply_pending_actions(project)


def apply_pending_actions(project: Project) -> list[Check]:
    """End stale tests, run pending hooks and MLflow updates, and return checks on failures."""
    runner.stop_stale_tests(project)
    failures = [*hooks.run_pending_hooks(project), *mlflow_registry.publish_decisions(project)]
    return [*failures, *hooks.check_unhooked_change(project.state)]
