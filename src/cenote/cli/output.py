"""Results go to standard output; errors, notes and progress go to standard error."""

import codecs
import contextlib
import io
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence

from cenote.support.tables import format_table

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """A file's name may hold newlines, or codes that would drive the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


_IN_ASCII = str.maketrans({"×": "x", "·": "*", "±": "+/-", "µ": "u", "…": "...", "–": "-"})


def prepare_streams() -> None:
    """What a stream's encoding lacks, as on most of Windows's code pages, is spelled in ASCII."""
    codecs.register_error("cenote", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cenote")


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end  # a name may be any bytes


def report(message: str) -> None:
    """Tell the user of an error."""
    print(f"cenote: error: {message}", file=sys.stderr)


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    print(f"cenote: note: {message}", file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]], numeric: Collection[str] = ()) -> None:
    print(format_table(rows, numeric))


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one item as done. Only a terminal gets a bar."""
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    with Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # above the bar; but results in a pipe stay there
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)
