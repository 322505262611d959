"""Substituting `{field}` placeholders in the strings of a parsed JSON value."""

import re
from collections.abc import Callable
from typing import Any

from unseat.models.endpoint import Request
from unseat.models.model import LIMIT

# `${macro}`, `{{mustache}}`, `{!parser}` and the `{2}` of a regular expression are literal text.
PLACEHOLDER = re.compile(r"(?<![${])\{([^\W\d]\w*)\}")
# A string that is exactly one of these takes the field's JSON value: a number, or a list.
TYPED_PLACEHOLDERS = frozendict({"{limit}": LIMIT, "{candidates}": "candidates"})

type Formatter = Callable[[Any], str]


def list_strings(node: Any) -> list[str]:
    """Return the string values of the JSON value `node`, at any depth."""
    if isinstance(node, dict):
        node = list(node.values())
    if isinstance(node, list):
        return [text for child in node for text in list_strings(child)]
    return [node] if isinstance(node, str) else []


def find_placeholders(node: Any) -> list[str]:
    """Return the field name of each placeholder in the string values of `node`."""
    return [name for text in list_strings(node) for name in PLACEHOLDER.findall(text)]


def render_text(template: str, request: Request, format_value: Formatter) -> str:
    """Substitute in a single pass, so that a placeholder within a field's value stays text."""
    return PLACEHOLDER.sub(lambda match: format_value(request.get(match[1])), template)


def render_json(node: Any, request: Request, format_value: Formatter) -> Any:
    """Return a deep copy of `node`, with the placeholders of its string values substituted."""
    if isinstance(node, dict):
        return {key: render_json(value, request, format_value) for key, value in node.items()}
    if isinstance(node, list):
        return [render_json(value, request, format_value) for value in node]
    if not isinstance(node, str) or "{" not in node:
        return node
    if node in TYPED_PLACEHOLDERS:
        return request.get(TYPED_PLACEHOLDERS[node])
    return render_text(node, request, format_value)
