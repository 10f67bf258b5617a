"""Ctrl-C ends a command within a second, whatever it is doing, and leaves no draft behind.

Python sees a signal only between bytecodes, and at exit it waits for threads. So a command first
gets the chance to unwind, and then a watching thread ends the process for it.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from cenote.support.files import remove_drafts

GRACE_SECONDS = 0.5
FLUSH_SECONDS = 0.1

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def run_stoppably(command: Callable[[], None]) -> None:
    """Run `command` as the whole of this process. A signal's exit status is 128 plus its number."""
    if threading.current_thread() is not threading.main_thread():
        return command()
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second press must not cut the tidying short
            sys.unraisablehook = lambda _: None  # this may land in a finalizer
            raise KeyboardInterrupt

    # The interpreter's C handler writes the signal's number here at once. Windows needs a socket.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, interrupt)
        return command()
    finally:
        if received:  # libraries turn the interrupt into all kinds of errors
            _end(received[0])


def _watch(reader: socket.socket) -> None:
    while (number := reader.recv(1)[0]) not in _SIGNALS:
        pass
    time.sleep(GRACE_SECONDS)
    _end(number)


def _end(number: int) -> NoReturn:
    try:
        flusher = threading.Thread(target=_flush, daemon=True)  # a full pipe would block us
        flusher.start()
        flusher.join(FLUSH_SECONDS)
    finally:
        remove_drafts()
        os._exit(128 + number)


def _flush() -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # a stream may be gone
        sys.stdout.flush()
        if sys.stderr.isatty():
            os.write(sys.stderr.fileno(), b"\x1b[?25h\n")  # a progress bar hides the cursor
