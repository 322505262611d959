"""A stateful property test of the real gate, on a simulated clock and simulated traffic.

For a long run, set GATE_HISTORIES=1000, and GATE_SEED for other histories.
"""

import os
import shutil
from collections import Counter
from contextlib import ExitStack, chdir, contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import unseat
from tests.support.gates import DAY, LIVE, START, create_project, write_good_ranker, write_policy
from unseat import UnseatError
from unseat.clock import override_time
from unseat.demo import live
from unseat.workspace.ledger import Ledger

HOOK_NAMES = ("expose", "reject", "promote", "demote")
HOOK = 'test ! -e "fail-$0" && echo "$0 $1 $2 $3" >> hooks.txt'
COMMANDS = {
    name: ["sh", "-c", HOOK, name, "{model}", "{experiment}", "{fraction}"] for name in HOOK_NAMES
}
HORIZON, USER_COUNT = 4 * DAY, 700
SPLIT = {"log": "log", "horizon": "4d", "planned_users": USER_COUNT}
RAMP_SPLIT = SPLIT | {"ramp": [0.2, 0.35], "ramp_interval": "1d"}
GOOD_LIFT, HARMFUL_LIFT = 0.8, -0.8
BENIGN_DEFECTS = ("none", "future row", "incomplete file", "partial line", "misassigned event")
SERIOUS_DEFECTS = ("outage", "stalled", "wrong hash", "missing")
TIME = pl.col("timestamp")


class Killed(BaseException):
    """Simulates SIGKILL: the gate handles only `Exception`."""


@contextmanager
def kill_at_write(write_index):
    """Raise `Killed` just before (even index) or just after (odd index) a commit to the ledger."""
    begin_append, indices = Ledger.begin_append, iter(range(10**6))

    @contextmanager
    def begin_append_with_kill(ledger):
        with begin_append(ledger) as writer:
            yield writer
            if next(indices) == write_index:
                raise Killed
        if next(indices) == write_index:
            raise Killed

    with patch.object(Ledger, "begin_append", begin_append_with_kill):
        yield


