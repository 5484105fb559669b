"""A Sphinx extension that gives each linked file or directory of the repository a page of the site."""

from collections.abc import Iterator
from html import escape
from os.path import normpath
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

LEXERS = {".py": "python", ".yaml": "yaml", ".yml": "yaml", ".cff": "yaml", ".toml": "toml"}

linked_paths: set[Path] = set()


def get_page_name(app: Sphinx, path: Path) -> str:
    """Return the name of the page that shows `path`."""
    return f"repository/{path.relative_to(app.srcdir).as_posix()}"


def replace_links(app: Sphinx, doctree: nodes.document) -> None:
    """Point the links to text files and directories in `doctree` at their pages. Other links stay for MyST to check."""
    name = app.env.current_document.docname
    for link in list(
        doctree.findall(lambda node: isinstance(node, addnodes.download_reference | addnodes.pending_xref))
    ):
        if link.get("reftype") != "myst" or link.get("refdomain") == "doc":
            continue
        path = Path(normpath(app.srcdir / Path(name).parent / link["reftarget"]))
        if path.is_relative_to(app.srcdir) and (path.is_dir() or is_text_file(path)):
            linked_paths.add(path)
            uri = app.builder.get_relative_uri(name, get_page_name(app, path))
            link.replace_self(nodes.reference("", "", *link.children[0].children, refuri=uri, internal=True))


def is_text_file(path: Path) -> bool:
    """Return whether `path` is a file with no null byte."""
    return path.is_file() and b"\0" not in path.read_bytes()


def render_file(app: Sphinx, file: Path) -> str:
    """Return the highlighted HTML of `file`."""
    return app.builder.highlighter.highlight_block(file.read_text(encoding="utf-8"), LEXERS.get(file.suffix, "text"))


def collect_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    """Yield a page for each of `linked_paths`. A directory's shows all the text files under it."""
    for path in sorted(linked_paths):
        title = escape(path.relative_to(app.srcdir).as_posix())
        files = sorted(file for file in path.rglob("*") if is_text_file(file) and file.stat().st_size)
        parts = [f"<h2>{escape(file.relative_to(path).as_posix())}</h2>{render_file(app, file)}" for file in files]
        body = render_file(app, path) if path.is_file() else "".join(parts)
        yield get_page_name(app, path), {"title": title, "body": f"<h1>{title}</h1>{body}"}, "page.html"


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", replace_links, priority=100)  # before Sphinx collects the files to download
    app.connect("html-collect-pages", collect_pages)
