"""`cenote devices`."""

import json

import click

from cenote.cli import options
from cenote.errors import CenoteError


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List the devices that models can run on."""
    facts = {name: _describe(name) for name in ("cpu", *_gpus(), "reference")}
    if as_json:
        print(json.dumps(facts))
        return
    width = max(len(key) for device in facts.values() for key in device)
    for name, device in facts.items():
        print(name)
        for key, value in device.items():
            print(f"  {key:{width}}  {value}")


def _gpus() -> list[str]:
    """A name for each adapter. With none, "gpu" is still listed, with the reason."""
    from cenote.backends.gpu.adapters import adapters, name_of

    try:
        return [name_of(index) for index in range(max(len(adapters()), 1))]
    except CenoteError:
        return ["gpu"]


def _describe(device: str) -> dict[str, str]:
    from cenote.backends import get_backend

    try:
        return get_backend(device).describe()
    except CenoteError as error:
        return {"unavailable": str(error)}
