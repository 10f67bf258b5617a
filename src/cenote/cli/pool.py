"""`cenote pool`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cenote.cli import options
from cenote.cli.output import progress
from cenote.errors import ArgumentError

# Halving any axis that a file can have comes to 1 before this.
MAX_LEVELS = 64


def _sizes(name: str, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar="N[,N...]", help=text, **more)


def pool(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="IN", help="An .npy file, a Zarr array or an image.", readable=False
        ),
    ],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="Its suffix gives the format.", readable=False)
    ],
    kernel: Annotated[str, _sizes("--kernel", "The window's size: for all axes, or for each.")],
    maximum: Annotated[bool, typer.Option("--max", help="Take each window's largest.")] = False,
    average: Annotated[bool, typer.Option("--avg", help="Take its mean.")] = False,
    minimum: Annotated[bool, typer.Option("--min", help="Take its smallest.")] = False,
    mode: Annotated[bool, typer.Option("--mode", help="Take its most frequent label.")] = False,
    stride: Annotated[
        str | None, _sizes("--stride", "The distance between windows.", show_default="the kernel")
    ] = None,
    padding: Annotated[str, _sizes("--padding", "Cells on both sides, or 'same'.")] = "0",
    axes: Annotated[
        str | None,
        _sizes("--axes", "Which axes to pool.", show_default="all, or an image's first two"),
    ] = None,
    ceil_mode: Annotated[bool, typer.Option("--ceil-mode", help="Keep ragged edges.")] = False,
    skip_nan: Annotated[bool, typer.Option("--skip-nan", help="Ignore NaN.")] = False,
    count_padding: Annotated[
        bool,
        typer.Option("--count-padding/--no-count-padding", help="Average the padding as zeros."),
    ] = True,
    keep_dtype: Annotated[
        bool, typer.Option("--keep-dtype", help="Round the means of integers to their dtype.")
    ] = False,
    levels: Annotated[
        int | None,
        typer.Option("--levels", min=1, max=MAX_LEVELS, help="Pool again and again: a pyramid."),
    ] = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Pool an array or an image of any size."""
    from cenote.backends.registry import check_placement
    from cenote.jobs.pool import FilePooling, Pooling
    from cenote.settings import get_threads

    flags = {"max": maximum, "avg": average, "min": minimum, "mode": mode}
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) != 1:
        raise ArgumentError("give exactly one of --max, --avg, --min and --mode")
    check_placement(device, threads)
    pooling = Pooling(
        chosen[0],
        _numbers("--kernel", kernel),
        None if stride is None else _numbers("--stride", stride),
        padding.lower() if padding[:1].isalpha() else _numbers("--padding", padding),
        ceil_mode,
        None if axes is None else _numbers("--axes", axes),
        skip_nan,
        count_padding,
    )
    job = FilePooling(source, target, pooling, levels, keep_dtype)
    with progress(job.tiles) as advance:
        job.run(device, threads or get_threads(), advance)


def _numbers(option: str, text: str) -> int | tuple[int, ...]:
    try:
        first, *rest = map(int, text.lower().replace("×", "x").replace("x", ",").split(","))
    except ValueError:
        raise ArgumentError(
            f"{option} {text!r} is not whole numbers; write one, or several as in 1,2,2"
        ) from None
    return (first, *rest) if rest else first
