"""A page in the terminal."""

import io
import os
import sys

from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text as RichText

from unseat.render.page import Bar, Cell, Page, Table, Text, escape_unprintable

WIDTH = 100  # for a pipe or a log, and the maximum width of a paragraph
MIN_BAR_WIDTH, MAX_BAR_WIDTH = 7, 25
MIN_TEXT_WIDTH = 12
GUTTER = 2
STYLES = {"good": "green", "bad": "red", "unsure": "yellow", "plain": ""}


def print_page(page: Page) -> None:
    """Print `page`, in color and at the terminal's width if stdout is a terminal."""
    has_known_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if has_known_width else WIDTH)
    with console.capture() as capture:
        _print_blocks(page, console)
    print(_strip_line_ends(capture.get()))


def render_text(page: Page) -> str:
    """Return a page as plain text."""
    file = io.StringIO()
    _print_blocks(page, Console(file=file, width=WIDTH, color_system=None, force_jupyter=False))
    return _strip_line_ends(file.getvalue())


def _strip_line_ends(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines())


def _print_blocks(page: Page, console: Console) -> None:
    for previous, block in zip([None, *page], page, strict=False):
        if previous and not (isinstance(previous, Text) and previous.headline):
            console.print()
        if isinstance(block, Text):
            console.print(_to_rich_text(block), width=min(console.width, WIDTH))
        else:
            if block.title:
                console.print(RichText(escape_unprintable(block.title), "bold"))
            _print_table(block, console)


def _print_table(table: Table, console: Console) -> None:
    """Give bars the remaining width, and wrap only text columns. Numbers are never truncated."""
    columns = list(zip(map(Text, table.header), *table.rows, strict=True))
    widths = [
        max(cell_len(_to_rich_text(c).plain) for c in col if isinstance(c, Text)) for col in columns
    ]
    free_width = console.width - sum(widths) - GUTTER * (len(columns) - 1)
    bar_columns = [
        index for index, column in enumerate(columns) if any(isinstance(c, Bar) for c in column)
    ]
    for index in bar_columns:
        widths[index] = min(max(free_width, MIN_BAR_WIDTH), MAX_BAR_WIDTH)
        free_width -= widths[index]
    if free_width < 0:
        text_columns = [index for index, alignment in enumerate(table.align) if alignment == "<"]
        index = 0 if bar_columns else max(text_columns, key=widths.__getitem__)
        widths[index] = max(widths[index] + free_width, min(widths[index], MIN_TEXT_WIDTH))
    rich_table = RichTable(
        box=None,
        show_header=any(table.header),
        pad_edge=False,
        header_style="dim",
        padding=(0, GUTTER // 2),
    )
    rich_table.width = sum(widths) + GUTTER * (len(columns) - 1)
    for title, alignment, width in zip(table.header, table.align, widths, strict=True):
        justify: JustifyMethod = "right" if alignment == ">" else "left"
        rich_table.add_column(
            RichText(escape_unprintable(title)), justify=justify, width=width, overflow="fold"
        )
    for row in table.rows:
        rich_table.add_row(*map(_to_rich_text, row, widths, strict=False))
    console.print(rich_table, crop=False)


def _to_rich_text(cell: Cell, width: int = 0) -> RichText:
    if isinstance(cell, Bar):
        return RichText(cell.render_characters(width), STYLES[cell.style])
    style = f"bold {STYLES[cell.style]}".strip() if cell.headline else STYLES[cell.style]
    return RichText(escape_unprintable(cell.text), style)
