"""`cenote export`."""

from typing import Annotated

import typer

from cenote.cli import options
from cenote.cli.examples import parse_shapes
from cenote.cli.output import visible


def export(
    name: options.ModelArgument,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="out/net gives out/net.h, out/net.o and net_run."
        ),
    ],
    weights: options.Weights = None,
    shapes: options.Shapes = None,
    free: Annotated[
        bool, typer.Option("--free", help="Take other sizes too, through two more functions.")
    ] = False,
    sizes: Annotated[
        list[str] | None,
        options.sizes("--sizes", "Free sizes that it must take, one a free axis. Repeatable."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="SYSTEM",
            help="linux, android, macos, ios, ios-simulator or windows; then -x86-64 or -arm64.",
            show_default="this one",
        ),
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(
            "--cpu",
            metavar="NAME[,NAME...]",
            help="Processors to plan for, such as avx2, avx512, neon or native.",
            show_default="AVX2 and up, or any Arm64",
        ),
    ] = None,
    threads: Annotated[
        str | None,
        options.sizes("--threads", "Numbers of threads to plan for.", show_default="1,2,4,8"),
    ] = None,
    precision: Annotated[
        str, typer.Option("--precision", help="float32; strict for plain sums; or bfloat16.")
    ] = "float32",
) -> None:
    """Write a model as a C header and an object file, which need no Python."""
    from cenote.loading import read_source
    from cenote.runtime import exporting

    counts = None if threads is None else options.numbers("--threads", threads)
    parsed = (options.numbers("--sizes", text) for text in sizes or ())
    wanted = [(each,) if isinstance(each, int) else each for each in parsed] or None
    source = read_source(name, weights or "pretrained")
    given = parse_shapes(shapes or [], [port.name for port in source.inputs])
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
