"""The `_search` and `_msearch` APIs, which OpenSearch and Elasticsearch share."""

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
from unseat.models.engines.templates import find_placeholders
from unseat.models.model import CallFailure
from unseat.models.url_endpoint import encode_json
from unseat.redaction import redact

BATCH_SIZE = 50
SEARCH_PATH = re.compile(r"/_search/?$")
# The URL parameters that both engines accept in a metadata line of `_msearch`.
METADATA_PARAMETERS = frozenset(
    {"search_type", "preference", "routing", "request_cache", "allow_partial_search_results"}
    | {"expand_wildcards", "ignore_unavailable", "allow_no_indices"}
)
STATUS_PATHS = ("error", "status", "timed_out", "terminated_early", "_shards", "_clusters")
# `filter_path` omits empty lists and objects. `max_score`, `_score` and an entry's `text` are
# always present, so that no hits can be told from a missing path, or from hits without `_id`.
HIT_PATHS = ("hits.total", "hits.max_score", "hits.hits._id", "hits.hits._score")
SUGGESTION_PATHS = ("suggest.*.text", "suggest.*.options.text")


class OpenSearchEndpoint(TemplateEndpoint):
    """A query DSL body. `shadow` sends it as written, and the others batch it and filter replies.

    `_source` is filtered from the reply, not disabled in the request: a search pipeline, which may
    be the index's default, can rerank by it.
    """

    sets_depth = True

    def __init__(self, file: ModelFile, default_limit: int) -> None:
        super().__init__(file, default_limit)
        body = _validate_templates(file)
        self._suggesters = _list_suggesters(file)
        # Without `terminate_after`, `terminated_early` means only that hit counting was cut short.
        self._can_terminate = "terminate_after" in body or "terminate_after" in file.params
        paths = [*STATUS_PATHS, *(SUGGESTION_PATHS if self._suggesters else HIT_PATHS)]
        self._search_filter = {} if file.items else {"filter_path": [",".join(paths)]}
        self._msearch_filter = {
            name: [",".join(f"responses.{path}" for path in paths)] for name in self._search_filter
        }
        if file.params.keys() <= METADATA_PARAMETERS and not find_placeholders(file.address):
            self.batch_size = BATCH_SIZE

    def set_depth(self, rendered: RenderedRequest, limit: int) -> None:
        body = rendered.body
        for name in self._suggesters:
            completion = body["suggest"][name]["completion"]
            completion["size"] = resolve_size(completion.get("size"), limit)
        if "query" in body or not self._suggesters:
            body["size"] = resolve_size(body.get("size"), limit)

    def build_batch_call(self, requests: Sequence[Request]) -> Call:
        searches = [self.render_request(request) for request in requests]
        if len(searches) == 1:
            searches[0].params |= self._search_filter
            return searches[0].to_call()
        lines = []
        for search in searches:
            metadata = {name: values[-1] for name, values in search.params.items()}
            lines += [encode_json(metadata), encode_json(search.body)]
        address = SEARCH_PATH.sub("/_msearch", searches[0].address)
        url = RenderedRequest(address, self._msearch_filter, None).to_call().url
        return Call(url, b"\n".join(lines) + b"\n", "application/x-ndjson")

    def extract_batch_items(self, reply: Any) -> list[list[Any]]:
        responses = get_nested(reply, "responses")
        replies = responses if isinstance(responses, list) else [reply]
        return [self.extract_items(item) for item in replies]

    def extract_items(self, reply: Any) -> list[Any]:
        self._check_complete(reply)
        if self.file.items:
            return super().extract_items(reply)
        if self._suggesters:
            path = f"suggest.{self._suggesters[0]}"
            match get_nested(reply, "suggest", self._suggesters[0]):
                case [{"options": options}]:
                    return self.extract_key(reply, options, "text", f"{path}[0].options")
                case [{"text": _}]:
                    return []
            raise self.build_path_failure(reply, path)
        match reply.get("hits"):
            case {"hits": hits}:
                return self.extract_key(reply, hits, "_id", "hits.hits")
            case {"max_score": _} | {"total": _}:
                return []
        raise self.build_path_failure(reply, "hits.hits")

    def _check_complete(self, reply: Any) -> None:
        match reply:
            case {"error": error}:
                reason = redact(str(get_nested(error, "reason") or error))
                raise CallFailure("search error", f"returned the error {reason[:200]!r}", 0)
            case {"timed_out": True}:
                raise build_partial_failure("timed_out")
            case {"terminated_early": True} if self._can_terminate:
                raise build_partial_failure("terminated_early")
            case {"timed_out": False, "_shards": {"total": int(total), "successful": int(count)}}:
                # An unassigned shard is not always counted in `failed`.
                if count < total or reply["_shards"].get("failed"):
                    raise build_partial_failure("failed shards")
                if not total:
                    cause = f"searched no shards. Check the index name in {self.file.path}"
                    raise CallFailure("no shards", cause)
            case _:
                raise CallFailure(
                    "no search status",
                    "returned a reply without timed_out and _shards, which may be partial. For a "
                    f'service that is not a search engine, set engine = "http" in {self.file.path}',
                )
        if any(get_nested(reply, "_clusters", key) for key in ("skipped", "partial", "failed")):
            raise build_partial_failure("failed clusters")


def _validate_templates(file: ModelFile) -> dict[str, Any]:
    """Return the body. Raise `InputError` if the file does not describe a `_search` request."""
    if not SEARCH_PATH.search(file.address):
        raise InputError(
            f"{file.path}: the path of url must end in /_search, as in /INDEX/_search."
        )
    if file.body is None:
        raise InputError(f"{file.path} has no body. Add the query DSL, as body or body_file.")
    for name in ("size", "filter_path"):
        if name in file.params:
            raise InputError(f"{file.path}: unseat sets {name}. Remove it from the URL parameters.")
    for name in ("from", "search_after"):
        validate_offset(file, name, file.body.get(name), *file.params.get(name, []))
    return file.body


def _list_suggesters(file: ModelFile) -> list[str]:
    """Return the names of the body's completion suggesters."""
    suggest = get_nested(file.body, "suggest")
    if suggest is None:
        return []
    names = [name for name in suggest if name != "text"] if isinstance(suggest, dict) else []
    completions = [n for n in names if isinstance(get_nested(suggest, n, "completion"), dict)]
    if not file.items and (len(completions) != 1 or "query" in (file.body or {})):
        raise InputError(
            f"{file.path}: a body with suggest must have exactly one completion suggester and no "
            "query. Otherwise set items to the list to score, such as hits.hits[]._id or "
            "suggest.NAME[0].options[].text."
        )
    return completions
