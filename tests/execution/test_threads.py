"""The order, read-ahead and shutdown of the threaded map."""

import threading
from itertools import count

import polars as pl
import pytest

from unseat.execution.threads import map_in_threads


@pytest.mark.parametrize("max_threads", [1, 2])
def test_read_ahead_is_lazy_and_bounded(max_threads):
    results = map_in_threads(str, stream := count(), max_threads)
    assert next(stream) == 0
    assert next(results) == "1"
    results.close()
    read_count = next(stream) - 1
    assert read_count == min(pl.thread_pool_size(), max_threads) + 1


def test_first_error_in_stream_order_is_raised():
    results = map_in_threads(int, ["1", "first", "second"])
    assert next(results) == 1
    with pytest.raises(ValueError, match="first"):
        next(results)


def test_close_joins_threads():
    results = map_in_threads(lambda _: threading.current_thread(), count())
    worker = next(results)
    results.close()
    assert not worker.is_alive()
