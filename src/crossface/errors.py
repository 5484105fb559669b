"""Errors that the user can fix, and helpers for their messages."""

from collections.abc import Iterable


class CrossfaceError(Exception):
    """An error whose message names the cause and the fix. The command line prints it without a traceback."""


def format_examples(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` for a message, as in `a, b, c and 7 more`."""
    names = [str(item) for item in items]
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")


def check_format_version(file: object, version: int, max_version: int) -> None:
    """Raise `CrossfaceError` if `version`, the format version of `file`, is greater than `max_version`."""
    if version > max_version:
        raise CrossfaceError(
            f"{file} has format {version}, and this crossface reads up to {max_version}. Upgrade crossface."
        )
