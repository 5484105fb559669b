"""A Sphinx extension that completes the pages' Markdown with the generated references and the navigation."""

import re

from command_reference import render_command_reference
from config_reference import render_config_reference
from sphinx.application import Sphinx

GENERATORS = {
    "<!-- generated: commands -->": render_command_reference,
    "<!-- generated: config -->": render_config_reference,
}


def render_toctrees(index: str) -> str:
    """Return a hidden toctree for each section of `index`, of the pages that its table's first column links to."""
    toctrees = []
    for section in index.split("\n## ")[1:]:
        entries = re.findall(r"^\| \[(.+?)\]\((.+?)\.(?:md|ipynb)\)", section, re.MULTILINE)
        lines = ["```{toctree}", ":hidden:", f":caption: {section.splitlines()[0]}", ""]
        toctrees += [*lines, *(f"{title} <{page}>" for title, page in entries), "```", ""]
    return "\n".join(toctrees)


def insert_generated_sections(app: Sphinx, name: str, source: list[str]) -> None:
    """Replace each marker of `GENERATORS` in `source`, and append the toctrees to the root page."""
    for marker, render in GENERATORS.items():
        if marker in source[0]:
            source[0] = source[0].replace(marker, render())
    if name == app.config.root_doc:
        source[0] += "\n" + render_toctrees(source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", insert_generated_sections)
