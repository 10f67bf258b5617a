import concurrent.futures
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.backends.cpu.kernel import Call, Kernel
from cenote.backends.cpu.link import task_count
from cenote.native import layouts, threads
from tests.kernels import graph_of

X = np.arange(1 << 19, dtype=np.float32).reshape(512, -1) % 7


def chain(x):
    """Many short steps, each of which needs all of the one before."""
    for _ in range(10):
        x = (x + 1).transpose((1, 0))
    return x


def compiled(thread_count):
    return get_backend("cpu").compile(graph_of(chain, [X]), thread_count, {})


def run_script(text):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", f"from tests.native.test_threads import *\n{text}"]
    return subprocess.run(
        command, cwd=root, timeout=120, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("thread_count", [2, 5, 64])
def test_any_number_of_threads_gives_the_same_result(thread_count):
    executable = compiled(thread_count)
    for _ in range(20):
        np.testing.assert_array_equal(executable.run([X])[0], X + 10)


def test_callers_share_the_pool_with_different_thread_counts():
    executables = [compiled(count) for count in (2, 3, 7, 1)]

    def work(number):
        return all(
            np.array_equal(executables[(number + i) % 4].run([X + number])[0], X + number + 10)
            for i in range(15)
        )

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_idle_workers_sleep_and_wake_again():
    executable, words = compiled(3), threads.pool._words
    flags = [layouts.SEATS + n * layouts.SEAT_WORDS + layouts.SEAT_ASLEEP for n in (1, 2)]
    for _ in range(3):
        np.testing.assert_array_equal(executable.run([X])[0], X + 10)
        for _ in range(3000):
            if all(words[flag] for flag in flags):
                break
            time.sleep(0.01)
        assert all(words[flag] for flag in flags)


def test_a_run_releases_the_gil():
    """With switching turned off, another thread can only start while we are in native code."""
    executable, go, ran = compiled(1), threading.Event(), []
    out = [np.empty_like(X)]
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e3)
    try:
        executable.run([X], out)
        go.set()
        for _ in range(2000):
            if not ran:
                executable.run([X], out)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.needs("threads_after_fork")
def test_a_child_forked_in_mid_run_gets_a_pool_of_its_own():
    script = """
executable = compiled(3)
def busy():
    while True:
        executable.run([X])
threading.Thread(target=busy, daemon=True).start()
for _ in range(10):
    executable.run([X])
    if (child := os.fork()) == 0:
        right = np.array_equal(executable.run([X])[0], X + 10) and threads.pool.size == 3
        os._exit(0 if right and np.array_equal(compiled(2).run([X])[0], X + 10) else 1)
    print(os.waitpid(child, 0)[1], end="")
"""
    assert run_script(script) == "0" * 10


def test_small_work_stays_on_one_thread_and_large_work_reaches_all():
    def tasks(units, cycles, thread_count):
        return task_count(Call(Kernel(), units, cycles, 0, {}), thread_count)

    assert tasks(1000, 5000, 64) == 1
    assert tasks(3, 1e9, 64) == 3
    assert tasks(10**6, 1e9, 1) == 1
    assert tasks(10**6, 1e9, 64) >= 128
