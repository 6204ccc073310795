"""The Python examples in the README and the docs run, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

import gpusvm

from ..conftest import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(page)))
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_api_page_is_complete():
    text = (ROOT / "docs" / "api.md").read_text()
    estimators = [cls for name in gpusvm.__all__ if isinstance(cls := getattr(gpusvm, name), type)]
    names = {*gpusvm.__all__, *(name for cls in estimators for name in cls().get_params())}
    assert [name for name in names if f"`{name}" not in text] == []
