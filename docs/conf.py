"""Sphinx's settings for `make docs`. The pages are plain Markdown, so that they also read well in the repository."""

import re
import runpy
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes

import tt_tensor

HERE = Path(__file__).parent

project, release = "tt_tensor", tt_tensor.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click"]
html_theme, html_title = "furo", project
html_static_path, html_css_files = ["site.css"], ["site.css"]
html_show_copyright = html_copy_source = add_module_names = False
myst_enable_extensions, myst_heading_anchors = ["colon_fence"], 3
default_role = "literal"
smartquotes = False  # they would turn the two hyphens of a flag into a dash
autodoc_member_order, autodoc_inherit_docstrings = "groupwise", False
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"


def write_reference(_: Any) -> None:
    folder, pages = HERE / "generated", runpy.run_path(str(HERE / "reference.py"))["pages"]()
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.rst"):
        old.unlink()
    for name, text in pages.items():
        (folder / name).write_text(text, "utf-8")


def show_file_names(_: Any, page: str, source: list[str]) -> None:
    source[0] = re.sub(r'(?m)^```(\w+) title="(.+)"$', r"```{code-block} \1\n:caption: \2\n", source[0])


def link_names(_: Any, tree: nodes.document) -> None:
    """Link each public name or call to the reference. A plain word, such as `check`, could mean something else."""
    for code in list(tree.findall(nodes.literal)):
        name, call, _ = re.sub(r"^(tt|tt_tensor)\.", "", code.astext()).partition("(")
        name = re.sub(r"^t\.", "Tensor.", name)
        if (call or re.fullmatch(r"[\w.]*[A-Z_.][\w.]*", name)) and isinstance(code.parent, nodes.paragraph):
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=name)
            link["py:module"] = "tt_tensor"
            code.replace_self(link)
            link += code


def link_included_pages(_: Any, tree: nodes.document) -> None:
    """The README links to files at the top of the repository, which the site has as pages of its own."""
    for link in tree.findall(addnodes.pending_xref):
        if link["reftarget"] in ("CHANGELOG.md", "CONTRIBUTING.md"):
            link["reftarget"] = Path(link["reftarget"]).stem.lower()


def setup(app: Any) -> None:
    app.connect("builder-inited", write_reference)
    app.connect("source-read", show_file_names)
    app.connect("doctree-read", link_names)
    app.connect("doctree-read", link_included_pages)
