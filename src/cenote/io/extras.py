"""The libraries that only some formats need."""

import importlib
from typing import Any

from cenote.errors import UnsupportedError


def require(package: str, user: str, extra: str = "volumes") -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise UnsupportedError(
            f"{user} needs the {package} package; install it with: pip install 'cenote[{extra}]'"
        ) from error
