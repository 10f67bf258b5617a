"""What a model costs besides its latency: starting, planning, memory, and sharing the machine.

    python benchmarks/overheads.py                  # everything
    python benchmarks/overheads.py cold busy --models DIR
    python benchmarks/overheads.py sizes --open detector.onnx

Each figure comes from a fresh process. Memory is its peak resident size, on Linux.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np
from models import onnxruntime_runner
from networks import find_models
from timing import (
    PAUSE,
    Runner,
    check_agreement,
    describe_machine,
    format_table,
    milliseconds,
)

import cenote

PRELUDE = """
import statistics, sys, time
import numpy as np

def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024

x = np.zeros((1, 3, 224, 224), np.float32)
"""


def in_new_process(script: str, *arguments: object, **environment: str) -> list[float]:
    """The numbers on the last line that the script prints."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]
    printed = subprocess.check_output(command, text=True, env=os.environ | environment)
    return [float(word) for word in printed.splitlines()[-1].split()]


def start(options: argparse.Namespace) -> None:
    """`cenote classify` of one photo, with its weights and kernels in the cache."""
    script = """
        import atexit, cenote.cli
        atexit.register(lambda: print(peak()))
        sys.argv = ["cenote", "classify", "--sample"]
        cenote.cli.main()
    """
    runs = []
    for _ in range(6):
        began = time.perf_counter()
        (megabytes,) = in_new_process(script)
        runs.append(time.perf_counter() - began)
    print(f"{statistics.median(runs[1:]):.2f} s, {megabytes:.0f} MiB")


def cold(options: argparse.Namespace) -> None:
    """Seconds to compile a zoo model and run it once, with an empty kernel cache."""
    script = """
        import cenote
        module, x = cenote.zoo.create(sys.argv[1]), np.zeros((1, 224, 224, 3), np.float32)
        began = time.perf_counter()
        cenote.compile(module, x)(x)
        print(time.perf_counter() - began)
    """
    rows = []
    for name in cenote.zoo.names():
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, f"{in_new_process(script, name, CENOTE_CACHE_DIR=folder)[0]:.1f}"])
    print(format_table(["model", "s"], rows))


def sizes(options: argparse.Namespace) -> None:
    """Planning for each of 500 new image sizes, in a model that leaves them open."""
    script = """
        import itertools, cenote
        model = cenote.load(sys.argv[1], weights=None) if sys.argv[2:] else cenote.load(sys.argv[1])
        sizes = list(itertools.product(range(96, 832, 32), repeat=2))
        first, seconds, peaks = model.inputs[0].shape[1] == 3, [], []
        for index in np.random.default_rng(0).permutation(len(sizes))[:500]:
            x = np.zeros((1, 3, *sizes[index]) if first else (1, *sizes[index], 3), np.float32)
            began = time.perf_counter()
            model.plan_for(x)
            seconds.append(time.perf_counter() - began)
            model(x)
            peaks.append(peak())
        print(*np.percentile(seconds[10:], [50, 95]), peaks[249], peaks[-1])
    """
    model = [options.open] if options.open else ["mobilenet_v3_large", "zoo"]
    median, slow, halfway, end = in_new_process(script, *model)
    print(f"median {milliseconds(median)} ms, 95th percentile {milliseconds(slow)} ms")
    print(f"peak {halfway:.0f} MiB after 250 sizes, {end:.0f} after 500")


def memory(options: argparse.Namespace) -> None:
    """MiB to load ResNet-50 from ONNX and run it."""
    scripts = {
        "cenote": "import cenote; run = cenote.load(sys.argv[1])",
        "ONNX Runtime": "import onnxruntime; session = onnxruntime.InferenceSession(sys.argv[1]); "
        "run = lambda x: session.run(None, {session.get_inputs()[0].name: x})",
    }
    (path,) = find_models(["resnet50"], options.models)
    for name, script in scripts.items():
        peaks = [in_new_process(f"{script}; run(x); run(x); print(peak())", path) for _ in range(2)]
        print(f"{name}: {peaks[-1][0]:.0f}")


def mean_seconds(runners: dict[str, Runner], rounds: int = 10, turn: float = 0.4) -> list[float]:
    """A short call mostly fits between two preemptions, so a median would hide them."""
    calls = dict.fromkeys(runners, 0)
    seconds = dict.fromkeys(runners, 0.0)
    for name in list(runners) * rounds:
        time.sleep(PAUSE)
        began = time.perf_counter()
        while (taken := time.perf_counter() - began) < turn:
            runners[name]()
            calls[name] += 1
        seconds[name] += taken
    return [seconds[name] / calls[name] for name in runners]


def busy(options: argparse.Namespace) -> None:
    """Milliseconds a call while two other processes compete for the cores."""
    x, rows = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32), []
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            rival = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", "while True: pass"])
            )
            stack.callback(rival.kill)
        for path in find_models(["mobilenet_v3_small", "resnet18", "densenet121"], options.models):
            runners = {}
            for threads in (1, 2):
                runners[f"cenote {threads}"] = functools.partial(
                    cenote.load(path, "cpu", threads), x
                )
                run = onnxruntime_runner(path, {"input": x}, threads)
                runners[f"ONNX Runtime {threads}"] = lambda run=run: run()[0]
            check_agreement({name: run() for name, run in runners.items()}, "ONNX Runtime 1")
            rows.append([path.stem, *map(milliseconds, mean_seconds(runners))])
    print(format_table(["model, by threads", *runners], rows))


SECTIONS = {section.__name__: section for section in (start, cold, sizes, memory, busy)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--models", type=Path, metavar="DIR", help="a folder of NAME.onnx files")
    parser.add_argument("--open", type=Path, metavar="FILE", help="the model for `sizes`")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()!r}; use any of {', '.join(SECTIONS)}")
    print(describe_machine("onnxruntime"))
    for name in options.sections or SECTIONS:
        print(f"\n{name}: {SECTIONS[name].__doc__}")
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
