"""Runs every example in the manual and in the docstrings."""

import doctest
import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.llama import write_llama

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(tt.__path__, "tt_tensor.") if "__main__" not in module.name]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def run_doctest(test):
    report = []
    failed, _ = doctest.DocTestRunner(optionflags=OPTIONS).run(test, out=report.append, clear_globs=False)
    assert not failed, "".join(report)


def run_page(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    if re.search(r"\bmodel\b", "".join(code for _, _, code in BLOCK.findall(text))):
        write_llama(Path("model"))
    Path("examples").symlink_to(ROOT / "examples")
    for language, title, code in BLOCK.findall(text):
        if title.startswith(("tt_tensor/", "examples/")):
            assert code == (ROOT / title).read_text(encoding="utf-8"), f"the page misquotes {title}"
        elif title:
            Path(title).write_text(code, encoding="utf-8")
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            run_doctest(test)
            names = test.globs
        elif language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
        else:
            assert language in ("text", "console"), f"nothing runs a block of {language!r}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, tmp_path):
    # A process for each page, as an example may register an op or set up torch's backend for good.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, __file__, str(page)]
    env = {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1"}  # on tiny models, torch's threads only spin
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finder, names = doctest.DocTestFinder(), {"tt": tt, "np": np}
    tests = [test for name in MODULES for test in finder.find(importlib.import_module(name), extraglobs=names)]
    assert any(test.examples for test in tests)
    for test in tests:
        run_doctest(test)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
