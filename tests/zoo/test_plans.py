"""A fusion or a fast kernel is lost only on purpose."""

import difflib

from scripts import plans


def test_each_zoo_model_has_the_pinned_plan():
    pinned, live = plans.PINNED.read_text(encoding="utf-8"), plans.text()
    changes = difflib.unified_diff(pinned.splitlines(), live.splitlines(), lineterm="", n=9)
    assert not (listed := "\n".join(changes)), f"if this is meant, run dev.py refresh:\n{listed}"
