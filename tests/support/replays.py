"""Simulated query logs, and a reference replay that loops over every keystroke."""

import unicodedata
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from statistics import mean

import numpy as np
import polars as pl

import unseat

DAY = timedelta(days=1)
T0 = datetime(2026, 3, 1, tzinfo=UTC)
START, END = T0 + 4 * DAY, T0 + 8 * DAY
METRICS = ["mrr@3", "success@2", "keystrokes_saved@3"]


def make_query_log(*rows, columns=("session_id", "timestamp", "query", "prefix")):
    """Return a log from tuples, in which the time is in days from T0."""
    records = [dict(zip(columns, row, strict=False)) for row in rows]
    return pl.DataFrame(
        [{**row_values, "timestamp": T0 + row_values["timestamp"] * DAY} for row_values in records]
    )


def simulate_query_log(seed=0, sessions=300, keystrokes=False):
    """Return twelve days of sessions, over which new queries keep appearing."""
    rng = np.random.default_rng(seed)
    words = [
        "".join(rng.choice(list("aab é"), size)).strip() or "b" for size in rng.integers(1, 7, 120)
    ]
    rows = []
    for session in range(sessions):
        time = T0 + int(rng.integers(12 * 24)) * DAY / 24
        shared = {"session_id": f"s{session}", "device": str(rng.choice(["web", "app"]))}
        for _ in range(rng.choice([1, 2], p=[0.9, 0.1])):
            query = str(rng.choice(words[: 10 + 9 * (time - T0).days]))
            for _ in range(rng.integers(4) * keystrokes):
                typed = rng.choice([query, "ab"])[: rng.integers(1, 5)]
                rows.append({**shared, "timestamp": time, "query": None, "prefix": str(typed)})
                time += timedelta(minutes=20)
            if rng.random() < 0.95:
                rows.append({**shared, "timestamp": time, "query": query, "prefix": None})
            time += timedelta(minutes=20)
    log = pl.DataFrame(rows, infer_schema_length=None)
    return log if keystrokes else log.drop("prefix")


def cut_window(log, name="w", **options):
    return unseat.window.cut(
        name, log=log, **{"start": START, "end": END, "reason": "test", **options}
    )


def normalize_query(text):
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def group_sessions(log):
    sessions = defaultdict(list)
    for number, row in enumerate(log.sort("timestamp").iter_rows(named=True)):
        sessions[row.get("session_id", number)].append(row)
    return sessions


def compute_reference_replay(
    log, suggest, time_range=(START, END), filter_before=None, lengths=None, k=(3, 2, 3)
):
    """Return METRICS by session, and the share of future items. Calls `suggest(prefix, row)`."""
    first_logged = {}
    for time, query in (
        log.drop_nulls("query").sort("timestamp").select("timestamp", "query").rows()
    ):
        first_logged.setdefault(normalize_query(query), time)
    scores, item_count, filtered_count = {}, 0, 0
    for session, rows in group_sessions(log).items():
        session_start = rows[0]["timestamp"]
        if not time_range[0] <= session_start < time_range[1]:
            continue
        searches, typed = defaultdict(list), []
        for row in rows:
            if row.get("prefix"):
                typed.append(normalize_query(row["prefix"]) + " " * row["prefix"].endswith(" "))
            if row["query"]:
                searches[normalize_query(row["query"])] += typed
                typed = []
        ranks, saved = [], []
        for query, logged in searches.items():
            prefixes = logged or [query[:n] for n in range(1, len(query) + 1)]
            savings = []
            for prefix in (p for p in prefixes if not lengths or len(p) in lengths):
                items = kept = list(dict.fromkeys(map(normalize_query, suggest(prefix, rows[0]))))
                if filter_before is None or session_start < filter_before:
                    kept = [
                        i for i in items if i not in first_logged or first_logged[i] < session_start
                    ]
                item_count, filtered_count = (
                    item_count + len(items),
                    filtered_count + len(items) - len(kept),
                )
                ranks.append(kept.index(query) + 1 if query in kept else np.inf)
                savings.append(max(len(query) - len(prefix), 0) * (ranks[-1] <= k[2]))
            saved += [max(savings)] if savings else []
        if ranks:
            reciprocal = mean((rank <= k[0]) / rank for rank in ranks)
            scores[session] = [reciprocal, mean(float(rank <= k[1]) for rank in ranks), mean(saved)]
    return scores, filtered_count / max(item_count, 1)


def make_reference_baseline(history, step=DAY, half_life=None, window_start=START, k=3):
    """Return `popular` or `trending` over a list of (time, query)."""
    ranked = {}

    def suggest(prefix, row):
        refreshed = window_start + (row["timestamp"] - window_start) // step * step
        if refreshed not in ranked:
            past = [(time, query) for time, query in history if time < refreshed]
            scores = defaultdict(float)
            for time, query in past:
                scores[query] += 2 ** ((time - past[-1][0]) / half_life) if half_life else 1
            ranked[refreshed] = defaultdict(list)
            for query in sorted(scores, key=lambda query: (scores[query], query), reverse=True):
                for length in range(1, len(query) + 1):
                    ranked[refreshed][query[:length]].append(query)
        return ranked[refreshed][prefix][:k]

    return suggest


def get_session_values(record, model_role="challenger"):
    rows = record.per_session().pivot("metric", index="session_id", values=model_role)
    return {session: list(values) for session, *values in rows.iter_rows()}
