"""Rendering of the self-contained `report.html`. Its tables and figures are also saved under `report/`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import product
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

    def write(self, directory: Path, stale_assets: Iterable[str] = ()) -> Path:
        """Write the page and its CSV, LaTeX and PDF files into `directory`, and return the page's path.

        `stale_assets` are glob patterns of the names of tables and figures that must not remain from an earlier page.
        """
        sections = [section for section in self.sections if section.tables or section.plots or section.note]
        create_private_directory(assets := directory / ASSET_DIRECTORY)
        for name, extension in product(stale_assets, ("csv", "tex", "pdf")):
            for file in assets.glob(f"{name}.{extension}"):
                file.unlink()
        for section in sections:
            for asset in section.tables + section.plots:
                asset.save(assets)
        source = files("crossface.reporting").joinpath("page.html").read_text(encoding="utf-8")
        template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
        html = template.render(vars(self), sections=sections, asset_directory=ASSET_DIRECTORY)
        with write_atomically(directory / PAGE_FILE) as temporary_file:
            temporary_file.write_text(html, encoding="utf-8")
        return directory / PAGE_FILE
