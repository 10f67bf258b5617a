"""Rewrites the list of ops in docs/onnx.md from the converter table."""

import re
import textwrap
from pathlib import Path

from cenote.frontends.onnx.converters import CONVERTERS

PAGE = Path(__file__).parents[1] / "docs" / "onnx.md"


def page():
    listed = textwrap.fill(", ".join(sorted(CONVERTERS)), 100)
    marked = re.compile(r"(?<=<!-- ops -->\n).*(?=\n<!-- /ops -->)", re.DOTALL)
    text, count = marked.subn(listed, PAGE.read_text(encoding="utf-8"))
    assert count == 1, f"{PAGE} has lost the comments that mark its list"
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
