"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cenote.errors import ArgumentError

READABLE = click.Path(path_type=Path)
PATH = click.Path(path_type=Path, readable=False)  # the command itself says what is wrong with it

model = click.argument(
    "name", metavar="MODEL", help="An ONNX file, or a zoo name such as resnet18."
)
inputs = click.argument(
    "inputs",
    nargs=-1,
    metavar="[INPUT]...",
    help="Arrays: FILE.npy in the model's order, NAME=FILE.npy, or FILE.npz by name.",
)
device = click.option("--device", default="cpu", help="Where to run: see `cenote devices`.")
threads = click.option(
    "--threads", type=int, help="How many CPU threads to use.", show_default="all that it may"
)
precision = click.option(
    "--precision",
    default="float32",
    help="float32; strict for plain sums; bfloat16 on a CPU, float16 on a GPU.",
)
weights = click.option(
    "--weights", type=READABLE, metavar="FILE", help="A safetensors file for a zoo model."
)
batch = click.option(
    "--batch", type=click.IntRange(1), help="The size of each input's first axis.", show_default="1"
)
shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]SIZES",
    help="An input's shape, such as 1,3,640,640, where the model leaves it open. "
    "Repeatable. bench takes ranges, as in 1,3,48,160-704:32.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def sizes(name: str, **more: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An option whose text `numbers` reads."""
    return click.option(name, metavar="N[,N...]", **more)


def numbers(option: str, text: str) -> int | tuple[int, ...]:
    try:
        first, *rest = map(int, text.lower().replace("×", "x").replace("x", ",").split(","))
    except ValueError:
        raise ArgumentError(
            f"{option} {text!r} is not whole numbers; write one, or several as in 1,2,2"
        ) from None
    return (first, *rest) if rest else first
