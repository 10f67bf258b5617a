"""`cenote run`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cenote.cli import options
from cenote.cli.output import print_table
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
        typer.Option("--output", "-o", metavar="OUT.npz", help="Where to write the outputs."),
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    precision: options.Precision = "float32",
) -> None:
    """Run a model on arrays from files, and list its outputs."""
    from cenote.io.arrays import read_inputs, write_outputs
    from cenote.loading import load
    from cenote.spec import Spec
    from cenote.support.files import require_writable

    inputs = inputs or []
    for path in (name, weights, *inputs, *(text.rpartition("=")[2] for text in inputs)):
        if output and path and output.exists() and os.path.exists(path) and output.samefile(path):
            raise ArgumentError(f"--output {output} would overwrite {path}; choose another file")
    if output:
        require_writable(output)
    model = load(name, device, threads, precision, weights=weights or "pretrained")
    names = [port.name for port in model.inputs]
    results = model.run(dict(zip(names, read_inputs(inputs, model.inputs), strict=True)))
    if output:
        write_outputs(output, results)
    rows = [["output", "type", "least", "greatest"]]
    for key, y in results.items():
        ends = [f"{float(end):.6g}" for end in (y.min(), y.max())] if y.size else ["", ""]
        rows.append([key, str(Spec.of(y)), *ends])
    print_table(rows, {"least", "greatest"})
