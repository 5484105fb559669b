"""A Sphinx extension that adapts this package's docstrings and annotations to autodoc."""

from annotationlib import Format, get_annotations
from inspect import isfunction, unwrap
from typing import Any

from sphinx.application import Sphinx


def convert_returns_section(app: Sphinx, kind: str, name: str, item: object, options: object, lines: list[str]) -> None:
    """Make `Returns:` a plain field, since Napoleon would read the text before any colon in it as a type."""
    lines[:] = [":returns:" if line == "Returns:" else line for line in lines]


def stringify_annotations(app: Sphinx, item: Any, is_bound: bool) -> None:
    """Replace the annotations of the function `item` with strings: some names exist only for type checkers."""
    if isfunction(function := unwrap(item)):
        function.__annotations__ = item.__annotations__ = get_annotations(function, format=Format.STRING)


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", convert_returns_section, priority=400)  # before Napoleon
    app.connect("autodoc-before-process-signature", stringify_annotations)
