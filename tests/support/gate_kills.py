"""A gate that is killed during a run."""

from tests.support.gates import (
    COMMANDS,
    create_project,
    run_gate,
    write_event_log,
    write_good_ranker,
)

# Runs the gate, and sends itself SIGKILL just before or after the nth ledger commit.
KILLED_GATE_SCRIPT = """
import contextlib, itertools, os, signal, sys
from unseat import cli
from unseat.workspace.ledger import Ledger
begin_append, kill_points = Ledger.begin_append, itertools.count()
def kill_if_due():
    if next(kill_points) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
@contextlib.contextmanager
def begin_append_with_kill(self):
    with begin_append(self) as writer:
        yield writer
        kill_if_due()
    kill_if_due()
Ledger.begin_append = begin_append_with_kill
sys.exit(cli.run(["gate"]))
"""


def advance_to_horizon():
    create_project(commands=COMMANDS)
    run_gate(write_good_ranker())
    write_event_log(0.3)
