"""Rendering a page as self-contained HTML: a document, or a fragment for a notebook."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from unseat.render.chart import Chart
from unseat.render.page import Bar, Block, Section, Table, escape_unprintable


def render_html(page: Sequence[Block | Section | Chart], *, is_document: bool) -> str:
    """Render `page` with user text escaped, as a document or a fragment."""
    templates = Environment(
        loader=PackageLoader("unseat.render", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: escape_unprintable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["table"] = lambda block: isinstance(block, Table)
    templates.tests["chart"] = lambda block: isinstance(block, Chart)
    templates.tests["section"] = lambda block: isinstance(block, Section)
    templates.tests["bar"] = lambda cell: isinstance(cell, Bar)
    return templates.get_template("page.html").render(page=page, is_document=is_document)
