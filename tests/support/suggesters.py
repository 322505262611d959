"""Suggesters for replays."""

import random

import unseat


def suggest_nothing(prefix):
    return []


def run_replay(*models, **options):
    return unseat.replay(*models, window="w", **options)


def make_look_ahead_suggester(log):
    """Return a suggester with future, duplicate, upper-case and never-logged queries."""
    queries = sorted(set(log["query"].drop_nulls()))

    def suggest(prefix, salt=""):
        items = [q for q in queries if q.startswith(prefix[:2])] + ["made up", "Made  Up"]
        items += [item.upper() for item in items[:3]]
        random.Random(f"{prefix}{salt}").shuffle(items)
        return items[:9]

    return suggest
