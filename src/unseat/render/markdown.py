"""A page as GitHub-flavoured Markdown."""

import re

from unseat.render.page import Bar, Cell, Page, Table, escape_unprintable

BAR_WIDTH = 17
MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#]|(?<=^\d)[.)](?= )")
# GitHub makes links, mentions and emoji of these even when they are escaped. It leaves code alone.
AUTOLINK = re.compile(r"(\S*(?:@[^\W\d]|(?<!\w)@\w|#\d|://|www\.|:\w+:)\S*)")


def render_markdown(page: Page) -> str:
    """Render `page` for a pull request, with user text escaped."""
    blocks = [
        _render_table(block) if isinstance(block, Table) else _render_cell(block) for block in page
    ]
    return "\n\n".join(blocks) + "\n"


def _render_table(table: Table) -> str:
    rows = [
        [_escape_markdown(title) for title in table.header],
        ["---:" if alignment == ">" else ":---" for alignment in table.align],
        *([_render_cell(cell) for cell in row] for row in table.rows),
    ]
    title = f"**{_escape_markdown(table.title)}**\n\n" if table.title else ""
    return title + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _render_cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        return f"`{cell.render_characters(BAR_WIDTH).replace(' ', '·')}`"
    return ("### " if cell.headline else "") + _escape_markdown(cell.text)


def _escape_markdown(text: str) -> str:
    if re.fullmatch(r"[-+0-9., to]*", text):
        return text
    pieces = AUTOLINK.split(escape_unprintable(text))
    pieces[::2] = [MARKUP.sub(r"\\\g<0>", piece) for piece in pieces[::2]]
    pieces[1::2] = [_format_code_span(piece) for piece in pieces[1::2]]
    return "".join(pieces)


def _format_code_span(word: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", word)), default=0) + 1)
    word = word.replace("|", "\N{BROKEN BAR}")  # in a table, a pipe would end the cell even here
    return f"{fence} {word} {fence}"
