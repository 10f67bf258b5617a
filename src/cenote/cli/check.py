"""`cenote check`."""

from typing import Annotated

import typer

from cenote.cli import options
from cenote.cli.examples import example_inputs, load_for_planning
from cenote.cli.output import print_table
from cenote.cli.run import Inputs
from cenote.errors import ArgumentError


def check(
    name: options.ModelArgument,
    inputs: Inputs = None,
    tolerance: Annotated[
        float, typer.Option("--tolerance", help="The error allowed, over the largest value.")
    ] = 1e-3,
    weights: options.Weights = None,
    batch: options.Batch = None,
    shapes: options.Shapes = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    precision: options.Precision = "float32",
) -> None:
    """Run a model on a device and on the reference, and name the first layer where they part.

    Without INPUT files it runs on seeded noise. The exit status is 1 if they part.
    """
    from cenote.io.arrays import read_inputs
    from cenote.jobs.compare import compare

    if not 0 <= tolerance < float("inf"):
        raise ArgumentError(f"--tolerance {tolerance} is no bound; use a number such as 1e-3")
    if inputs and (batch or shapes):
        raise ArgumentError("the INPUT files have their own shapes; leave out --batch and --shape")
    model = load_for_planning(name, weights, device, threads, precision)
    arrays = read_inputs(inputs, model.inputs) if inputs else example_inputs(model, batch, shapes)
    differences, parting = compare(model, arrays, tolerance)
    rows = [[output, f"{share:.2e}"] for output, share in differences.items()]
    print_table([["output", "difference"], *rows], {"difference"})
    if max(differences.values()) <= tolerance:
        print(f"\n{device} agrees with the reference to {tolerance:g}")
        return
    if parting:
        node, share = parting
        print(f"\n{device} parts from the reference at {node.name!r}, {node.op}, by {share:.2e}")
    raise typer.Exit(1)
