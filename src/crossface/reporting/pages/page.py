"""Rendering of the self-contained `report.html`. Its tables and figures are also saved under `report/`."""

from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from crossface.reporting.plots import Plot
from crossface.reporting.tables import Table
from crossface.runtime.files import create_private_directory, write_atomically

PAGE_FILE, ASSET_DIRECTORY = "report.html", "report"


@dataclass
class Section:
    """A titled part of a page. It is omitted if it has no table, plot or note."""

    title: str
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    note: str = ""


@dataclass
class Page:
    """The contents of one report.

    Attributes:
        title: The heading.
        facts: Name-value pairs listed at the top.
        sections: The body, in order.
        verdict: A one-line summary of the outcome.
        warnings: Problems listed under `verdict`.
        faces: Whether the page holds faces, and so shows a privacy warning.
    """

    title: str
    facts: dict[str, str]
    sections: list[Section]
    verdict: str = ""
    warnings: list[str] = field(default_factory=list)
    faces: bool = False

    def write(self, directory: Path) -> Path:
        """Write the page and its CSV, LaTeX and PDF files into `directory`, and return the page's path."""
        sections = [section for section in self.sections if section.tables or section.plots or section.note]
        create_private_directory(directory / ASSET_DIRECTORY)  # it may hold an earlier page's files
        for section in sections:
            for table in section.tables:
                table.save(directory / ASSET_DIRECTORY)
            for plot in section.plots:
                plot.save(directory / ASSET_DIRECTORY)
        source = files("crossface.reporting.pages").joinpath("page.html").read_text(encoding="utf-8")
        template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
        with write_atomically(directory / PAGE_FILE) as temporary_file:
            temporary_file.write_text(
                template.render(vars(self), sections=sections, asset_directory=ASSET_DIRECTORY), encoding="utf-8"
            )
        return directory / PAGE_FILE
