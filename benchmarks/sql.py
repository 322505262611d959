"""Time `split` on simulated events in a local PostgreSQL, against pandas and tea-tasting.

Usage: python -m benchmarks.sql [--rows N] [--rounds N]. Memory is that of the client process.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import psycopg

from tests.support.postgres_server import run_postgres

EVENTS_PER_USER = 25
# Four weeks of events in time order. Squaring the draw skews the users' activity.
CREATE_EVENTS = """
CREATE UNLOGGED TABLE events AS
SELECT
    user_id,
    timestamptz '2026-03-01 00:00Z' + interval '672 hours' * (n::float / {rows}) AS "timestamp",
    CASE WHEN draw < 0.04 THEN 'complete' WHEN draw < 0.15 THEN 'click' ELSE 'view' END AS signal,
    CASE WHEN user_id % 2 = 0 THEN 'control' ELSE 'treatment' END AS arm
FROM (
    SELECT n, floor(random() ^ 2 * {users})::bigint AS user_id, random() AS draw
    FROM generate_series(1, {rows}) AS n
) AS draws
"""


def main():
    sys.path.insert(0, str(Path(__file__).parent))  # `run` imports its siblings by name
    from run import measure_peer, measure_unseat

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with run_postgres() as url, tempfile.TemporaryDirectory() as directory:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("SELECT setseed(0.5)")
            user_count = arguments.rows // EVENTS_PER_USER
            connection.execute(CREATE_EVENTS.format(rows=arguments.rows, users=user_count))
            connection.execute("VACUUM ANALYZE events")  # or the first reader would set hint bits
        os.environ["UNSEAT_DATABASE_URL"] = url
        (query := Path(directory, "events.sql")).write_text("SELECT * FROM events")
        rounds = []
        for _ in range(arguments.rounds):
            *usage, gaps = measure_unseat("split", query)
            *peer_usage, peer_gaps = measure_peer(query, script="sql_peer.py")
            np.testing.assert_allclose(gaps, peer_gaps, rtol=1e-6)
            rounds.append([*usage, *peer_usage])
    seconds, megabytes, peer_seconds, peer_megabytes = np.median(rounds, axis=0)
    print(f"{arguments.rows:,} simulated events, median of {arguments.rounds}; the gaps agree")
    print(f"unseat: {seconds:.1f} s, {megabytes:,.0f} MB")
    print(f"pandas.read_sql and tea-tasting: {peer_seconds:.1f} s, {peer_megabytes:,.0f} MB")
    print(f"{peer_seconds / seconds:.1f}x the speed, {megabytes / peer_megabytes:.0%} the memory")


if __name__ == "__main__":
    main()
