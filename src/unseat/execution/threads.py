"""A parallel map over a stream. Polars and NumPy release the GIL."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

MAX_THREADS = 8  # more would only contend for the GIL, each holding a batch


def map_in_threads[In, Out](
    function: Callable[[In], Out], stream: Iterable[In], max_threads: int = MAX_THREADS
) -> Generator[Out]:
    """Yield the results of `function` in the order of `stream`.

    Nothing is read before the first result is requested. At most one item more than the thread
    count is then pending. Closing the generator cancels queued calls and waits for running ones.
    """
    thread_count = min(pl.thread_pool_size(), max_threads)
    # Freeing one large block raises glibc's mmap threshold. Otherwise it would return each
    # batch's arrays to the system and fault them in again. See M_MMAP_THRESHOLD in mallopt(3).
    np.empty(31 << 20, np.uint8)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, stream, buffersize=thread_count)
