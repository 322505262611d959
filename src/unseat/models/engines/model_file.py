"""Reading and validating a `.toml` model file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl

from unseat.errors import InputError
from unseat.models.engines.templates import find_placeholders
from unseat.models.url_endpoint import has_fixed_host
from unseat.redaction import register_if_secret
from unseat.settings import MAX_SETTINGS_LENGTH, Settings, read_settings, read_text_file

MAX_BODY_DEPTH = 100


class ModelSettings(Settings):
    """The keys of a model file. Those typed `Any` may hold a secret, and so are never quoted."""

    engine: Literal["opensearch", "elasticsearch", "solr", "http"]
    url: str
    body: Any = None
    body_file: str | None = None
    params: Any = None
    items: str | None = None
    header_env: Any = None
    version: Any = None  # it only changes the file's digest


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    """A parsed model file.

    Attributes:
        path: The file's path, for messages.
        address: The URL, without its query string.
        params: The values of each query parameter, from both the URL and `[params]`.
        body: The parsed JSON template, or None for a GET.
        body_path: The resolved `body_file`.
        items: The JMESPath to the list in a reply, or None for the engine's default.
    """

    path: str
    engine: str
    address: str
    params: dict[str, list[str]] = field(repr=False)
    body: dict[str, Any] | None = field(repr=False)
    body_path: Path | None
    items: str | None
    header_env: dict[str, str] = field(repr=False)

    def list_placeholders(self) -> list[str]:
        """Return the distinct request fields that the templates read."""
        return list(dict.fromkeys(find_placeholders([self.address, self.params, self.body])))


def read_model_file(path: str) -> ModelFile:
    """Parse the model file at `path`, and its `body_file`. Raise `InputError` if invalid."""
    settings, _ = read_settings(ModelSettings, path, "the model")
    address, _, query_string = settings.url.partition("?")
    if not (address.lower().startswith(("http://", "https://")) and has_fixed_host(address)):
        raise InputError(f"{path}: url must begin with http:// or https:// and a fixed host.")
    if "#" in settings.url:
        raise InputError(f"{path}: url contains #. Put a JMESPath in items, or write # as %23.")
    header_env = {} if settings.header_env is None else settings.header_env
    if not (isinstance(header_env, dict) and all(isinstance(v, str) for v in header_env.values())):
        raise InputError(
            f"{path}: header_env must map header names to environment variable names, as in "
            'header_env = { Authorization = "SEARCH_AUTH" }.'
        )
    body, body_path = settings.body, None
    if settings.body_file is not None:
        if body is not None:
            raise InputError(f"{path} has both body and body_file. Remove one.")
        body_path = Path(path).expanduser().parent / Path(settings.body_file).expanduser()
        body = read_text_file(body_path, MAX_SETTINGS_LENGTH)
    return ModelFile(
        path=path,
        engine=settings.engine,
        address=address,
        params=_merge_params(path, query_string, settings.params),
        body=None if body is None else _parse_body(str(body_path or f"{path}: body"), body),
        body_path=body_path,
        items=settings.items,
        header_env=header_env,
    )


def _merge_params(path: str, query_string: str, table: object) -> dict[str, list[str]]:
    if not isinstance(table, dict | None):
        raise InputError(f"{path}: params must be a table. Write its keys under [params].")
    pairs = parse_qsl(query_string, keep_blank_values=True)
    for name, value in _flatten_table(table or {}):
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, str | int | float):
                raise InputError(f"{path}: params.{name} must be text, a number or a list of them.")
            pairs.append((name, json.dumps(item) if isinstance(item, bool) else str(item)))
    params: dict[str, list[str]] = {}
    for name, text in pairs:
        if find_placeholders(name):
            raise InputError(f"{path}: a parameter name has a placeholder. Move it to a value.")
        register_if_secret(name, text)
        params.setdefault(name, []).append(text)
    return params


def _flatten_table(table: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """Rejoin dotted keys such as Solr's `suggest.q`, which TOML parses as nested tables."""
    pairs = []
    for key, value in table.items():
        name = prefix + key
        pairs += _flatten_table(value, f"{name}.") if isinstance(value, dict) else [(name, value)]
    return pairs


def _parse_body(location: str, source: object) -> dict[str, Any]:
    try:
        body = json.loads(source if isinstance(source, str) else json.dumps(source, default=str))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{location} is not JSON: {error}. Fix the syntax. A placeholder goes inside quotes, "
            'as in "size": "{limit}".'
        ) from None
    if not isinstance(body, dict):
        raise InputError(f"{location} is not a JSON object. Enclose it in braces.")
    _validate_keys(location, body, MAX_BODY_DEPTH)
    return body


def _validate_keys(location: str, node: object, remaining_depth: int) -> None:
    if remaining_depth < 0:
        raise InputError(f"{location} is nested over {MAX_BODY_DEPTH} deep, which is the limit.")
    if isinstance(node, dict):
        if find_placeholders(list(node)):
            raise InputError(f"{location} has a placeholder in a key. Move it to a value.")
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _validate_keys(location, child, remaining_depth - 1)
