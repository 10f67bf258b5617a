"""`cenote selftest`."""

import click

from cenote.cli import options
from cenote.cli.output import print_table, progress
from cenote.errors import ArgumentError


@click.command()
@click.argument("names", nargs=-1, metavar="[OP ...]", help="Only these ops, such as MaxPool.")
@click.option("--dtype", help="Only this dtype, such as float32.")
@options.device
def selftest(names: tuple[str, ...], dtype: str | None, device: str) -> None:
    """Check every kernel of a device against the reference, on awkward shapes.

    The exit status is 1 if any is wrong.
    """
    from cenote.backends import get_backend
    from cenote.selftest import check_op, coverage

    get_backend(device).describe()  # a device that cannot start is one error, not one a case
    if device == "reference":
        raise ArgumentError("--device reference is what the others are checked by; use cpu or gpu")
    available = coverage(device)
    kinds = {kind.__name__: kind for kind in available}
    if unknown := [name for name in names if name not in kinds]:
        raise ArgumentError(f"{device} has no op {unknown[0]!r}; use some of {', '.join(kinds)}")
    chosen = {
        name: dtypes
        for name in names or kinds
        if (dtypes := [each for each in available[kinds[name]] if dtype in (None, each)])
    }
    if not chosen:
        raise ArgumentError(f"--dtype {dtype}: {device} has no such kernel; leave it out for all")

    rows, failures = [["op", "dtypes", "cases", "largest error", "allowed", "verdict"]], []
    with progress(len(chosen)) as advance:
        for name, dtypes in chosen.items():
            worst, *others = check_op(kinds[name], dtypes, device)
            figures = (len(dtypes), 1 + len(others), f"{worst.error:.2g}", f"{worst.allowed:.2g}")
            rows.append([name, *map(str, figures), "ok" if worst.passed else "FAILED"])
            failures += [] if worst.passed else [f"  {worst.subject}"]
            advance()
    print_table(rows, rows[0][1:-1])
    if failures:
        print(f"\n{len(failures)} of {len(chosen)} ops fail on {device}. The worst case of each:")
        print("\n".join(failures))
        raise SystemExit(1)
    print(f"\n{device} agrees with the reference")
