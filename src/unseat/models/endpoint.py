"""`Endpoint`: how one kind of HTTP service encodes requests and decodes replies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

type Request = Mapping[str, Any]


class Call(NamedTuple):
    """An HTTP request. `url` is already percent-encoded. It is a GET unless it has a `body`."""

    url: str
    body: bytes | None = None
    content_type: str = "application/json"


class Endpoint(ABC):
    """The protocol of a service, without any I/O. An invalid reply raises `CallFailure`.

    Attributes:
        template_fields: The request fields that it reads. If empty, it is given all of them.
            `limit` is always available, and defaults to the depth of the analysis.
        headers: Headers of its own, which override those of the run.
        batch_size: The maximum number of requests in one call of `compare` or `replay`. If it is
            over 1, override `build_batch_call` and `extract_batch_items`. The requests of a failed
            batch are sent again as batches of one.
    """

    template_fields: Sequence[str] = ()
    headers: Mapping[str, str] = frozendict()
    batch_size = 1

    @abstractmethod
    def build_call(self, request: Request) -> Call:
        """Return the call for one request."""

    @abstractmethod
    def extract_items(self, reply: Any) -> list[Any]:
        """Return the ranked items of the parsed JSON `reply` to `build_call`."""

    def build_batch_call(self, requests: Sequence[Request]) -> Call:
        """Return one call for all of `requests`."""
        return self.build_call(*requests)

    def extract_batch_items(self, reply: Any) -> list[list[Any]]:
        """Return one list for each request of `build_batch_call`, in the same order."""
        return [self.extract_items(reply)]