class GateHistory(RuleBasedStateMachine):
    template_directory = None  # a project with a window and a champion
    split_config = SPLIT
    event_counts: ClassVar = Counter()

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        directory = self.cleanup.enter_context(TemporaryDirectory())
        self.cleanup.enter_context(
            chdir(shutil.copytree(self.template_directory, f"{directory}/project"))
        )
        self.clock, self.log_defect, self.is_policy_valid = START, "none", True
        self.lifts = {}  # by model name
        self.traffic = {}  # by experiment id, and then by the start of the step
        self.valid_experiment_ids = set()  # `better` on a complete, valid log
        self.events = self.read_events()

    def teardown(self):
        self.event_counts.update(
            event.kind for event in self.events if not event.body.get("override")
        )
        self.event_counts["histories"] += 1
        self.cleanup.close()

    def read_events(self):
        return Ledger(".unseat").read_events()

    def get_served_state(self):
        """Return the champion and the exposed experiments, by the hooks that have succeeded."""
        champion, exposed = None, {}
        for name, model, *experiment in map(str.split, Path("hooks.txt").read_text().splitlines()):
            if name == "expose":
                exposed[model] = experiment[0]
            else:
                exposed.pop(model, None)
                champion = champion if name == "reject" else model
        return champion, set(exposed.values())

    def write_log(self):
        """Write the live experiment's rows up to the clock, and apply `self.log_defect`."""
        shutil.rmtree("log", ignore_errors=True)
        config = unseat.status().experiment
        if not config or self.log_defect == "missing":
            return
        steps = self.traffic.setdefault(config.experiment_id, {})
        if config.started_at not in steps:
            for started_at, rows in steps.items():
                steps[started_at] = rows.filter(config.started_at > TIME)
            lift = self.lifts[config.treatment_profile.rpartition("-")[0]]
            seed_value = len(self.traffic) + 100 * len(steps)
            steps[config.started_at] = live.simulate_ab_test_log(
                config, HORIZON * 1.02, USER_COUNT, 0.3, (lift, lift), seed=seed_value
            )
        rows = pl.concat(steps.values()).filter(self.clock >= TIME)
        start = config.started_at
        flipped = pl.col("arm").replace({"control": "treatment", "treatment": "control"})
        Path("log").mkdir()
        match self.log_defect:
            case "future row":
                future = pl.lit(datetime(2036, 1, 1, tzinfo=UTC))
                rows = pl.concat([rows, rows.head(1).with_columns(timestamp=future)])
            case "incomplete file":
                Path("log/open.parquet").write_bytes(b"PAR1" + bytes(99))
            case "partial line":
                Path("log/tail.csv").write_text(",".join(rows.columns) + "\n17,2026-01-0")
            case "misassigned event":
                rows = pl.concat([rows, rows.head(1).with_columns(flipped)])
            case "outage":
                rows = rows.remove(TIME.is_between(start + 2 * DAY, start + 3 * DAY))
            case "stalled":
                rows = pl.concat([rows.filter(start + 2 * DAY > TIME), rows.top_k(1, by=TIME)])
            case "wrong hash":
                rows = rows.with_columns(
                    arm=pl.when(pl.col("user_id") % 2 == 0).then(flipped).otherwise("arm")
                )
        rows.write_parquet("log/part.parquet")

    def run_command(self, command, *arguments, kill_at=None, **options):
        """Run `command`, and assert its postconditions on the ledger and the hooks."""
        self.write_log()
        experiment, is_killed, has_failed = unseat.status().experiment, False, False
        with override_time(self.clock), kill_at_write(kill_at):
            try:
                command(*arguments, **options)
            except Killed:
                is_killed = True
            except UnseatError:
                has_failed = True
        previous, self.events = self.events, self.read_events()
        assert self.events[: len(previous)] == previous
        self.event_counts["kills"] += is_killed
        for event in self.events[len(previous) :]:
            self.check_event(event, experiment)
        self.check_ramp_advance(self.events[len(previous) :], experiment)
        if command is unseat.gate and not is_killed:
            assert has_failed or self.is_policy_valid
            # With a valid policy, only a challenger argument may raise: it can be the champion.
            assert not has_failed or not self.is_policy_valid or arguments
            self.check_harm_is_stopped(experiment)
            if self.is_policy_valid and not any(Path().glob("fail-*")):
                assert self.is_serving_consistent()

    def check_event(self, event, experiment):
        body = event.body
        if event.kind == "evidence" and body["kind"] == "ExperimentReport":
            assert self.clock >= experiment.started_at + HORIZON
            assert experiment.treatment_fraction == 0.5
            if (
                self.log_defect in BENIGN_DEFECTS
                and body["record"]["results"][0]["verdict"] == "better"
            ):
                self.valid_experiment_ids.add(experiment.experiment_id)
        elif event.kind == "promoted" and not body.get("override"):
            assert body["experiment"] in self.valid_experiment_ids
        elif event.kind == "rejected" and body.get("stage") == "split":
            assert self.lifts[body["model"].rpartition("-")[0]] != GOOD_LIFT

    def check_ramp_advance(self, new_events, before):
        """Assert that a run advanced one step at most, after a full interval with a usable log."""
        after = unseat.status().experiment
        is_raised = (
            before and after and before.experiment_id == after.experiment_id and before != after
        )
        step_count = sum(e.kind == "exposed" and "step_index" in e.body for e in new_events)
        if not (is_raised or step_count):
            return
        assert step_count <= 1
        assert self.is_policy_valid
        assert self.log_defect != "missing"
        assert self.clock >= before.started_at + DAY
        if step_count:
            assert self.log_defect != "wrong hash"
            assert self.lifts[before.treatment_profile.rpartition("-")[0]] != HARMFUL_LIFT
        if is_raised:
            fractions = [*RAMP_SPLIT["ramp"], 0.5]
            assert (before.treatment_fraction, after.treatment_fraction) in pairwise(fractions)
            self.event_counts["ramp steps"] += 1

    def check_harm_is_stopped(self, experiment):
        if (
            not experiment
            or self.log_defect == "missing"
            or self.clock < experiment.started_at + DAY
        ):
            return
        if self.lifts[experiment.treatment_profile.rpartition("-")[0]] == HARMFUL_LIFT:
            current = unseat.status().experiment
            assert not current or current.experiment_id != experiment.experiment_id
            if not Path("fail-reject").exists():
                assert experiment.experiment_id not in self.get_served_state()[1]
            self.event_counts["harm stopped"] += 1

    def is_serving_consistent(self):
        status = unseat.status()
        experiments = {status.experiment.experiment_id} if status.experiment else set()
        return self.get_served_state() == (status.champion.tag, experiments)

    def create_model(self, lift):
        name = f"model{len(self.lifts)}"
        self.lifts[name] = lift
        return write_good_ranker(name, firsts=150 + 12 * len(self.lifts))

    @initialize(lift=st.sampled_from([GOOD_LIFT, HARMFUL_LIFT, 0]))
    def submit_first_challenger(self, lift):
        self.submit_challenger(lift, None)

    @rule(
        lift=st.sampled_from([GOOD_LIFT, HARMFUL_LIFT, 0]), kill_at=st.none() | st.integers(0, 24)
    )
    def submit_challenger(self, lift, kill_at):
        model = self.create_model(lift)
        self.run_command(unseat.gate, model, untrained=True, progress=False, kill_at=kill_at)

    @rule(data=st.data())
    def resubmit_challenger(self, data):
        name = data.draw(st.sampled_from(sorted(self.lifts)))
        self.run_command(unseat.gate, f"{name}.json", untrained=True, progress=False)

    @rule(
        days=st.sampled_from([4.1, 1, 2, 0.05]),
        log_defect=st.sampled_from(BENIGN_DEFECTS + SERIOUS_DEFECTS),
    )
    def run_after_traffic(self, days, log_defect):
        self.clock, self.log_defect = self.clock + days * DAY, log_defect
        self.run_command(unseat.gate, progress=False)

    @rule(days=st.sampled_from([4.1, 1, 0]), kill_at=st.integers(0, 7))
    def run_and_kill(self, days, kill_at):
        self.clock += days * DAY
        self.run_command(unseat.gate, progress=False, kill_at=kill_at)

    @rule(edit=st.sampled_from(["restore", "split", "typo", "syntax", "delete"]))
    def edit_policy(self, edit):
        split_config = self.split_config | (
            {"horizon": "1d", "margin": -1} if edit == "split" else {}
        )
        if edit == "split" and not unseat.status().experiment:
            return  # a new experiment would preregister the edited config
        write_policy(LIVE, split=split_config, commands=COMMANDS)
        suffix = {"typo": "\nmonitr = 1", "syntax": "\n[unclosed"}.get(edit, "")
        Path("unseat.toml").write_text(Path("unseat.toml").read_text() + suffix)
        if edit == "delete":
            Path("unseat.toml").unlink()
        self.is_policy_valid = edit in ("restore", "split")
        if edit == "split":  # for one run, which must not start another experiment
            with patch("unseat.promotion.stages.split.plan_split_test", side_effect=Killed):
                self.run_command(unseat.gate, progress=False)
            write_policy(LIVE, split=self.split_config, commands=COMMANDS)

    @rule(name=st.sampled_from([None, *HOOK_NAMES]))
    def set_failing_hook(self, name):
        for path in Path().glob("fail-*"):
            path.unlink()
        if name:
            Path(f"fail-{name}").touch()

    @rule(
        action=st.sampled_from(["promote", "promote challenger", "demote", "withdraw"]),
        kill_at=st.none() | st.integers(0, 5),
    )
    def run_override(self, action, kill_at):
        options = {"reason": "manual override", "kill_at": kill_at}
        challenger = unseat.status().challenger
        if action == "promote":
            self.run_command(unseat.promote, self.create_model(0), untrained=True, **options)
        elif action == "demote":
            self.run_command(unseat.demote, **options)
        elif challenger:
            command = unseat.demote if action == "withdraw" else unseat.promote
            self.run_command(command, challenger.tag, **options)

    @invariant()
    def check_champion_history_is_linear(self):
        changes = [event.body for event in self.events if event.kind in ("promoted", "demoted")]
        expected = [None, *(change["model"] for change in changes[:-1])]
        assert [change["champion"] for change in changes] == expected

    @invariant()
    def check_served_fraction_never_falls(self):
        fractions = {}
        for name, *values in map(str.split, Path("hooks.txt").read_text().splitlines()):
            if name == "expose":
                assert float(values[2]) >= fractions.get(values[1], 0)
                fractions[values[1]] = float(values[2])

    @invariant()
    def check_serving_mismatch_is_reported(self):
        assert self.is_serving_consistent() or unseat.status().checks
        assert len(self.get_served_state()[1]) <= 1


