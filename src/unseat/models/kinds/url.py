"""An HTTP service, given as a URL template."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from unseat.errors import InputError, quote_values
from unseat.models.endpoint import Endpoint
from unseat.models.kinds.base import ModelContext, VersionDetails, list_name_variants
from unseat.models.kinds.service import ServiceSource
from unseat.parameters import Parameter
from unseat.redaction import (
    find_unknown_parameters,
    has_environment_secret,
    has_url_credentials,
    redact_urls,
)
lazy from unseat.models.url_endpoint import PLACEHOLDER, UrlEndpoint


class UrlSource(ServiceSource):
    """A URL. In the gate, `{version}` in it is replaced by the model's version."""

    has_private_spec = True

    @classmethod
    def matches_value(cls, value: object) -> bool:
        return isinstance(value, str) and value.lower().startswith(("http://", "https://"))

    def open_endpoint(self, name: str, context: ModelContext) -> Endpoint:
        return UrlEndpoint(name, self.value, context.request_fields)

    def list_template_fields(self) -> list[str]:
        return PLACEHOLDER.findall(self.value)

    def list_names(self, as_column: bool = False) -> list[str]:
        url = re.split("[?#]", redact_urls(self.value))[0]  # without credentials or query string
        return list_name_variants(url.partition("//")[2].rstrip("/") or url, url, url, as_column)

    def validate_spec(self, keep_query: Sequence[str], is_stored: bool) -> None:
        if not is_stored:
            validate_storable_url(self.value, keep_query)

    def get_entry_point(self) -> None:
        return None

    def bind_version(self, details: VersionDetails) -> tuple[Any, object]:
        url = self.value.replace("{version}", quote(details.version or "", safe=""))
        return url, url


def validate_storable_url(url: str, keep_query: Sequence[str]) -> None:
    """Raise if `url` may contain a secret, since the ledger stores it permanently."""
    fix = t"Pass a secret in a header, with {Parameter('header_env', {'NAME': 'VARIABLE'})}."
    if has_url_credentials(url) or has_environment_secret(url):
        raise InputError(t"The model's URL has credentials, which the ledger would store. {fix}")
    if names := list(dict.fromkeys(name for name, _ in find_unknown_parameters(url, keep_query))):
        raise InputError(
            t"The ledger would store the value of the query parameter {quote_values(names, 8)} in "
            t"the model's URL. {fix} If the value is not secret, pass "
            t"{Parameter('keep_query', 'NAME')}."
        )
