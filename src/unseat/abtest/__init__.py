"""`split`, `plan` and assignment: A/B tests."""
