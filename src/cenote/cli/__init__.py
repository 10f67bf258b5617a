"""The command line: one module a command. Each imports what it needs only when it runs."""

from cenote.cli.stopping import run_stoppably
from cenote.support.collecting import seldom_collecting

__all__ = ["main"]


def main() -> None:
    """Run the `cenote` command."""
    with seldom_collecting():
        run_stoppably(_start)


def _start() -> None:
    from cenote.cli.app import start  # only now, so that Ctrl-C is quiet while it loads

    start()
