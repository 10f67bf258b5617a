"""`cenote run`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from cenote.cli import options
from cenote.cli.output import print_table, progress
from cenote.errors import ArgumentError

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Arrays: FILE.npy in the model's order, NAME=FILE.npy, or FILE.npz by name.",
    ),
]


def run(
    name: options.ModelArgument,
    inputs: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT", help="Where to write; its suffix is the format."
        ),
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    precision: options.Precision = "float32",
    tile: Annotated[
        str | None, options.sizes("--tile", "Run over an image of any size, in tiles this large.")
    ] = None,
    overlap: Annotated[
        str | None, options.sizes("--overlap", "Blend tiles that share this many cells.")
    ] = None,
) -> None:
    """Run a model on arrays or over an image from files, and list its outputs."""
    from cenote.io.arrays import read_inputs, target_for, write_outputs
    from cenote.io.volumes import is_image_file
    from cenote.loading import load
    from cenote.spec import Spec
    from cenote.support.files import require_writable

    inputs = inputs or []
    for path in (name, weights, *inputs, *(text.rpartition("=")[2] for text in inputs)):
        if output and path and output.exists() and os.path.exists(path) and output.samefile(path):
            raise ArgumentError(f"--output {output} would overwrite {path}; choose another file")
    if tile or overlap or any(is_image_file(Path(text)) for text in inputs):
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
        job = TiledRun(model, Path(inputs[0]), target, *sizes)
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
