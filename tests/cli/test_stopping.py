"""Each command here would run for hours, so that it ends at all shows that it was stopped."""

import os
import signal
import subprocess
import sys

import pytest

from tests.systems import posix_only

pytestmark = posix_only

SCRIPT = """
import hashlib, signal, sys, threading, time
from cenote.cli import stopping
from cenote.support.files import replacing

stopping.FLUSH_SECONDS = 30  # on a busy machine, the flush may start late

def ready():
    print("a result")
    print("ready", file=sys.stderr, flush=True)

def in_python():
    try:
        ready()
        while True:
            pass
    except KeyboardInterrupt as error:
        raise RuntimeError("as some libraries do") from error

def in_native_code():
    threading.Timer(0.01, ready).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 2**16)

def waiting_for_a_thread():
    (thread := threading.Thread(target=time.sleep, args=(1e5,))).start()
    try:
        ready()
        time.sleep(1e5)
    finally:
        thread.join()

def command():
    with replacing("result") as draft:
        draft.write_text("half")
        globals()[sys.argv[1]]()

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
stopping.run_stoppably(command)
"""


@pytest.mark.parametrize(
    ("busy", "name"),
    [
        ("in_python", "SIGINT"),
        ("in_python", "SIGTERM"),
        ("in_native_code", "SIGINT"),
        ("waiting_for_a_thread", "SIGINT"),
    ],
)
def test_a_signal_ends_a_command_quietly_and_loses_nothing(tmp_path, busy, name):
    (tmp_path / "result").write_text("old")
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, busy],
        cwd=tmp_path,
        env={**os.environ, "PYTHONUNBUFFERED": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stderr.readline() == "ready\n"
            process.send_signal(signal.Signals[name])
            assert process.communicate(timeout=60) == ("a result\n", "")
        finally:
            process.kill()
    assert process.returncode == 128 + signal.Signals[name]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
