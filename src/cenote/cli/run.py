"""`cenote run`."""

import os
from pathlib import Path
from typing import Any

import click

from cenote.cli import options
from cenote.cli.output import print_table, progress
from cenote.errors import ArgumentError


@click.command()
@options.model
@options.inputs
@click.option(
    "--output",
    "-o",
    type=options.READABLE,
    metavar="OUT",
    help="Where to write; its suffix is the format.",
)
@options.weights
@options.device
@options.threads
@options.precision
@options.sizes("--tile", help="Run over an image of any size, in tiles this large.")
@options.sizes("--overlap", help="Blend tiles that share this many cells.")
def run(
    name: str,
    inputs: tuple[str, ...],
    output: Path | None,
    weights: Path | None,
    device: str,
    threads: int | None,
    precision: str,
    tile: str | None,
    overlap: str | None,
) -> None:
    """Run a model on arrays or over an image from files, and list its outputs."""
    from cenote.io.arrays import named_file, read_inputs, target_for, write_outputs
    from cenote.io.volumes import is_image_file
    from cenote.loading import load
    from cenote.spec import Spec
    from cenote.support.files import require_writable

    for path in (name, weights, *inputs, *(text.rpartition("=")[2] for text in inputs)):
        if output and path and output.exists() and os.path.exists(path) and output.samefile(path):
            raise ArgumentError(f"--output {output} would overwrite {path}; choose another file")
    files = [named_file(text) for text in inputs]
    if tile or overlap or any(is_image_file(Path(path)) for _, path in files):
        from cenote.backends.devices import check_placement
        from cenote.io.targets import Target
        from cenote.jobs.run import TiledRun
        from cenote.settings import get_threads

        if len(inputs) != 1 or output is None or output.suffix.lower() == ".npz":
            raise ArgumentError(
                "a run over an image takes one INPUT, and -o with a .zarr, .ome.zarr, .tif or .npy"
            )
        check_placement(device, threads)
        options_given = {"--tile": tile, "--overlap": overlap}.items()
        sizes = [options.numbers(option, text) if text else None for option, text in options_given]
        target = Target.at(output)
        model = load(name, device, None, precision, weights=weights or "pretrained")
        ((key, source),), names = files, [port.name for port in model.inputs]
        if key and key not in names:
            raise ArgumentError(f"cannot find {inputs[0]}, and the model's inputs are {names}")
        job = TiledRun(model, Path(source), target, *sizes)
        with progress(job.tiles) as advance:
            found = job.run(threads or get_threads(), advance)
        _print_outputs(dict(zip(model.output_names, found, strict=True)))
        return
    if output and not target_for(output):
        require_writable(output)
    model = load(name, device, threads, precision, weights=weights or "pretrained")
    names = [port.name for port in model.inputs]
    results = model.run(dict(zip(names, read_inputs(inputs, model.inputs), strict=True)))
    if output:
        write_outputs(output, results)
    _print_outputs({key: (Spec.of(y), y) for key, y in results.items()})


def _print_outputs(outputs: dict[str, tuple[Any, Any]]) -> None:
    rows = [["output", "type", "least", "greatest"]]
    for key, (spec, y) in outputs.items():
        ends = [f"{float(end):.6g}" for end in (y.min(), y.max())] if y.size else ["", ""]
        rows.append([key, str(spec), *ends])
    print_table(rows, {"least", "greatest"})
