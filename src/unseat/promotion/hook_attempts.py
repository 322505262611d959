"""One attempt to run a hook, recorded so that no later hook starts beside its processes.

A `HookStarted` event precedes each attempt. A `HookFinished` event follows once the hook has
succeeded or none of its processes is left, so only the last attempt can be unfinished.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from unseat.errors import InputError
from unseat.promotion import hook_supervisor
from unseat.promotion.events import HookCleanupStarted, HookFinished, HookStarted, Transition
from unseat.promotion.hook_supervisor import ATTEMPT_VARIABLE, GRACE_SECONDS, POLL_SECONDS
from unseat.promotion.state import GateState, compute_json_hash
from unseat.tables.times import parse_duration_option

TERMINATION_SECONDS = GRACE_SECONDS + 3  # for a supervisor to end its hook's processes
MAX_WAIT_SECONDS = 900  # for an attempt on another machine; it exceeds the default timeout
INTERRUPTED = "was interrupted"


class SurvivorError(Exception):
    """Processes of an earlier attempt may still be running, so no hook may start."""


def run_attempt(
    state: GateState,
    event: Transition,
    arguments: list[str],
    timeout: str,
    directory: Path,
    variables: Mapping[str, str],
) -> str | None:
    """Run one hook for `event`, record the attempt, and return how it failed, or None.

    Raises:
        SurvivorError: If the hook failed, and one of its processes could not be ended.
    """
    if os.name != "posix":
        raise InputError("[commands] needs POSIX process groups. On Windows, run unseat in WSL.")
    timeout_seconds, attempt_id = parse_duration_option("", timeout).total_seconds(), uuid4().hex
    environment = {**os.environ, **variables, ATTEMPT_VARIABLE: attempt_id}
    request = {
        "arguments": arguments,
        "directory": str(directory),
        "environment": environment,
        "parent_pid": os.getpid(),
        "timeout": timeout,
        "deadline": time.monotonic() + timeout_seconds,
    }
    deadline = state.ledger.read_clock() + timeout_seconds + TERMINATION_SECONDS
    sys.stderr.flush()
    with _unwind_on_termination(), _start_supervisor(attempt_id) as supervisor:
        attempt = state.add(
            HookStarted(
                **_get_event_keys(event),
                machine_id=get_machine_id(),
                pid=supervisor.pid,
                attempt_id=attempt_id,
                deadline=deadline,
            )
        )
        state.ledger.confirm_lock()
        error: str | None = INTERRUPTED
        try:
            error = _request_hook(supervisor, json.dumps(request), timeout_seconds)
        finally:
            _stop_supervisor(supervisor)
            with suppress(SurvivorError):  # which must not replace a KeyboardInterrupt
                if error:
                    _await_local_processes(state, attempt)
                record_result(state, event, error)
    finish_last_attempt(state)
    return error


def record_result(state: GateState, event: Transition, error: str | None) -> None:
    """Append the result of an attempt at the hook of `event`."""
    state.add(HookFinished(**_get_event_keys(event), succeeded=not error, error=error))


def _get_event_keys(event: Transition) -> dict[str, Any]:
    return {"event_id": event.id, "hook_name": str(event.hook), "model": event.model}


def finish_last_attempt(state: GateState) -> None:
    """If the last attempt has no result, wait until its processes are gone, and record that.

    Raises:
        SurvivorError: If they may still be running.
    """
    attempt = state.find_last_event(HookStarted, HookFinished)
    if not isinstance(attempt, HookStarted):
        return
    keys: dict[str, Any] = {
        "event_id": attempt.event_id,
        "hook_name": attempt.hook_name,
        "model": attempt.model,
    }
    if attempt.machine_id == get_machine_id():
        # The hook may have succeeded and left a server. It is ended only if the lock is held and
        # the ledger is writable, as otherwise no retry could start it again.
        state.add(HookCleanupStarted(**keys))
        _await_local_processes(state, attempt)
    elif (remaining_seconds := attempt.deadline - state.ledger.read_clock()) > 0:
        message = (
            f"The {attempt.hook_name} command for {attempt.model} was started on another machine, "
            f"and may run until {datetime.fromtimestamp(attempt.deadline, UTC):%F %T} UTC "
            "(commands.timeout). No command starts before then."
        )
        if remaining_seconds > MAX_WAIT_SECONDS:
            raise SurvivorError(message)
        print(f"unseat: {message}", file=sys.stderr)
        time.sleep(remaining_seconds)
    state.add(HookFinished(**keys, succeeded=False, error=INTERRUPTED))


def get_machine_id() -> str:
    """Return an id shared by the processes that can see and signal each other."""
    identity = [socket.gethostname(), os.geteuid()]
    with suppress(OSError):
        identity.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        identity.append(Path("/proc/self/ns/pid").stat().st_ino)
    return compute_json_hash(identity)


@contextmanager
def _start_supervisor(attempt_id: str) -> Iterator[subprocess.Popen[bytes]]:
    try:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", hook_supervisor.__file__],
            bufsize=0,
            env=os.environ | {ATTEMPT_VARIABLE: attempt_id},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise InputError(f"No process can be started for a command: {error}.") from None
    assert supervisor.stdout
    with supervisor.stdout:
        try:
            yield supervisor
        finally:  # Popen's own exit would wait without a timeout
            _stop_supervisor(supervisor)


def _request_hook(
    supervisor: subprocess.Popen[bytes], request: str, timeout_seconds: float
) -> str | None:
    assert supervisor.stdin and supervisor.stdout
    with suppress(BrokenPipeError), open(supervisor.stdin.fileno(), "w", closefd=False) as stdin:
        print(request, file=stdin)
    poller = select.poll()
    poller.register(supervisor.stdout, select.POLLIN)
    deadline = time.monotonic() + timeout_seconds + TERMINATION_SECONDS
    while not poller.poll(1_000):
        if time.monotonic() > deadline:
            return INTERRUPTED
    line = supervisor.stdout.readline()
    return json.loads(line) if line else INTERRUPTED


def _stop_supervisor(supervisor: subprocess.Popen[bytes]) -> None:
    assert supervisor.stdin
    if not supervisor.stdin.closed:
        supervisor.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            supervisor.wait(TERMINATION_SECONDS)


def _await_local_processes(state: GateState, attempt: HookStarted) -> None:
    """Wait until no process of an attempt on this machine is left, even if its supervisor died."""
    pid = attempt.pid
    if hook_supervisor.HAS_PROCFS:
        pids = hook_supervisor.terminate_processes(pid, attempt.attempt_id, TERMINATION_SECONDS)
        survivors = ", ".join(f"process {survivor}" for survivor in sorted(pids - {pid} or pids))
    else:
        # The group id may have been reused, so it is not signalled, and not awaited for ever.
        deadline = time.monotonic() + TERMINATION_SECONDS
        while _has_process_group(pid) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        is_running = _has_process_group(pid) and state.ledger.read_clock() < attempt.deadline
        survivors = f"process group {pid}" if is_running else ""
    if survivors:
        raise SurvivorError(
            f"The {attempt.hook_name} command for {attempt.model} left {survivors} "
            "running, which could not be ended. No command starts until you end it."
        )


def _has_process_group(group_id: int) -> bool:
    try:
        os.killpg(group_id, 0)
    except ProcessLookupError, PermissionError:
        return False
    return True


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Let `finally` blocks run before SIGTERM or SIGHUP takes its default action.

    Only the main thread can set handlers. Elsewhere the signal acts like SIGKILL.
    """
    received: list[int] = []

    def raise_exit(signal_number: int, _frame: object) -> None:
        received.append(signal_number)
        if len(received) == 1:
            raise SystemExit(128 + signal_number)

    is_main = threading.current_thread() is threading.main_thread()
    candidates = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handled = [number for number in candidates if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in handled:
            signal.signal(number, raise_exit)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
