"""The commands as one program, and how its errors are shown."""

import errno
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import cenote
from cenote.cli.bench import bench
from cenote.cli.cache import cache
from cenote.cli.check import check
from cenote.cli.classify import classify
from cenote.cli.devices import devices
from cenote.cli.explain import explain
from cenote.cli.export import export
from cenote.cli.inspect import inspect
from cenote.cli.output import note, prepare_streams, report
from cenote.cli.pool import pool
from cenote.cli.quantize import quantize
from cenote.cli.run import run
from cenote.cli.selftest import selftest
from cenote.cli.train import train
from cenote.errors import CenoteError

app = typer.Typer(
    name="cenote",
    help="A small, fast engine for convolutional networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"cenote {cenote.__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
        except CenoteError as error:
            report(str(error))
            raise typer.Exit(1) from error
        except MemoryError as error:
            report("out of memory; use a smaller batch or a smaller input")
            raise typer.Exit(1) from error

    return guarded


for _command in (
    classify,
    train,
    pool,
    quantize,
    export,
    run,
    check,
    inspect,
    bench,
    explain,
    devices,
    selftest,
    cache,
):
    app.command(_command.__name__)(_with_plain_errors(_command))


def start() -> None:
    """Run the command that the process was given."""
    prepare_streams()
    warnings.showwarning = lambda message, *place, **more: note(str(message))
    try:
        try:
            app(prog_name="cenote")
        finally:
            if sys.stdout:
                sys.stdout.flush()  # a full disk must show in the exit status
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # as with `| head`, which is no fault
            report(_describe(error))
        if sys.stdout:  # or Python would flush again at exit, and complain again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _describe(error: OSError) -> str:
    if error.filename is None and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
        return f"cannot write the output: {error.strerror}; make room, or send it elsewhere"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)
