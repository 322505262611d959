"""The workspace: an append-only ledger, and the frozen files whose hashes it records."""
