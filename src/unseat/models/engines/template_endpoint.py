"""The endpoint of a model file. It is the `http` engine, and the base class of the others."""

import json
import re
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

import jmespath

from unseat.errors import InputError, quote_value
from unseat.models.config import resolve_headers
from unseat.models.endpoint import Call, Endpoint, Request
from unseat.models.engines.model_file import ModelFile
from unseat.models.engines.templates import find_placeholders, render_json, render_text
from unseat.models.model import LIMIT, CallFailure
from unseat.models.url_endpoint import URL_SAFE_CHARACTERS, encode_json, format_field

# A JMESPath that takes one value from each entry of a list, such as `hits.hits[]._source.sku`.
KEY_PATH = r'(?:[\w.]|"[^"]*"|\[\d+\])*'
PROJECTION = re.compile(rf"(?P<list>{KEY_PATH})\[\*?\]\.{KEY_PATH}")


@dataclass
class RenderedRequest:
    """The templates of a model file, filled in for one request. An engine may modify them."""

    address: str
    params: dict[str, list[str]]
    body: Any

    def to_call(self) -> Call:
        """Encode the request."""
        query_string = urlencode(self.params, doseq=True, quote_via=quote, errors="replace")
        url = f"{self.address}?{query_string}" if query_string else self.address
        return Call(url, None if self.body is None else encode_json(self.body))


class TemplateEndpoint(Endpoint):
    """Sends the templates of a model file: a POST if it has a body, and otherwise a GET."""

    sets_depth: ClassVar[bool] = False  # whether it reads `limit` even without a placeholder

    def __init__(self, file: ModelFile, default_limit: int) -> None:
        self.file = file
        self.template_fields = file.list_placeholders()
        if self.sets_depth and LIMIT not in self.template_fields:
            self.template_fields = [*self.template_fields, LIMIT]
        try:
            self.headers = resolve_headers(None, file.header_env)
        except InputError as error:
            raise InputError(f"{file.path}: {error}") from None
        self._default_limit = default_limit
        self._address = quote(file.address, URL_SAFE_CHARACTERS + "{}")
        try:
            self._expression = jmespath.compile(file.items or "@")
        except jmespath.exceptions.JMESPathError:
            raise InputError(
                f"{file.path}: items is {quote_value(file.items)}, which is not JMESPath. Write "
                "the path to the list, such as results[].id."
            ) from None
        projection = PROJECTION.fullmatch(file.items or "")
        self._entries = jmespath.compile(projection["list"] or "@") if projection else None

    def format_value(self, value: object) -> str:
        """Return the text that replaces a placeholder in a parameter or the body."""
        return format_field(value)

    def set_depth(self, rendered: RenderedRequest, limit: int) -> None:
        """Make `rendered` ask for at least `limit` items."""

    def render_request(self, request: Request) -> RenderedRequest:
        """Fill in the templates. A `limit` that is not a whole number is the default limit."""
        limit = str(request.get(LIMIT)).removesuffix(".0")
        request = {**request, LIMIT: int(limit) if limit.isdecimal() else self._default_limit}
        rendered = RenderedRequest(
            render_text(self._address, request, _format_path_segment),
            {
                name: [render_text(value, request, self.format_value) for value in values]
                for name, values in self.file.params.items()
            },
            render_json(self.file.body, request, self.format_value),
        )
        self.set_depth(rendered, request[LIMIT])
        return rendered

    def build_call(self, request: Request) -> Call:
        return self.render_request(request).to_call()

    def extract_items(self, reply: Any) -> list[Any]:
        try:
            items = self._expression.search(reply)
        except jmespath.exceptions.JMESPathError:
            items = None
        # A projection drops the entries that lack its key, which would shift the later ranks.
        if not isinstance(items, list) or (
            self._entries and len(items) != len(self._entries.search(reply))
        ):
            raise self.build_path_failure(reply, self.file.items or "the top level")
        return items

    def extract_key(self, reply: Any, entries: Any, key: str, path: str) -> list[Any]:
        """Return `key` of each of `entries`, which are at `path` in `reply`."""
        if not isinstance(entries, list):
            raise self.build_path_failure(reply, path)
        try:
            return [entry[key] for entry in entries]
        except KeyError, TypeError:
            raise self.build_path_failure(reply, f"{path}[].{key}") from None

    def build_path_failure(self, reply: Any, path: str) -> CallFailure:
        """Return the failure for a `reply` that lacks the list at `path`, or an item of it."""
        return CallFailure(
            "no list in the reply",
            f"returned {quote_value(json.dumps(reply))}, in which the list at {path} is missing "
            f"or lacks an item. Set items in {self.file.path} to a JMESPath to the list",
        )


def get_nested(node: Any, *keys: str) -> Any:
    """Return the value under `keys` in nested objects, or None if there is none."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def resolve_size(configured: object, limit: int) -> int:
    """Return `limit`, or the template's own size if it is larger, since it may affect ranking."""
    return max(int(str(configured)), limit) if str(configured).isdecimal() else limit


def validate_offset(file: ModelFile, name: str, *values: object) -> None:
    """Raise `InputError` if the paging option `name` skips the top results of every request."""
    for value in values:
        if value not in (None, 0, "0", "") and not find_placeholders(value):
            raise InputError(
                f"{file.path}: {name} skips the top results, so a later page would be scored as "
                f"the first. Remove {name}."
            )


def build_partial_failure(reason: str) -> CallFailure:
    """Return the retryable failure for a partial reply. `reason` has no data from the reply."""
    kind = f"partial reply ({reason})"
    return CallFailure(kind, f"returned a {kind}", retry_delay=0)


def _format_path_segment(value: object) -> str:
    return quote(format_field(value), safe="", errors="replace")
