"""The gate: its policy, stages, state and monitoring."""
