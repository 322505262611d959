"""Metric definitions, and the parsing of metric names."""
