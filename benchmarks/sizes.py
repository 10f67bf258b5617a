"""Inputs whose sizes never repeat, beside ONNX Runtime.

    python benchmarks/sizes.py
    python benchmarks/sizes.py ppocr_v4_rec --threads 2

A first model meets 20 sizes, which fills an empty cache. A second one is then loaded, and it and
ONNX Runtime take turns at 40 sizes that neither has seen. The times are the totals of those calls.
"repeated" is the time of one size, called again and again, over that on a plan made for it alone.
"""

import argparse
import functools
import itertools
import os
import tempfile
import time

import onnxruntime
from networks import STREAMED, find_models
from timing import check_agreement, describe_machine, format_table, milliseconds, race

import cenote
from cenote.cli.examples import input_stream

SEEN, NEW = 20, 40


def measure(path, threads):
    first = cenote.load(path, threads=threads)
    stream = input_stream(first, None, [STREAMED[path.stem][2]])
    for inputs in itertools.islice(stream, SEEN):
        first(*inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = cenote.load(path, threads=threads)
    runners = {
        "cenote": lambda feeds: list(model.run(feeds).values()),
        "ONNX Runtime": functools.partial(session.run, None),
    }
    totals = dict.fromkeys(runners, 0.0)
    for inputs in itertools.islice(stream, NEW):
        feeds, results = {port.name: x for port, x in zip(model.inputs, inputs, strict=True)}, {}
        for name, run in runners.items():
            time.sleep(0.05 * (threads > 1))  # for the other's threads to stop spinning
            began = time.perf_counter()
            results[name] = run(feeds)
            totals[name] += time.perf_counter() - began
        for outputs in zip(*results.values(), strict=True):
            # On noise a detector's probabilities are all near 0, so they are compared with 1.
            ones = [[*y.ravel()[:: 1 + y.size // 100_000], 1] for y in outputs]
            check_agreement(dict(zip(runners, ones, strict=True)), "ONNX Runtime", 1e-3)
    first.plan_for(*inputs)
    calls = {
        name: functools.partial(m, *inputs) for name, m in {"same": model, "own": first}.items()
    }
    seconds = race(calls, rounds=15, pause=0)
    ours, theirs = totals.values()
    ratios = theirs / ours, seconds["same"] / seconds["own"]
    return [path.stem, *map(milliseconds, totals.values()), *(f"{r:.2f}×" for r in ratios)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(STREAMED)}")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    paths = find_models(options.names or list(STREAMED), None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CENOTE_CACHE_DIR"] = folder
        rows = [measure(path, options.threads) for path in paths]
    print(describe_machine("onnxruntime"), end="\n\n")
    print(format_table(["model", "cenote", "ONNX Runtime", "speed-up", "repeated"], rows))


if __name__ == "__main__":
    main()
