"""`cenote pool`."""

import contextlib
import re
from pathlib import Path
from typing import get_args

import click

from cenote.cli import options
from cenote.cli.output import progress
from cenote.errors import ArgumentError

# Halving any axis that a file can have comes to 1 before this.
MAX_LEVELS = 64


@click.command()
@click.argument(
    "source",
    type=options.PATH,
    metavar="IN",
    help="An .npy file, Zarr or OME-Zarr, a TIFF, FILE.nc:VARIABLE or an image.",
)
@click.argument("target", type=options.PATH, metavar="OUT", help="Its suffix gives the format.")
@options.sizes(
    "--kernel", help="The window's size: for all axes, or for each.", show_default="2 with --levels"
)
@click.option("--max", "maximum", is_flag=True, help="Take each window's largest.")
@click.option("--avg", "average", is_flag=True, help="Take its mean.")
@click.option("--min", "minimum", is_flag=True, help="Take its smallest.")
@click.option("--mode", is_flag=True, help="Take its most frequent label.")
@options.sizes("--stride", help="The distance between windows.", show_default="the kernel")
@options.sizes("--padding", default="0", help="Cells on both sides, or 'same'.")
@options.sizes(
    "--axes",
    help="Which axes to pool, by number or name.",
    show_default="all but time and channels",
)
@click.option("--ceil-mode", is_flag=True, help="Keep ragged edges.")
@click.option("--skip-nan", is_flag=True, help="Ignore NaN.")
@click.option(
    "--count-padding/--no-count-padding", default=True, help="Average the padding as zeros."
)
@click.option("--keep-dtype", is_flag=True, help="Round the means of integers to their dtype.")
@click.option(
    "--nodata", metavar="VALUE", help="A value that is not data, besides the file's own; or 'none'."
)
@click.option(
    "--min-count", type=click.IntRange(0), help="A window with fewer cells of data is missing."
)
@click.option(
    "--ties",
    metavar="RULE",
    help="Which label wins a tie: smallest, largest or first.",
    show_default="smallest, or first with --levels",
)
@options.sizes("--ignore", help="Labels that win only where there is no other.")
@click.option(
    "--levels", type=click.IntRange(1, MAX_LEVELS), help="Pool again and again: a pyramid."
)
@options.device
@options.threads
def pool(
    source: Path,
    target: Path,
    kernel: str | None,
    maximum: bool,
    average: bool,
    minimum: bool,
    mode: bool,
    stride: str | None,
    padding: str,
    axes: str | None,
    ceil_mode: bool,
    skip_nan: bool,
    count_padding: bool,
    keep_dtype: bool,
    nodata: str | None,
    min_count: int | None,
    ties: str | None,
    ignore: str | None,
    levels: int | None,
    device: str,
    threads: int | None,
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
