"""Progress reports on standard error, which start after `QUIET_SECONDS`."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unseat.render.page import escape_unprintable

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.2  # on a terminal, where one line is rewritten
LOG_SECONDS = 10.0  # anywhere else, where each report is a line


@contextmanager
def open_progress_reporter(enabled: bool) -> Iterator[Callable[[str], None]]:
    """Yield a callback that prints a progress message, rate-limited, if `enabled`."""
    start_time = time.monotonic()
    next_report_time, needs_clearing = start_time + QUIET_SECONDS, False

    def report_progress(text: str) -> None:
        nonlocal next_report_time, needs_clearing
        if not enabled or (now := time.monotonic()) < next_report_time:
            return
        line = f"[{now - start_time:.0f} s] {escape_unprintable(text)}"
        needs_clearing = sys.stderr.isatty()
        if needs_clearing:
            line = f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}"
        print(line, end="" if needs_clearing else "\n", file=sys.stderr, flush=True)
        next_report_time = now + (REDRAW_SECONDS if needs_clearing else LOG_SECONDS)

    try:
        yield report_progress
    finally:
        if needs_clearing:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
