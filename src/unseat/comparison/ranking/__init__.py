"""Rankers, scored against labels."""
