"""`cenote pool`."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, get_args

import typer

from cenote.cli import options
from cenote.cli.output import progress
from cenote.errors import ArgumentError

# Halving any axis that a file can have comes to 1 before this.
MAX_LEVELS = 64


def pool(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="IN",
            help="An .npy file, Zarr or OME-Zarr, a TIFF, FILE.nc:VARIABLE or an image.",
            readable=False,
        ),
    ],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help="Its suffix gives the format.", readable=False)
    ],
    kernel: Annotated[
        str | None,
        options.sizes(
            "--kernel",
            "The window's size: for all axes, or for each.",
            show_default="2 with --levels",
        ),
    ] = None,
    maximum: Annotated[bool, typer.Option("--max", help="Take each window's largest.")] = False,
    average: Annotated[bool, typer.Option("--avg", help="Take its mean.")] = False,
    minimum: Annotated[bool, typer.Option("--min", help="Take its smallest.")] = False,
    mode: Annotated[bool, typer.Option("--mode", help="Take its most frequent label.")] = False,
    stride: Annotated[
        str | None,
        options.sizes("--stride", "The distance between windows.", show_default="the kernel"),
    ] = None,
    padding: Annotated[str, options.sizes("--padding", "Cells on both sides, or 'same'.")] = "0",
    axes: Annotated[
        str | None,
        options.sizes(
            "--axes",
            "Which axes to pool, by number or name.",
            show_default="all but time and channels",
        ),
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
    nodata: Annotated[
        str | None,
        typer.Option(
            "--nodata",
            metavar="VALUE",
            help="A value that is not data, besides the file's own; or 'none'.",
        ),
    ] = None,
    min_count: Annotated[
        int | None,
        typer.Option("--min-count", min=0, help="A window with fewer cells of data is missing."),
    ] = None,
    ties: Annotated[
        str | None,
        typer.Option(
            "--ties",
            metavar="RULE",
            help="Which label wins a tie: smallest, largest or first.",
            show_default="smallest, or first with --levels",
        ),
    ] = None,
    ignore: Annotated[
        str | None, options.sizes("--ignore", "Labels that win only where there is no other.")
    ] = None,
    levels: Annotated[
        int | None,
        typer.Option("--levels", min=1, max=MAX_LEVELS, help="Pool again and again: a pyramid."),
    ] = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Pool an array or an image of any size."""
    from cenote.backends.devices import check_placement
    from cenote.jobs.pool import FilePooling, Pooling
    from cenote.ops.pooling.mode import Ties
    from cenote.settings import get_threads

    flags = {"max": maximum, "avg": average, "min": minimum, "mode": mode}
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1 or not (chosen or levels):
        raise ArgumentError("give exactly one of --max, --avg, --min and --mode")
    if kernel is None and not levels:
        raise ArgumentError("give the window's size, as in --kernel 2")
    if (ties or ignore) and not mode:
        raise ArgumentError("--ties and --ignore are for labels; give --mode too")
    if ties and ties.lower() not in get_args(Ties):
        raise ArgumentError(f"--ties {ties!r} is no rule; use one of {', '.join(get_args(Ties))}")
    check_placement(device, threads)
    ignored = options.numbers("--ignore", ignore) if ignore else ()
    pooling = Pooling(
        next(iter(chosen), None),
        2 if kernel is None else options.numbers("--kernel", kernel),
        None if stride is None else options.numbers("--stride", stride),
        padding.lower() if padding[:1].isalpha() else options.numbers("--padding", padding),
        ceil_mode,
        None if axes is None else _axes(axes),
        skip_nan,
        count_padding,
        keep_dtype,
        None if nodata is None else _mark(nodata),
        min_count,
        (ties or ("first" if levels else "smallest")).lower(),
        ignored if isinstance(ignored, tuple) else (ignored,),
    )
    job = FilePooling(source, target, pooling, levels)
    with progress(job.tiles) as advance:
        job.run(device, threads or get_threads(), advance)


def _axes(text: str) -> tuple[int | str, ...]:
    if re.fullmatch(r"\d+([x×]\d+)+", text, re.IGNORECASE):
        text = re.sub(r"\D", ",", text)
    words = map(str.strip, text.split(","))
    return tuple(int(word) if re.fullmatch(r"[-+]?\d{1,9}", word) else word for word in words)


def _mark(text: str) -> float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    if text.lower() != "none":
        raise ArgumentError(f"--nodata {text!r} is not a number; write one such as -9999, or none")
    return "none"
