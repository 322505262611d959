"""The CLI: a thin layer over the public functions, which it imports lazily."""

import gc
import os
import sys
import traceback

lazy from unseat.cli.application import app, run

__all__ = ["app", "main", "run"]


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle OpenBLAS threads busy-wait
    gc.set_threshold(200_000)  # importing makes many objects and no garbage
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the file descriptor is closed
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8"))
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        exit_code = run(sys.argv[1:])
    except Exception:  # from the lazy import; Python's own exit code, 1, means "rejected"
        traceback.print_exc()
        print("unseat: Import failed. Reinstall unseat and its dependencies.", file=sys.stderr)
        exit_code = 4  # ExitCode.INTERNAL_ERROR, whose module may be the one that failed
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # discard the buffer, or Python's own flush would fail with exit code 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # the last collection would only delay the exit
    sys.exit(exit_code)
