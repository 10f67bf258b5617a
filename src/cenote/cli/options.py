"""Arguments and options that several commands share. Give each its default where it is used."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cenote.errors import ArgumentError

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX file, or a zoo name such as resnet18.")
]
Device = Annotated[str, typer.Option("--device", help="Where to run: see `cenote devices`.")]
Threads = Annotated[
    int | None,
    typer.Option("--threads", help="How many CPU threads to use.", show_default="all that it may"),
]
Precision = Annotated[
    str,
    typer.Option(
        "--precision", help="float32; strict for plain sums; bfloat16 on a CPU, float16 on a GPU."
    ),
]
Weights = Annotated[
    Path | None,
    typer.Option("--weights", metavar="FILE", help="A safetensors file for a zoo model."),
]
Batch = Annotated[
    int | None,
    typer.Option("--batch", min=1, help="The size of each input's first axis.", show_default="1"),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="[NAME=]SIZES",
        help="An input's shape, such as 1,3,640,640, where the model leaves it open. "
        "Repeatable. bench takes ranges, as in 1,3,48,160-704:32.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def sizes(name: str, text: str, **more: Any) -> Any:
    """An option whose text `numbers` reads."""
    return typer.Option(name, metavar="N[,N...]", help=text, **more)


def numbers(option: str, text: str) -> int | tuple[int, ...]:
    try:
        first, *rest = map(int, text.lower().replace("×", "x").replace("x", ",").split(","))
    except ValueError:
        raise ArgumentError(
            f"{option} {text!r} is not whole numbers; write one, or several as in 1,2,2"
        ) from None
    return (first, *rest) if rest else first
