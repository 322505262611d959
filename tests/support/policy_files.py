"""Edits to the text of a policy file."""

from pathlib import Path


def append_to_policy(text):
    path = Path("unseat.toml")
    path.write_text(path.read_text() + text)
