"""A search engine or an HTTP service, described by a `.toml` file."""

import os
from collections.abc import Sequence

from unseat.errors import InputError
from unseat.models.endpoint import Endpoint
from unseat.models.kinds.base import ModelContext, PathFunction
from unseat.models.kinds.service import ServiceSource
from unseat.models.model import LIMIT
from unseat.parameters import Parameter
lazy from unseat.models.engines.model_file import read_model_file
lazy from unseat.models.engines.opensearch import OpenSearchEndpoint
lazy from unseat.models.engines.solr import SolrEndpoint
lazy from unseat.models.engines.template_endpoint import TemplateEndpoint


class ModelFileSource(ServiceSource):
    """A model file. The gate stores its path and digest, and none of its content."""

    is_file = True

    @classmethod
    def matches_value(cls, value: object) -> bool:
        return isinstance(value, str | os.PathLike) and str(value).lower().endswith(".toml")

    def open_endpoint(self, name: str, context: ModelContext) -> Endpoint:
        endpoint = self._build_endpoint(context.depth)
        available_fields = list(dict.fromkeys([*context.request_fields, LIMIT]))
        for field in endpoint.template_fields:
            if field not in available_fields:
                fix = t"Use those names in it."
                if field == "query" and "query_id" in available_fields:
                    fix = t"Pass each query's text with {Parameter('queries')}."
                raise InputError(
                    t"{self.value} has {{{field}}}, but a request has only "
                    t"{', '.join(available_fields)}. {fix}"
                )
        if context.unbounded_metric and LIMIT in endpoint.template_fields:
            raise InputError(
                t"{self.value} returns only as many results as it is asked for, and the metric "
                t"{context.unbounded_metric} reads the whole list. In {Parameter('metrics')}, use "
                t"a cut-off, as in map@1000."
            )
        return endpoint

    def list_template_fields(self) -> list[str]:
        return read_model_file(str(self.value)).list_placeholders()

    def validate_spec(self, keep_query: Sequence[str], is_stored: bool) -> None:
        if is_stored:  # a rollback must not need the variables of `header_env`
            read_model_file(str(self.value))
        else:
            self._build_endpoint(ModelContext.depth)

    def compute_digest(self, hash_path: PathFunction) -> str:
        digest = hash_path(str(self.value))
        try:
            body_path = read_model_file(str(self.value)).body_path
        except InputError:  # it was valid when registered, so this digest differs from the stored
            return digest
        return f"{digest}+{hash_path(str(body_path))}" if body_path else digest

    def _build_endpoint(self, depth: int) -> Endpoint:
        file = read_model_file(str(self.value))
        if not set(file.list_placeholders()) - {LIMIT}:
            raise InputError(
                f"{file.path} has no placeholder, so every request would be the same. Write "
                "{query} or {prefix}, with single braces, where the text goes."
            )
        endpoint_types: dict[str, type[TemplateEndpoint]] = {
            "opensearch": OpenSearchEndpoint,
            "elasticsearch": OpenSearchEndpoint,
            "solr": SolrEndpoint,
            "http": TemplateEndpoint,
        }
        return endpoint_types[file.engine](file, depth)
