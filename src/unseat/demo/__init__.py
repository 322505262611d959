"""Simulated traffic, and the demos that run on it."""
