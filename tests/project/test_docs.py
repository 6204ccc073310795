"""The Python examples in the README and the docs run, and their links lead somewhere."""

import re
import subprocess
import sys

import pandas as pd
import pytest

import gpusvm
import gpusvm.plot

from ..conftest import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def case(page):
    """Each page starts a process. Only the README's example is worth that in the quick tests."""
    marks = [] if page.name == "README.md" else [pytest.mark.slow]
    return pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if examples(page)])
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


def test_api_page_has_every_public_name():
    listed = re.findall(r"^::: gpusvm\.(\S+)", (ROOT / "docs" / "api.md").read_text(), re.M)
    public = [*gpusvm.__all__, *(f"plot.{name}" for name in gpusvm.plot.__all__)]
    assert sorted(listed) == sorted(public)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV"])
def test_docstring_lists_the_fitted_attributes(name):
    cls = getattr(gpusvm, name)
    model = cls(Cs=[1], gammas=[1], cv=2) if name.endswith("CV") else cls()
    model.fit(pd.DataFrame({"x": range(8)}), [0] * 4 + [1] * 4)
    described = set(re.findall(r"^\w+_$", cls.__doc__, re.M))
    assert {key for key in vars(model) if key.endswith("_")} <= described
    assert [key for key in described if not hasattr(model, key)] == []
