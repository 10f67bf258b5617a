"""Standing in for the `onnxruntime` package in this process and its children."""

import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from cenote.onnxruntime.environment import VERSION

_OURS = "cenote.onnxruntime"


def install() -> None:
    """From now on `import onnxruntime` gives this package, whether or not that is installed."""
    present = sys.modules.get("onnxruntime")
    if present is sys.modules[_OURS]:
        return
    if present is not None:
        warnings.warn(
            "onnxruntime is imported already, and the modules that did so go on using it; "
            "call cenote.onnxruntime.install() before the application's imports",
            stacklevel=2,
        )
    for name, module in list(sys.modules.items()):
        if name == _OURS or name.startswith(f"{_OURS}.capi"):
            sys.modules[name.removeprefix("cenote.")] = module
    if (folder := os.path.join(os.path.dirname(__file__), "children")) not in sys.path:
        sys.path.insert(1, folder)  # after the script's folder, which programs look for at 0
    finder: Any = _Metadata()
    sys.meta_path.append(finder)


class _Metadata:
    """Answers `importlib.metadata`. Some applications ask it, and run pip if it says no."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        if getattr(context, "name", None) != "onnxruntime":
            return
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                text = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {VERSION}\n"
                return text if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                raise NotImplementedError("cenote stands in for onnxruntime, which has no files")

        yield StandIn()
