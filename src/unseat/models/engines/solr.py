"""Solr's search handlers and its suggester."""

import re
from collections.abc import Sequence
from typing import Any

from unseat.errors import InputError
from unseat.models.endpoint import Call, Request
from unseat.models.engines.model_file import ModelFile
from unseat.models.engines.template_endpoint import (
    RenderedRequest,
    TemplateEndpoint,
    build_partial_failure,
    get_nested,
    resolve_size,
    validate_offset,
)
from unseat.models.engines.templates import PLACEHOLDER, list_strings
from unseat.models.model import LIMIT, CallFailure

# The position inside `{!`, which selects a query parser, and `${`, which expands a macro.
DIRECTIVE = re.compile(r"(?<=\{)(?=!)|(?<=\$)(?=\{)")
# Local params up to their closing brace, which may also occur in a quoted value or a placeholder.
LOCAL_PARAMS = re.compile(r"""\{!(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|\{\w+\}|[^}])*+""")


class SolrEndpoint(TemplateEndpoint):
    """Request parameters, or a body for the JSON Request API. `suggest.q` makes it a suggester."""

    sets_depth = True

    def __init__(self, file: ModelFile, default_limit: int) -> None:
        super().__init__(file, default_limit)
        self._is_suggester = "suggest.q" in file.params
        body_start = get_nested(file.body, "params", "start")
        validate_offset(file, "start", body_start, *file.params.get("start", []))
        validate_offset(file, "offset", get_nested(file.body, "offset"))
        for text in list_strings([file.params, file.body]):
            if set(PLACEHOLDER.findall(" ".join(LOCAL_PARAMS.findall(text)))) - {LIMIT}:
                raise InputError(
                    f"{file.path} has a placeholder inside {{!...}}, where a quote or a brace in "
                    'a query would be syntax. Write v=$text there, and add text = "{query}" to '
                    "[params]."
                )

    def format_value(self, value: object) -> str:
        return DIRECTIVE.sub(" ", super().format_value(value))

    def set_depth(self, rendered: RenderedRequest, limit: int) -> None:
        params, name = rendered.params, "suggest.count" if self._is_suggester else "rows"
        size = resolve_size(params.get(name, [None])[0], limit)
        if rendered.body is not None and not self._is_suggester:
            size = resolve_size(get_nested(rendered.body, "params", "rows"), size)
            size = rendered.body["limit"] = resolve_size(rendered.body.get("limit"), size)
        # `partialResults` is in the header, which a handler's defaults may omit.
        params |= {name: [str(size)], "wt": ["json"], "omitHeader": ["false"]}

    def build_batch_call(self, requests: Sequence[Request]) -> Call:
        rendered = self.render_request(*requests)
        if not (self.file.items or self._is_suggester or rendered.body):
            rendered.params.setdefault("fl", ["id"])
        return rendered.to_call()

    def extract_items(self, reply: Any) -> list[Any]:
        header = get_nested(reply, "responseHeader")
        if not isinstance(header, dict):
            raise CallFailure(
                "no search status",
                "returned a reply without responseHeader, which may be partial. Remove omitHeader "
                "from the invariants of the request handler",
            )
        if header.get("status") or "error" in reply:
            raise CallFailure("search error", "returned an error status in responseHeader", 0)
        for flag in ("partialResults", "maxHitsTerminatedEarly"):
            if header.get(flag):
                raise build_partial_failure(flag)
        if self.file.items:
            return super().extract_items(reply)
        if self._is_suggester:
            result = _get_only_value(_get_only_value(reply.get("suggest")))
            path = "suggest.DICTIONARY.PREFIX.suggestions"
            return self.extract_key(reply, get_nested(result, "suggestions"), "term", path)
        return self.extract_key(reply, get_nested(reply, "response", "docs"), "id", "response.docs")


def _get_only_value(node: Any) -> Any:
    return next(iter(node.values())) if isinstance(node, dict) and len(node) == 1 else None
