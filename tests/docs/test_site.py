"""The site builds strictly, stands alone, and says what the code says."""

import re
import subprocess
import sys

import pytest

from scripts import onnx_ops, surface
from tests.docs.blocks import ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    result = subprocess.run(build, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr
    return folder


@pytest.mark.needs("mkdocs")
def test_no_page_loads_anything_from_elsewhere(site):
    outside = re.compile(r"""(?:\bsrc=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert len(files) > 20
    assert [path for path in files if outside.search(path.read_text(encoding="utf-8"))] == []


@pytest.mark.needs("mkdocs")
def test_the_reference_comes_from_the_docstrings(site):
    page = (site / "api" / "cenote" / "index.html").read_text(encoding="utf-8")
    assert "The plan that these inputs get" in page
    assert "max_pool2d" in page


def test_the_onnx_page_lists_the_converter_table():
    assert onnx_ops.PAGE.read_text(encoding="utf-8") == onnx_ops.page(), "run dev.py refresh"


def test_the_command_line_page_names_every_command():
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    names = {line.split()[1] for line in surface.commands() if line.startswith("cenote ")}
    assert {name for name in names if f"`cenote {name}" not in page} == set()
