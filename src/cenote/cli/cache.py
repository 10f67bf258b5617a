"""`cenote cache`."""

import enum
import json
from typing import Annotated

import typer

from cenote.cli import options


class Action(enum.StrEnum):
    INFO = "info"
    CLEAR = "clear"


def cache(
    action: Annotated[Action, typer.Argument(help="Show the cache, or empty it.")] = Action.INFO,
    as_json: options.Json = False,
) -> None:
    """Show or empty the cache of compiled kernels. Downloaded weights are not touched."""
    from cenote.native import cache as kernels

    found = kernels.clear() if action is Action.CLEAR else kernels.entries()
    folder, size, limit = kernels.folder(), sum(entry.nbytes for entry in found), kernels.MAX_BYTES
    if as_json:
        facts = {"folder": str(folder), "kernels": len(found), "bytes": size, "limit": limit}
        print(json.dumps(facts))
    elif action is Action.CLEAR:
        print(f"removed {len(found)} kernels, {size / 2**20:.1f} MiB, from {folder}")
    else:
        print(f"folder   {folder}")
        print(f"kernels  {len(found)}")
        print(f"size     {size / 2**20:.1f} MiB of at most {limit >> 20} MiB")
