"""The commands as one program, and how its errors are shown."""

import errno
import importlib
import os
import sys
import warnings
from typing import Any

import click

import cenote
from cenote.cli.output import note, prepare_streams, report
from cenote.errors import CenoteError

# Each is the function of that name in the module of that name.
COMMANDS = (
    *("classify", "train", "pool", "quantize", "export", "run", "check", "inspect", "bench"),
    *("explain", "devices", "selftest", "cache"),
)


class _Commands(click.Group):
    """It imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        for each in [name] if name in COMMANDS else COMMANDS:  # all, for click to suggest one
            self.add_command(getattr(importlib.import_module(f"cenote.cli.{each}"), each))
        return super().get_command(ctx, name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CenoteError as error:
            report(str(error))
        except MemoryError:
            report("out of memory; use a smaller batch or a smaller input")
        except KeyboardInterrupt:
            ctx.exit(130)  # without click's "Aborted!"
        raise click.exceptions.Exit(1)


def _print_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        print(f"cenote {cenote.__version__}")
        ctx.exit()


@click.group(
    "cenote",
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version.",
)
def app() -> None:
    """A small, fast engine for convolutional networks."""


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
