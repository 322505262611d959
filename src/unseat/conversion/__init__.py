"""Conversion of other systems' logs to the tables that unseat reads."""
