"""The process that supervises one hook, so that the hook cannot outlive unseat or its deadline.

It leads a new session and process group, which the hook inherits. It reads one JSON request from
stdin, and writes one JSON result to stdout. End of file on stdin means that unseat has died or was
interrupted. It runs under `python -I -S`, so it may import only the standard library.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
lazy from pathlib import Path
lazy from typing import Any

ATTEMPT_VARIABLE = "UNSEAT_ATTEMPT"
GRACE_SECONDS = 2  # between SIGTERM and SIGKILL
POLL_SECONDS = 0.01
HAS_PROCFS = sys.platform == "linux"


def find_processes(session_id: int, attempt_id: str) -> set[int]:
    """Return the pids of an attempt's live processes, without the caller's. It needs procfs.

    They are the processes with `attempt_id` in their environment, which finds those that called
    setsid, and the other members of the session. Session ids are reused, so the session counts
    only while one of its members has `attempt_id`.
    """
    marker, with_id, in_session = f"{ATTEMPT_VARIABLE}={attempt_id}".encode(), set(), set()
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # it has exited, or belongs to another user
            state, _, _, session = (directory / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z" and int(session) == session_id:
                in_session.add(int(directory.name))
            if marker in (directory / "environ").read_bytes().split(b"\0"):
                with_id.add(int(directory.name))
    return (with_id | in_session if with_id & in_session else with_id) - {os.getpid()}


def terminate_processes(session_id: int, attempt_id: str, timeout_seconds: float) -> set[int]:
    """Send SIGTERM and then SIGKILL to an attempt's processes, and return the pids that survive.

    The supervisor, whose pid is `session_id`, is awaited and not signalled.
    """
    started_at, signal_number = time.monotonic(), signal.SIGTERM
    empty_scan_count = 0  # a scan is not atomic: it can miss the child of a process that exits
    while empty_scan_count < 2:
        pids = find_processes(session_id, attempt_id)
        elapsed = time.monotonic() - started_at
        if elapsed > timeout_seconds:
            return pids
        # SIGTERM is sent once, so that it does not reach the commands of a signal handler.
        if signal_number == signal.SIGTERM or elapsed > GRACE_SECONDS:
            for pid in sorted(pids - {session_id}):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal_number)
            signal_number = signal.SIGKILL
        empty_scan_count = 0 if pids else empty_scan_count + 1
        time.sleep(POLL_SECONDS if elapsed < 2 * GRACE_SECONDS else 0.5)
    return set()


def _run_hook(request: dict[str, Any]) -> str | None:
    """Return how the hook failed, or None. No argument is quoted, as one may be a secret."""
    timeout_error = f"did not end within {request['timeout']}"
    if time.monotonic() >= request["deadline"]:
        return timeout_error
    try:
        hook = subprocess.Popen(
            request["arguments"],
            cwd=request["directory"],
            env=request["environment"],
            stdin=subprocess.DEVNULL,
            stdout=2,  # its output must not end up in unseat's JSON
        )
    except (OSError, ValueError) as error:
        return f"could not be started ({getattr(error, 'strerror', None) or error})"
    while hook.poll() is None:
        # A fork of unseat can keep stdin open after unseat's death.
        if select.select([0], [], [], POLL_SECONDS)[0] or os.getppid() != request["parent_pid"]:
            return "was interrupted"
        if time.monotonic() >= request["deadline"]:
            return timeout_error
    return f"exited with {hook.returncode}" if hook.returncode else None


def supervise_hook() -> None:
    """Run the requested hook. Unless it succeeds, end all of its processes before exiting."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: None)  # the hook would inherit SIG_IGN
    if not (line := sys.stdin.readline()):
        return
    error = _run_hook(json.loads(line))
    with suppress(BrokenPipeError):
        os.write(1, json.dumps(error).encode() + b"\n")
    if error and HAS_PROCFS:
        terminate_processes(os.getpid(), os.environ[ATTEMPT_VARIABLE], float("inf"))
    elif error:
        os.killpg(0, signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    supervise_hook()
