"""`cenote export`."""

from pathlib import Path

import click

from cenote.cli import options
from cenote.cli.examples import parse_shapes
from cenote.cli.output import visible


@click.command()
@options.model
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="PATH",
    help="out/net gives out/net.h, out/net.o and net_run.",
)
@options.weights
@options.shapes
@click.option("--free", is_flag=True, help="Take other sizes too, through two more functions.")
@options.sizes(
    "--sizes", multiple=True, help="Free sizes that it must take, one a free axis. Repeatable."
)
@click.option(
    "--target",
    metavar="SYSTEM",
    help="linux, android, macos, ios, ios-simulator or windows; then -x86-64 or -arm64.",
    show_default="this one",
)
@click.option(
    "--cpu",
    metavar="NAME[,NAME...]",
    help="Processors to plan for, such as avx2, avx512, neon or native.",
    show_default="AVX2 and up, or any Arm64",
)
@options.sizes("--threads", help="Numbers of threads to plan for.", show_default="1,2,4,8")
@click.option("--precision", default="float32", help="float32; strict for plain sums; or bfloat16.")
def export(
    name: str,
    output: str,
    weights: Path | None,
    shapes: tuple[str, ...],
    free: bool,
    sizes: tuple[str, ...],
    target: str | None,
    cpu: str | None,
    threads: str | None,
    precision: str,
) -> None:
    """Write a model as a C header and an object file, which need no Python."""
    from cenote.loading import read_source
    from cenote.runtime import exporting

    counts = None if threads is None else options.numbers("--threads", threads)
    parsed = (options.numbers("--sizes", text) for text in sizes)
    wanted = [(each,) if isinstance(each, int) else each for each in parsed] or None
    source = read_source(name, weights or "pretrained")
    given = parse_shapes(shapes, [port.name for port in source.inputs])
    cpus = None if cpu is None else cpu.split(",")
    done = exporting.export(source, output, precision, given, free, wanted, target, cpus, counts)
    interface, code_bytes = done.interface, done.nbytes - done.weight_bytes
    lines = [
        f"{done.header}: {interface.prefix}_run takes "
        + ", ".join(str(spec) for _, spec in interface.inputs),
        f"{done.file}: {done.weight_bytes / 1e6:.1f} MB of weights and {code_bytes / 1e3:.0f} KB "
        f"of code, for {interface.notes['target']} ({interface.notes['cpu']})",
    ]
    if done.score:
        lines.append(
            "It takes {} of {} sizes tried, which include any that the network refuses".format(
                *done.score
            )
        )
    print(*map(visible, lines), sep="\n")
