"""Assertions on errors."""

import re

import pytest

from unseat import InputError


def raises_input_error(match=""):
    """Expect an `InputError` whose message, as the command line prints it, matches `match`."""
    return pytest.raises(InputError, check=lambda error: bool(re.search(match, error.cli_message)))
