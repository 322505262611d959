"""Marks a ledger with a sessionized window or a reserve of users, which older releases misread."""

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Change no table: only the stored revision differs."""
