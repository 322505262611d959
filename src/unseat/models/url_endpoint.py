"""The endpoint of a URL template."""

import json
import math
import re
from collections.abc import Sequence
from datetime import date
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import jmespath
from yarl import URL

from unseat.errors import InputError, quote_value
from unseat.models.endpoint import Call, Endpoint, Request
from unseat.models.model import CallFailure
from unseat.models.proxies import register_basic_credentials
from unseat.redaction import register_url_secrets

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
URL_SAFE_CHARACTERS = "%/:=&?~+!$,;'@()*[]"


class UrlEndpoint(Endpoint):
    """A URL: GET if it has `{field}`s, else POST. After `#` comes a JMESPath to the list."""

    def __init__(self, name: str, url: str, available_fields: Sequence[str]) -> None:
        register_url_secrets(url)
        address, _, fragment = url.partition("#")
        self.template_fields = list(dict.fromkeys(PLACEHOLDER.findall(address)))
        for field in self.template_fields:
            if field not in available_fields or field == "candidates":
                raise InputError(
                    f"The URL of {name} has {{{field}}}, but a request has only "
                    f"{', '.join(available_fields)}. Use those names in it."
                )
        if not has_fixed_host(address):
            raise InputError(f"The URL of {name} needs a fixed host, with any {{field}} after it.")
        self._path = unquote(fragment)
        try:
            self._expression = jmespath.compile(self._path or "@")
        except jmespath.exceptions.JMESPathError:
            raise InputError(
                f"The URL of {name} ends in #{self._path}, which is not JMESPath."
            ) from None
        # Literal text is at the even indices, and field names are at the odd ones.
        self._segments = PLACEHOLDER.split(address)
        self._segments[::2] = [quote(text, URL_SAFE_CHARACTERS) for text in self._segments[::2]]
        register_basic_credentials(URL(self._segments[0], encoded=True))

    def build_call(self, request: Request) -> Call:
        if not self.template_fields:
            return Call(self._segments[0], encode_json(request))
        filled = self._segments.copy()
        filled[1::2] = [quote(format_field(request.get(key)), safe="") for key in filled[1::2]]
        return Call("".join(filled))

    def extract_items(self, reply: Any) -> list[Any]:
        try:
            items = self._expression.search(reply) if self._path else reply
        except jmespath.exceptions.JMESPathError:
            items = None
        if isinstance(items, list) and (items or not _has_projected_entries(self._path, reply)):
            return items
        raise CallFailure(
            "no list in the reply",
            f"returned {quote_value(json.dumps(reply))}, with no list of items at "
            f"{self._path or 'the top level'}. End the URL with # and a JMESPath to the list, "
            "such as #hits[].id",
        )


def encode_json(value: object) -> bytes:
    """Encode a request body. NaN and infinity, which JSON does not have, become null."""
    text = json.dumps(value, default=format_field)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text.encode()


def has_fixed_host(address: str) -> bool:
    """Return whether `address` has a valid host and port, with no placeholder in them."""
    try:
        parts = urlsplit(address)
        return bool(parts.hostname) and "{" not in parts.netloc and parts.port != 0
    except ValueError:
        return False


def _has_projected_entries(path: str, reply: Any) -> bool:
    """Return whether `path` projects a key out of a non-empty list.

    A projection drops the entries that lack its key, so a misspelt key returns [] for any reply.
    """
    if not re.fullmatch(r"[\w.]*\[\*?\]\.[\w.]+", path):
        return False
    return bool(jmespath.search(path.partition("[")[0] or "@", reply))


def format_field(value: object) -> str:
    """Return a request field as text. A date is in ISO 8601, and a missing value is empty."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    return value.isoformat() if isinstance(value, date) else str(value)
