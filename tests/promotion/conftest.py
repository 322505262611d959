"""Fixtures of the gate's tests."""

import pytest

from tests.support.gates import COMMANDS, create_project, run_gate, write_good_ranker


@pytest.fixture
def exposed_decision():
    """Create a project with hooks, and return the decision that starts its first experiment."""
    create_project(commands=COMMANDS)
    return run_gate(write_good_ranker())
