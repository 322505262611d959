"""The types that all models share. A model maps each request to a ranked list of items."""

import errno
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, Literal, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.errors import UserCodeError, quote_value
from unseat.tables.distinct import Int64Array, factorize_rows

MAX_LIST_LENGTH = 100_000
LIMIT = "limit"  # the request field with the number of items to return
PREFIX_ID = "\0prefix"  # a request's index in the `prefixes` of a Lexicon
# In an aggregated history: the events per row, and their decayed weight at the row's time.
COUNT, DECAYED = "\0count", "\0decayed"
# The calling process has run out of file descriptors, ephemeral ports or socket buffers.
RESOURCE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)

type Kind = Literal["function", "service", "file", "fed"]
type RequestProgressCallback = Callable[[int], None]  # receives the number of completed requests
type SendRequest = Callable[[Any], Awaitable[list[Any]]]  # raises `CallFailure`


class CallFailure(Exception):
    """A call that returned no list. `kind` contains no data from the request or the reply."""

    def __init__(self, kind: str, cause: str = "", retry_delay: float | None = None) -> None:
        self.kind = kind
        self.cause = cause
        self.retry_delay = retry_delay  # seconds before a retry; None if not retryable


class ResourceLimitFailure(CallFailure):
    """A call that was not made because of a limit on this process. It is not the model's error."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message, f"could not be called, because of a limit on this process ({message})", 0
        )


def find_resource_limit(error: BaseException) -> ResourceLimitFailure | None:
    """Return the failure that `error` stands for, if it is a resource limit of this process."""
    if isinstance(error, OSError) and error.errno in RESOURCE_ERRNOS:
        return ResourceLimitFailure(os.strerror(error.errno))
    return None


@dataclass(frozen=True)
class RankedLists:
    """One list per request, concatenated. Each of `items` is an index into `texts`."""

    sizes: Int64Array
    items: Int64Array
    texts: pl.Series

    @classmethod
    def from_items(cls, sizes: Int64Array, items: pl.Series) -> RankedLists:
        """Dictionary-encode `items`."""
        codes, first_indices = factorize_rows(items)
        return cls(sizes, codes, items.gather(first_indices))


@dataclass(frozen=True)
class Lexicon:
    """The sorted queries of a log, and every prefix that will be requested."""

    queries: pl.Series
    prefixes: pl.Series

    @cached_property
    def completions(self) -> tuple[Int64Array, Int64Array]:
        """For each prefix, the start and end index of the `queries` that begin with it."""
        starts = self.queries.search_sorted(self.prefixes)
        ends = self.queries.search_sorted(self.prefixes + "\U0010ffff")
        return starts.to_numpy().astype(np.int64), ends.to_numpy().astype(np.int64)


@dataclass(frozen=True)
class History:
    """The searches or interactions that a trainable model is fitted on, oldest first."""

    rows: pl.DataFrame
    query: NDArray[np.int64]  # each row's lexicon index, or -1 for other signal kinds
    lexicon: Lexicon
    catalogue: pl.DataFrame | None = None

    def head(self, row_count: int) -> History:
        """Return the first `row_count` rows of the history."""
        return replace(self, rows=self.rows[:row_count], query=self.query[:row_count])


@dataclass(frozen=True)
class Model:
    """A model that is ready to predict. `fields` are the request fields that it reads."""

    kind: Kind
    fields: tuple[str, ...]
    predict: Callable[[pl.DataFrame, RequestProgressCallback], RankedLists]


@dataclass(frozen=True)
class TrainableModel:
    """A trainable model. It is fitted only on the given history, so it has no look-ahead bias."""

    fit: Callable[[History], Model]
    needs_rows: bool = True  # False if an aggregated history is sufficient
    half_life: timedelta | None = None  # of the aggregated weights
    kind: Kind = "fed"


class Caller(Protocol):
    """A model that is called one request at a time, without blocking or retrying."""

    running_count: int  # calls that have not returned, including timed-out ones

    def prepare_request(self, request: dict[str, Any]) -> Any:
        """Convert `request` to the argument of `SendRequest`, before timing starts."""

    def open_sender(self) -> AbstractAsyncContextManager[SendRequest]:
        """Open the connections or threads of one run."""


def is_ordered_iterable(reply: Any) -> bool:
    """Return whether a function's `reply` is an ordered iterable of items."""
    is_excluded_type = isinstance(reply, str | bytes | Mapping | set | frozenset)
    # Iterating over a DataFrame yields its column names or columns, not its items.
    return hasattr(reply, "__iter__") and not is_excluded_type and not hasattr(reply, "columns")


class ReplyCollector:
    """Collects a model's replies. An invalid reply is an error, never an empty list."""

    def __init__(self, name: str, requests: pl.DataFrame) -> None:
        self.name = name
        self.requests = requests
        self.items: list[Any] = []
        self.sizes: list[int] = []

    def describe_request(self, index: int) -> str:
        """Describe the model and the request at `index`, for an error message."""
        request = self.requests.row(min(index, self.requests.height - 1), named=True)
        keys = [key for key in ("prefix", "query_id", "query", "user_id") if key in request]
        label = f"{keys[0]}={quote_value(request[keys[0]])}" if keys else "a request"
        return f"The model {self.name}, asked {label},"

    def convert_reply(self, reply: Any) -> list[Any]:
        """Convert the next `reply` to a list. Raise `UserCodeError` if it is not ordered."""
        if not is_ordered_iterable(reply):
            raise UserCodeError(
                f"{self.describe_request(len(self.sizes))} returned {quote_value(reply)}, which "
                "is not a list. Return the items in rank order (of a DataFrame, its column of "
                "item ids), or [] for none."
            )
        return list(islice(reply, MAX_LIST_LENGTH + 1))

    def build_lists(self) -> RankedLists:
        """Validate all replies, and return them encoded."""
        sizes = np.array(self.sizes, np.int64)
        if sizes.max(initial=0) > MAX_LIST_LENGTH:
            raise UserCodeError(
                f"{self.describe_request(int(sizes.argmax()))} returned over "
                f"{MAX_LIST_LENGTH:,} items, which is the limit."
            )
        try:
            items = pl.Series(self.items, dtype=pl.String)
            if not items.has_nulls():
                return RankedLists.from_items(sizes, items)
        except TypeError, ValueError, pl.exceptions.PolarsError:
            pass
        for index, item in enumerate(self.items):
            if isinstance(item, bool) or not isinstance(item, str | Integral):
                request = int(np.searchsorted(np.cumsum(sizes), index, side="right"))
                raise UserCodeError(
                    f"{self.describe_request(request)} returned the item {quote_value(item)}. "
                    "An item is text or an integer, with no score or other fields."
                )
        texts = [str(item).encode(errors="replace").decode() for item in self.items]
        return RankedLists.from_items(sizes, pl.Series(texts, dtype=pl.String))
