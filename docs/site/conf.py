"""The Sphinx configuration. The source directory is the repository, so links resolve as they do on GitHub."""

import sys
from importlib.metadata import version as get_version
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.highlighting import lexers

sys.path.insert(0, str(Path(__file__).parent))

project = "crossface"
release = get_version(project)
root_doc = "docs/index"
include_patterns = ["docs/*", "docs/reference/*", "CHANGELOG.md", "CONTRIBUTING.md", "README.md"]
exclude_patterns = [".*", "build", "runs", "src", "tests"]  # which Sphinx would otherwise walk
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "docstring_style",
    "page_sources",
    "repository_links",
]

myst_enable_extensions = ["attrs_block"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # the notebook is stored with its outputs; `make notebook` renews them
lexers["csv"] = TextLexer()  # GitHub highlights this language, and Pygments has no lexer for it
smartquotes_action = "D"  # dashes only: quoted values keep their straight quotes

default_role = "literal"  # docstrings quote code in single backticks
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

templates_path = ["templates"]
html_additional_pages = {"index": "redirect.html"}
html_copy_source = False
html_css_files = ["site.css"]
html_show_copyright = False
html_sidebars = {"**": ["navigation"]}
html_static_path = ["static"]
html_theme = "pydata_sphinx_theme"
html_theme_options = {"navbar_center": [], "secondary_sidebar_items": ["page-toc"]}
html_title = f"{project} {release}"
