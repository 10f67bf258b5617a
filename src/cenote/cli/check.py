"""`cenote check`."""

from pathlib import Path

import click

from cenote.cli import options
from cenote.cli.examples import example_inputs, load_for_planning
from cenote.cli.output import print_table
from cenote.errors import ArgumentError


@click.command()
@options.model
@options.inputs
@click.option("--tolerance", default=0.001, help="The error allowed, over the largest value.")
@options.weights
@options.batch
@options.shapes
@options.device
@options.threads
@options.precision
def check(
    name: str,
    inputs: tuple[str, ...],
    tolerance: float,
    weights: Path | None,
    batch: int | None,
    shapes: tuple[str, ...],
    device: str,
    threads: int | None,
    precision: str,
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
    raise SystemExit(1)
