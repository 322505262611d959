"""A hook's processes terminate with its attempt, before any later hook starts."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import unseat
from tests.support.gates import (
    COMMANDS,
    OFFLINE,
    create_project,
    read_hook_calls,
    write_good_ranker,
    write_policy,
)
from unseat.promotion import hook_attempts, hook_supervisor
from unseat.promotion.events import HookStarted
from unseat.promotion.state import GateState
from unseat.workspace.ledger import Ledger

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests read procfs")

CHILD = "sh -c 'echo $$ >> pids; exec sleep 60'"
SIGTERM_IGNORING_CHILD = "sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 60'"
AWAIT_CHILD = "until [ -s pids ]; do sleep 0.01; done"
# A rollback that fails if a process of an earlier hook is running. A zombie has no cmdline.
ROLLBACK = "for pid in $(cat pids); do grep -qs . /proc/$pid/cmdline && exit 9; done; : > restored"


def is_running(pid):
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


def read_pids(directory="."):
    path = Path(directory, "pids")
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def _kill_leftover_children(tmp_path):
    yield
    for pid in filter(is_running, read_pids(tmp_path)):
        os.kill(pid, signal.SIGKILL)


def configure_hook(script, timeout="10m"):
    create_project({"offline": OFFLINE})
    commands = {"promote": ["sh", "-c", script], "demote": ["sh", "-c", ROLLBACK]}
    write_policy({"offline": OFFLINE}, commands=commands | {"timeout": timeout})


def promote_challenger():
    return unseat.promote(write_good_ranker(), untrained=True, reason="test")


def reset_signal_handlers():
    # A background job inherits SIG_IGN for SIGINT, and nohup sets it for SIGHUP.
    for signal_number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_DFL)


def start_promotion():
    arguments = ["promote", write_good_ranker(), "--untrained", "--reason", "test"]
    process = subprocess.Popen(
        [sys.executable, "-m", "unseat", *arguments],
        stdout=subprocess.DEVNULL,
        preexec_fn=reset_signal_handlers,
    )
    wait_until(read_pids)
    return process


def list_hook_successes():
    return [event["succeeded"] for event in unseat.history().events if event["kind"] == "command"]


def record_unfinished_attempt(remaining_seconds, **overrides):
    """Record an attempt without a result, by default from another machine. Return its deadline."""
    create_project({"offline": OFFLINE}, commands=COMMANDS)
    state = GateState(Ledger(".unseat"))
    deadline = state.ledger.read_clock() + remaining_seconds
    attempt = replace(state.find_last_event(HookStarted), machine_id="other", deadline=deadline)
    state.add(replace(attempt, **overrides))
    return deadline


@pytest.mark.parametrize("launcher", ["", "setsid", "env -i", "timeout 60 env -i"])
def test_failed_hook_children_terminated(launcher):
    configure_hook(f"{launcher} {CHILD} & {AWAIT_CHILD}; exit 3")
    assert [check.name for check in promote_challenger().checks] == ["command"]
    assert [is_running(pid) for pid in read_pids()] == [False]


def test_successful_hook_daemon_survives_later_hooks():
    configure_hook(f"{CHILD} >/dev/null 2>&1 & {AWAIT_CHILD}")
    assert promote_challenger().checks == ()
    unseat.demote(reason="test")
    assert (list_hook_successes(), [is_running(pid) for pid in read_pids()]) == (
        [True, False],
        [True],
    )


def test_timeout_terminates_hook_from_worker_thread():
    configure_hook(f"trap ': > cleaned; exit' TERM; {CHILD} & wait", timeout="1s")
    with ThreadPoolExecutor() as pool:
        status = pool.submit(promote_challenger).result()
    assert [check.name for check in status.checks] == ["command"]
    assert ([is_running(pid) for pid in read_pids()], Path("cleaned").exists()) == ([False], True)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_terminates_hook_and_records_failure(signal_number):
    configure_hook(f"{CHILD} & wait")
    (process := start_promotion()).send_signal(signal_number)
    assert process.wait() == (130 if signal_number == signal.SIGINT else -signal_number)
    assert (any(map(is_running, read_pids())), list_hook_successes()) == (False, [False])


@pytest.mark.slow
def test_sigkill_terminates_hook():
    configure_hook(f"{CHILD} & wait")
    (process := start_promotion()).kill()
    process.wait()
    wait_until(lambda: not any(map(is_running, read_pids())))


@pytest.mark.slow
@pytest.mark.parametrize("kills_supervisor", [False, True])
def test_rollback_after_sigkill_waits_for_orphan_processes(kills_supervisor):
    configure_hook(f"{SIGTERM_IGNORING_CHILD} & wait")
    process = start_promotion()
    process.send_signal(signal.SIGSTOP)
    if kills_supervisor:
        os.kill(GateState(Ledger(".unseat")).find_last_event(HookStarted).pid, signal.SIGKILL)
    process.kill()
    process.wait()
    assert all(map(is_running, read_pids()))
    assert unseat.demote(reason="test").checks == ()
    assert (list_hook_successes(), Path("restored").exists()) == ([False, True], True)


def test_unkillable_process_blocks_later_hooks(monkeypatch):
    configure_hook(": > pids; exit 3")
    with monkeypatch.context() as patch:
        patch.setattr(hook_supervisor, "terminate_processes", lambda *_: {12345})
        promote_challenger()
        assert [check.name for check in unseat.demote(reason="test").checks] == ["command"]
        assert not Path("restored").exists()
    unseat.gate()
    assert Path("restored").exists()


@pytest.mark.ledger
def test_remote_attempt_blocks_hooks_until_deadline(monkeypatch):
    deadline = record_unfinished_attempt(hook_attempts.MAX_WAIT_SECONDS + 60)
    assert [check.name for check in promote_challenger().checks] == ["command"]
    assert read_hook_calls() == ["promote old"]
    monkeypatch.setattr(Ledger, "read_clock", lambda _: deadline)
    unseat.gate()
    assert read_hook_calls() == ["promote old", "promote new"]


@pytest.mark.ledger
def test_next_run_waits_for_remote_attempt():
    deadline = record_unfinished_attempt(1)
    assert promote_challenger().checks == ()
    assert Path("hooks.txt").stat().st_mtime >= deadline - 0.01  # the resolution of mtime


def test_reused_supervisor_pid_not_signalled():
    with subprocess.Popen(["sh", "-c", f"{CHILD} & wait"], start_new_session=True) as unrelated:
        try:
            wait_until(read_pids)
            record_unfinished_attempt(
                600, machine_id=hook_attempts.get_machine_id(), pid=unrelated.pid
            )
            assert promote_challenger().checks == ()
            assert all(map(is_running, read_pids()))
        finally:
            os.killpg(unrelated.pid, signal.SIGKILL)


@pytest.mark.slow
def test_process_group_terminated_without_procfs(monkeypatch):
    source = Path(hook_supervisor.__file__).read_text()
    Path("supervisor.py").write_text(source.replace('sys.platform == "linux"', "False"))
    monkeypatch.setattr(hook_supervisor, "__file__", "supervisor.py")
    monkeypatch.setattr(hook_supervisor, "HAS_PROCFS", False)
    configure_hook(f"{SIGTERM_IGNORING_CHILD} & {AWAIT_CHILD}; exit 3")
    promote_challenger()
    assert [is_running(pid) for pid in read_pids()] == [False]
