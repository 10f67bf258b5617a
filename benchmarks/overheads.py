"""What a model costs besides its latency: starting, memory, and sharing the machine.

    python benchmarks/overheads.py                  # everything
    python benchmarks/overheads.py start busy --models DIR

Each figure comes from a fresh process. Memory is its peak resident size, on Linux.
"""

import argparse
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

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
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]))
"""
SESSION = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
session = onnxruntime.InferenceSession(sys.argv[1], options)
run = lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]
"""
LOADS = {
    "cenote": "import cenote; run = cenote.load(sys.argv[1], threads=2)",
    "ONNX Runtime": SESSION,
}
ANSWER = """
import numpy as np
side = int(sys.argv[2])
y = run(np.linspace(-1, 1, 3 * side * side, dtype=np.float32).reshape(1, 3, side, side))
print(*y.ravel()[:: y.size // 100])
"""
CLASSIFY = {
    "cenote": """
import cenote.cli
sys.argv[1:] = "classify", sys.argv[2], "--model", sys.argv[1], "--threads", "2", "--top", "1"
cenote.cli.main()
""",
    "ONNX Runtime": SESSION
    + """
import numpy as np
from PIL import Image
photo = Image.open(sys.argv[2]).convert("RGB")
width, height = (int(side * 256 / min(photo.size)) for side in photo.size)
left, top = round((width - 224) / 2), round((height - 224) / 2)
photo = photo.resize((width, height), Image.BILINEAR).crop((left, top, left + 224, top + 224))
x = (np.asarray(photo) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
print(run(x.transpose(2, 0, 1)[None].astype(np.float32)).argmax())
""",
}


class Process(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def in_new_process(script: str, *arguments: object, **environment: str) -> Process:
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(command, text=True, env=os.environ | environment, capture_output=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    *lines, kilobytes = done.stdout.splitlines()
    return Process(seconds, int(kilobytes) / 1024, "\n".join(lines))


def in_turns(runners: dict[str, Callable[[], Process]], rounds: int) -> list[Process]:
    """Each one's run of median length, after one that fills the caches."""
    turns = [[run() for run in runners.values()] for _ in range(1 + rounds)][1:]
    return [sorted(runs)[rounds // 2] for runs in zip(*turns, strict=True)]


def start(options: argparse.Namespace) -> None:
    """Seconds and MiB for a process to load an ONNX file and give one answer, on two threads."""

    def with_empty_cache(*arguments: object) -> Process:
        with tempfile.TemporaryDirectory() as folder:
            return in_new_process(LOADS["cenote"] + ANSWER, *arguments, CENOTE_CACHE_DIR=folder)

    rows = []
    for path in find_models(["mobilenet_v3_large", "resnet50", "yolov8n"], options.models):
        side = 320 if path.stem == "yolov8n" else 224
        runners = {
            name: functools.partial(in_new_process, load + ANSWER, path, side)
            for name, load in LOADS.items()
        }
        runners["empty cache"] = functools.partial(with_empty_cache, path, side)
        warm, peer, cold = runs = in_turns(runners, 5)
        answers = (np.array(run.printed.split(), float) for run in runs)
        check_agreement(dict(zip(runners, answers, strict=True)), "ONNX Runtime")
        times = [f"{run.seconds:.3f} ({run.seconds / peer.seconds:.2f}×)" for run in (warm, cold)]
        memory = [f"{run.megabytes:.0f}" for run in (warm, peer)]
        rows.append([path.stem, f"{peer.seconds:.3f}", *times, *memory])
    header = ["model", "ONNX Runtime", "cenote, warm", "empty cache", "MiB, warm", "ONNX Runtime's"]
    print(format_table(header, rows))


def classify(options: argparse.Namespace) -> None:
    """Seconds for `cenote classify` of one photo, warm, and for ONNX Runtime with Pillow."""
    rows = []
    for path in find_models(["mobilenet_v3_large", "resnet18", "resnet50"], options.models):
        runners = {
            name: functools.partial(in_new_process, script, path, cenote.zoo.SAMPLE_PHOTO)
            for name, script in CLASSIFY.items()
        }
        ours, peer = in_turns(runners, 9)
        if cenote.zoo.imagenet_labels()[int(peer.printed)] not in ours.printed:
            sys.exit(f"{path.stem}: cenote says {ours.printed}, ONNX Runtime class {peer.printed}")
        ratio = f"{ours.seconds / peer.seconds:.2f}×"
        rows.append([path.stem, f"{ours.seconds:.3f}", f"{peer.seconds:.3f}", ratio])
    print(format_table(["model", *CLASSIFY, "time over its"], rows))


def growth(options: argparse.Namespace) -> None:
    """Peak MiB of MobileNetV3-small when it meets 1,000 sizes, and when it meets 5,000."""
    script = """
import cenote, numpy as np
model = cenote.load("mobilenet_v3_small", weights=None)
sizes = [(1, height, width, 3) for height in range(103, 31, -1) for width in range(103, 31, -1)]
for index in [0, *np.random.default_rng(0).permutation(len(sizes))[: int(sys.argv[1])]]:
    model(np.zeros(sizes[index], np.float32))
"""
    print(*(f"{in_new_process(script, count).megabytes:.0f}" for count in (1000, 5000)))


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


SECTIONS = {section.__name__: section for section in (start, classify, growth, busy)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--models", type=Path, metavar="DIR", help="a folder of NAME.onnx files")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()!r}; use any of {', '.join(SECTIONS)}")
    print(describe_machine("onnxruntime"))
    for name in options.sections or SECTIONS:
        print(f"\n{name}: {SECTIONS[name].__doc__}")
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