class RampHistory(GateHistory):
    split_config = RAMP_SPLIT

    @initialize(lift=st.sampled_from([GOOD_LIFT, HARMFUL_LIFT]), kill_at=st.integers(0, 9))
    def submit_first_challenger(self, lift, kill_at):
        self.submit_challenger(lift, None)
        self.run_two_intervals(kill_at, 1.05)

    @rule(kill_at=st.none() | st.integers(0, 9), days=st.sampled_from([1.05, 4.1]))
    def run_two_intervals(self, kill_at, days):
        """Reach the later steps often, with a kill at any write of a step change."""
        self.log_defect = "none"
        for duration, write_index in [(1.05, kill_at), (0, None), (days, None)]:
            self.clock += duration * DAY
            self.run_command(unseat.gate, progress=False, kill_at=write_index)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "default_count", "expected_kinds"),
    [
        (GateHistory, 30, ("promoted", "rejected", "invalid", "kills")),
        (RampHistory, 10, ("ramp steps", "promoted", "rejected", "invalid", "kills")),
    ],
    ids=["flat", "ramp"],
)
def test_invariants_hold_over_random_histories(monkeypatch, machine, default_count, expected_kinds):
    create_project(split=machine.split_config, commands=COMMANDS)
    monkeypatch.setattr(GateHistory, "event_counts", Counter())
    monkeypatch.setattr(GateHistory, "template_directory", Path.cwd())
    history_count = int(os.environ.get("GATE_HISTORIES", default_count))
    options = settings(
        max_examples=history_count,
        stateful_step_count=12,
        phases=[Phase.generate],
        derandomize=False,
    )
    run_state_machine_as_test(seed(int(os.environ.get("GATE_SEED", 0)))(machine), settings=options)
    print(dict(GateHistory.event_counts))
    assert all(GateHistory.event_counts[kind] for kind in expected_kinds)
