"""Marks a ledger that has a `labels` event, so that a release that would ignore it refuses it."""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Change no table: only the stored revision differs."""
