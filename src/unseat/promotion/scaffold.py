"""`unseat.init`."""

import json
from importlib.resources import files
from pathlib import Path

from unseat.errors import InputError
from unseat.options import StrPath, validate_choice
from unseat.parameters import Parameter
from unseat.promotion.policy import Policy
from unseat.promotion.project import DEFAULT_POLICY_PATH
from unseat.tables.write import replace_file_atomically

TEMPLATE_KINDS = ("search", "autocomplete", "feed")
SCHEMA_FILE_NAME = "unseat.schema.json"


def init(kind: str = "search", *, policy: StrPath = DEFAULT_POLICY_PATH) -> Path:
    """Write a commented policy file, and its JSON Schema in the same directory.

    Args:
        kind: The template: "search", "autocomplete" or "feed".
        policy: The path of the policy file to create.

    Returns:
        The path of the policy file.

    Raises:
        InputError: If `kind` is unknown, or `policy` exists.

    Example:
        unseat.init("autocomplete")
    """
    validate_choice("kind", kind, TEMPLATE_KINDS)
    if (path := Path(policy)).exists():
        raise InputError(t"{path} exists. Edit it, or name another with {Parameter('policy')}.")
    text_by_path = {
        path.with_name(SCHEMA_FILE_NAME): json.dumps(Policy.model_json_schema(), indent=2),
        path: render_policy_template(kind),
    }
    for target, text in text_by_path.items():
        with replace_file_atomically(target) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return path


def render_policy_template(kind: str) -> str:
    """Return the policy template for `kind`, with its live stages commented out."""
    template_directory = files("unseat.promotion") / "templates"
    offline_text, live_text = (
        (template_directory / f"{name}.toml").read_text("utf-8") for name in (kind, "live")
    )
    return f"#:schema ./{SCHEMA_FILE_NAME}\n{offline_text}" + live_text.format_map(
        _TemplateValues(TEMPLATE_VALUES_BY_KIND[kind])
    )


class _TemplateValues(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return f"{{{key}}}"


TEMPLATE_VALUES_BY_KIND = {
    "search": {"offline": "ndcg@10", "per_session": "", "baseline": "bm25.py:search"},
    "autocomplete": {
        "offline": "mrr@10",
        "per_session": "# requests_per_session = 8\n",
        "baseline": "popular",
    },
    "feed": {
        "offline": "ndcg@10",
        "per_session": "# requests_per_session = 1\n",
        "baseline": "chronological",
    },
}
