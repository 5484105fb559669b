"""Table and count formatting for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

MAX_RICH_ROWS = 2000  # Rich takes about a second to render this many


def print_table(
    headings: Iterable[str], rows: Iterable[Sequence[object]], text_column_count: int, title: str = ""
) -> None:
    """Print `rows` under `headings` and `title`; nothing if `rows` is empty.

    The first `text_column_count` columns are left-aligned, and the others right-aligned. More than `MAX_RICH_ROWS` rows
    are printed tab-separated.
    """
    lines = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    if len(lines) > MAX_RICH_ROWS:
        print(*map("\t".join, [headings, *lines]), sep="\n")
    elif lines:
        columns = [
            Column(Text(heading), justify="left" if index < text_column_count else "right", overflow="fold")
            for index, heading in enumerate(headings)
        ]
        table = Table(*columns, title=Text(title), box=box.SIMPLE, collapse_padding=True)
        for line in lines:
            table.add_row(*map(Text, line))
        Console().print(table)


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` followed by `singular` or `plural`, which defaults to `singular` + "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
