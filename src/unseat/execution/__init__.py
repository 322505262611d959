"""Sharded execution: one shard in memory, many in a spill file, or many on a cluster.

The same functions run on each engine. Only `collect` and `aggregate` return data from a shard.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

# Arrow and Spark allow an offset such as +05:30 as a time zone, on which Polars otherwise panics.
# The stored values are UTC in any zone. Spark's executors also import this module.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

if TYPE_CHECKING:
    import polars as pl

type DatabaseUrl = str | os.PathLike[str] | None
type Progress = Callable[[str], None]
type Stream = Shards[pl.DataFrame | Iterable[pl.DataFrame]]
type Frames = Mapping[str, pl.DataFrame]


class Shards[T](ABC):
    """One or more values. A function that is applied to them must have no side effects."""

    engine: Engine

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def map[U](self, function: Callable[[T], U]) -> Shards[U]:
        """Apply `function` to each shard. Without `persist`, it may run again at every use."""

    @abstractmethod
    def persist(self) -> Shards[T]:
        """Compute and store the shards, so that later uses do not recompute them."""

    @abstractmethod
    def collect[U](self, function: Callable[[T], U]) -> Iterator[U]:
        """Yield the result of `function` on each shard, in the calling process."""

    def aggregate[U](self, function: Callable[[T], U]) -> U:
        """Return the results of `function` on all shards, combined by `merge_results`."""
        return reduce(merge_results, self.collect(function))


class Engine(ABC):
    """The backend that stores and processes shards."""

    name: str
    progress: Progress
    database: DatabaseUrl  # the URL on which `.sql` inputs run

    @abstractmethod
    def parallelize[U](self, values: Sequence[U]) -> Shards[U]:
        """Create one shard for each of `values`."""

    @abstractmethod
    def shuffle(
        self, key: str, streams: Mapping[str, Stream], is_uniform: bool = False
    ) -> Shards[Frames]:
        """Move the rows of each value of `key` into one shard, which has a frame per stream.

        Set `is_uniform` if the keys are uniform over 64 bits. They are then partitioned by range,
        without hashing, so adjacent keys stay together.
        """


def merge_results(first: Any, second: Any) -> Any:
    """Add numbers and arrays, join lists and sets, recurse into dicts and tuples, and skip None."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        merged = {key: merge_results(first.get(key), value) for key, value in second.items()}
        return {**first, **merged}
    if isinstance(first, tuple):
        return getattr(type(first), "_make", tuple)(map(merge_results, first, second, strict=True))
    return first | second if isinstance(first, set) else first + second
