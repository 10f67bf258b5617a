"""Race the normalization layers against PyTorch eager, forward and backward, in float32.

    python benchmarks/norms.py               # on two threads, in about a minute
    python benchmarks/norms.py --threads 1

A step is the layer and its backward pass from a fixed gradient, to the input, the weight and the
bias. The results and all three gradients must agree before they are timed. PyTorch runs in both
of its layouts where it has two.
"""

import argparse
import math

import numpy as np
import torch
from timing import PAUSE, check_agreement, describe_machine, format_table, milliseconds, race

import cenote

CASES = [
    ("GroupNorm", (32, 64), (16, 56, 56, 64)),
    ("GroupNorm", (32, 320), (2, 32, 32, 320)),
    ("GroupNorm", (8, 512), (32, 7, 7, 512)),
    ("GroupNorm", (4, 24), (8, 40, 40, 24)),
    ("InstanceNorm2d", (32, 1e-5, 0.1, True), (2, 192, 192, 32)),
    ("InstanceNorm2d", (128, 1e-5, 0.1, True), (4, 32, 32, 128)),
    ("LayerNorm", (96,), (8, 56, 56, 96)),
    ("LayerNorm", (384,), (8, 197, 384)),
    ("LayerNorm", (1000,), (64, 1000)),
]
ENGINES = ("cenote", "torch NHWC", "torch NCHW")


def stepper(layer, x, dy):
    def step():
        x.grad = layer.weight.grad = layer.bias.grad = None
        y = layer(x)
        y.backward(dy)
        return y.detach(), x.grad, layer.weight.grad, layer.bias.grad

    return step


def measure(name, arguments, shape, pause):
    x, dy = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    ours, theirs = (getattr(library.nn, name)(*arguments) for library in (cenote, torch))
    torch.nn.init.normal_(theirs.weight)
    ours.load_state_dict(theirs.state_dict())
    # Clones, as a layer inside a network gets: memory shared with an array is copied when kept.
    runners = {"cenote": stepper(ours, cenote.Tensor(x).clone().requires_grad_(), dy)}
    axis = -1 if name == "LayerNorm" else 1
    last = [torch.tensor(array).movedim(-1, axis) for array in (x, dy)]
    layouts = [last, [tensor.contiguous() for tensor in last]][: 1 + (axis == 1)]
    for engine, (source, gradient) in zip(ENGINES[1:], layouts, strict=False):
        runners[engine] = stepper(theirs, source.detach().requires_grad_(), gradient)
    for index, expected in enumerate(runners["cenote"]()):
        results = {engine: runners[engine]()[index] for engine in ENGINES[1 : len(runners)]}
        if index < 2:
            results = {engine: result.movedim(axis, -1) for engine, result in results.items()}
        check_agreement({"cenote": expected, **results}, "cenote")
    return race(runners, rounds=3, pause=pause)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    cenote.set_threads(threads)
    torch.set_num_threads(threads)
    rows = []
    for name, arguments, shape in CASES:
        seconds = measure(name, arguments, shape, PAUSE * (threads > 1))
        best = min(seconds.get(engine, math.inf) for engine in ENGINES[1:])
        title = f"{name}({arguments[0]}) on {'×'.join(map(str, shape))}"
        times = (milliseconds(seconds.get(engine)) for engine in ENGINES)
        rows.append([title, *times, f"{best / seconds['cenote']:.2f}×"])
    print(describe_machine("torch"), end="\n\n")
    print(format_table(["ms a step", *ENGINES, "speed-up"], rows))


if __name__ == "__main__":
    main()
