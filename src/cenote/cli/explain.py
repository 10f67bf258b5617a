"""`cenote explain`."""

import click

import cenote
from cenote.cli.output import note


@click.command()
@click.argument(
    "call",
    metavar="CALL",
    help='As you would paste it: "torch.nn.MaxPool2d(3, 2, ceil_mode=True)".',
)
@click.option(
    "--input",
    "size",
    required=True,
    metavar="SIZE",
    help="The spatial size, such as 112x112, or the whole shape.",
)
@click.option("--to", metavar="FRAMEWORK", help="Print only code for this framework.")
@click.option("--kernel", metavar="SIZE", help="A convolution's kernel, if only its weight has it.")
def explain(call: str, size: str, to: str | None, kernel: str | None) -> None:
    """Show a pooling or convolution call's windows, and its equal in other frameworks."""
    explanation = cenote.explain(call, size, kernel=kernel)
    if to is None:
        print(explanation)
        return
    print(explanation.to(to), end="")
    for warning in explanation.warnings:
        note(warning)
