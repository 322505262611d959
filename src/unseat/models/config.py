"""The HTTP client options that `compare`, `replay` and `shadow` share."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from unseat.errors import InputError, quote_value
from unseat.options import Config, Range
from unseat.parameters import Parameter
from unseat.redaction import register_if_secret, register_secret


@dataclass(frozen=True, kw_only=True)
class HttpClientConfig(Config):
    """How services are called. `request_headers` merges `headers` and `header_env`."""

    concurrency: Annotated[int, Range(1, 1_000)] = 8
    timeout_ms: Annotated[float, Range(1, 3_600_000)] = 10_000
    retries: Annotated[int, Range(0, 100)] = 2
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    header_env: Mapping[str, str] | None = field(default=None, repr=False)
    request_headers: Mapping[str, str] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "request_headers", resolve_headers(self.headers, self.header_env))
        super().__post_init__()


def resolve_headers(
    literal_headers: Mapping[str, str] | None, variables: Mapping[str, str] | None
) -> dict[str, str]:
    """Merge `literal_headers` with headers read from the environment `variables`."""
    headers = dict(literal_headers or {})
    for name, value in headers.items():
        register_if_secret(name, str(value))
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in [*headers, *(variables or {})]):
        raise InputError(
            "A header name has an invalid character, such as a space or a colon. Write NAME=VALUE."
        )
    for name, variable in (variables or {}).items():
        if not os.environ.get(variable):  # it is not quoted, as it may be the secret itself
            raise InputError(
                t"The variable that {Parameter('header_env')} names for {quote_value(name)} is "
                t"empty or not set. Pass the variable's name, without $, and export it."
            )
        headers[name] = os.environ[variable].strip()
        register_secret(headers[name])
    if not all(f"{value}".isprintable() for value in headers.values()):
        raise InputError("A header contains a line break or another control character. Remove it.")
    return headers
