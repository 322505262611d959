"""From estimates and checks to results and verdicts."""
