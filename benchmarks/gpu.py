"""All that is wanted of a new card: its self-test, then its speed. It downloads nothing.

    python dev.py bench gpu [--device gpu:1] [--precision float16] [--small]

Memory-bound ops are set beside a copy, and convolutions are given in GFLOP/s. Both are timed on the
device, by timestamp queries. Models are timed that way too, and also from array to array beside
PyTorch's eager mode, if that is installed and has the card. Last comes the host's part in training.
"""

import argparse
import copy
import functools
import importlib.util
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from timing import check_agreement, describe_machine, format_table, milliseconds, race

import cenote
from cenote import nn, optim
from cenote.backends import get_backend
from cenote.graph import Constant, trace
from cenote.ops.activation import HardSwish
from cenote.ops.convolution import Conv
from cenote.ops.logic import Copy
from cenote.ops.pooling import AvgPool, MaxPool, MaxPoolWithIndices
from cenote.selftest import cases_of, check_case, coverage
from cenote.spec import Spec
from cenote.window import Axis

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' peer models

# Image size, inputs, outputs, kernel, stride and groups.
LAYERS = {
    "stem 7×7": (224, 3, 64, 7, 2, 1),
    "3×3, 64 channels": (56, 64, 64, 3, 1, 1),
    "3×3, 256 channels": (14, 256, 256, 3, 1, 1),
    "1×1, 256 to 1024": (14, 256, 1024, 1, 1, 1),
    "depthwise 3×3": (56, 96, 96, 3, 1, 96),
}
MODELS = ("mobilenet_v3_small", "mobilenet_v3_large", "resnet50")

rng = np.random.default_rng(0)


def self_test(options):
    """Every op in its first dtype, and then in the others, for as long as there is time."""
    ops, deadline = coverage(options.device).items(), time.monotonic() + options.self_test
    subjects = [(turn, kind, dtype) for kind, dtypes in ops for turn, dtype in enumerate(dtypes)]
    done, failures = 0, []
    for _, kind, dtype in sorted(subjects, key=lambda subject: subject[0]):
        if time.monotonic() > deadline:
            break
        outcomes = (check_case(case, options.device) for case in cases_of(kind, dtype))
        failures += [outcome.subject for outcome in outcomes if not outcome.passed]
        done += 1
    if failures:
        sys.exit("\n".join(["These are wrong, so nothing is timed:", *failures]))
    rest = f"; `cenote selftest --device {options.device}` does them all" * (done < len(subjects))
    return f"Self-test: {done} of {len(subjects)} pairs of op and dtype were run, and pass{rest}"


def square(size, kernel, stride):
    return (Axis.padded(size, kernel, stride, 1, ((kernel - 1) // 2,) * 2),) * 2


def on_device(executable, x, options):
    """The median seconds of a run, with its input on the device already."""
    inputs = [get_backend(options.device).upload(x)]

    def by_the_clock():
        start, device = time.perf_counter(), inputs[0].owner
        for _ in range(options.repeat):
            executable.run(inputs)
        with device:
            device.queue.wait()
        return (time.perf_counter() - start) / options.repeat

    by_the_clock()  # a driver may finish compiling on first use
    try:
        return statistics.median(executable.time_whole(inputs) for _ in range(options.repeat))
    except cenote.UnsupportedError as error:
        say_once(f"{error}. Runs on the device are timed in a row, by the host's clock.")
        return by_the_clock()


say_once = functools.cache(print)


def time_op(op, x, weights, options, precision="float32"):
    """The op's seconds and its node, once its results have agreed with the CPU's."""
    graph = trace(lambda x: x.apply_all(op, *map(Constant, weights)), [Spec.of(x)])
    executable = get_backend(options.device).compile(graph, 1, {}, precision)
    expected = get_backend("cpu").compile(graph, 1, {}).run([x])
    for pair in zip(executable.run([x]), expected, strict=True):
        check_agreement(dict(zip(("gpu", "cpu"), pair, strict=True)), "cpu", tolerance(precision))
    return on_device(executable, x, options), graph.nodes[0]


def tolerance(precision):
    return 1e-4 if precision == "float32" else 5e-2


def bandwidth(options):
    x = rng.standard_normal((1 if options.small else 32, 112, 112, 64), np.float32)
    ops = {
        "copy": Copy(),
        "hardswish": HardSwish(),
        "max 2×2": MaxPool(square(112, 2, 2), (1, 2)),
        "max 3×3, stride 2": MaxPool(square(112, 3, 2), (1, 2)),
        "max 2×2 with indices": MaxPoolWithIndices(square(112, 2, 2), (1, 2)),
        "average 3×3, stride 1": AvgPool(square(112, 3, 1), (1, 2)),
        "global average": AvgPool((Axis.whole(112),) * 2, (1, 2)),
    }
    rows, rates = [], []
    for name, op in ops.items():
        seconds, node = time_op(op, x, [], options)
        rates.append(sum(value.spec.nbytes for value in (*node.inputs, *node.outputs)) / seconds)
        share = rates[-1] / rates[0]
        rows.append([name, milliseconds(seconds), f"{rates[-1] / 1e9:.1f}", f"{share:.0%}"])
    return format_table([f"{x.nbytes >> 20} MiB in", "ms", "GB/s", "of the copy"], rows)


def convolutions(options):
    batch, rows = 1 if options.small else 32, []
    for name, (size, inputs, outputs, kernel, stride, groups) in LAYERS.items():
        x = rng.standard_normal((batch, size, size, inputs), np.float32)
        weight = rng.standard_normal((outputs, kernel, kernel, inputs // groups), np.float32)
        op = Conv(square(size, kernel, stride), groups)
        seconds, node = time_op(op, x, [weight], options, options.precision)
        rows.append([name, milliseconds(seconds), f"{node.flops / seconds / 1e9:.1f}"])
    return format_table([f"batch {batch}", "ms", "GFLOP/s"], rows)


@functools.cache
def torch_device():
    """Where PyTorch runs on a card, if anywhere."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # or its float32 would have 10 bits of precision
    return torch.accelerator.current_accelerator(check_available=True)


def alone(name, x, options):
    """The model, the results that it must agree with, and its peers' runners."""
    module = cenote.zoo.create(name, weights=None).eval()
    model = cenote.compile(module, x, device=options.device, precision=options.precision)
    return model, {"cpu": cenote.compile(module, x)(x)}, {}


def beside_torch(name, x, options, device):
    import torch

    from tests.zoo.peers import enliven, torchvision_model

    module, dtype = enliven(torchvision_model(name)), getattr(torch, options.precision)
    model = cenote.from_torch(module, x, device=options.device, precision=options.precision)
    expected = module(torch.from_numpy(x))
    peer = copy.deepcopy(module).to(device, dtype)

    def run():
        return peer(torch.from_numpy(x).to(device, dtype)).cpu()

    return model, {"cpu": expected, "torch": run()}, {"torch": run}


def model_row(name, batch, options):
    if device := options.torch or torch_device():
        x = rng.standard_normal((batch, 3, 224, 224), np.float32)
        model, results, peers = beside_torch(name, x, options, device)
    else:
        x = rng.standard_normal((batch, 224, 224, 3), np.float32)
        model, results, peers = alone(name, x, options)
    check_agreement({"cenote": model(x), **results}, "cpu", tolerance(options.precision))
    seconds = race({"cenote": lambda: model(x), **peers}, rounds=1 if options.small else 5, pause=0)
    inner = on_device(model.plan_for(x)._executable, x, options)
    if options.profile:
        print(model.plan_for(x).profile(x, repeat=options.repeat), end="\n\n")
    return [name, str(batch), *map(milliseconds, (inner, seconds["cenote"], seconds.get("torch")))]


def training(options):
    """The host's time is this thread's own, which leaves out its waits."""
    shape = (2, 32, 32, 3) if options.small else (16, 224, 224, 3)
    x, labels = rng.standard_normal(shape, np.float32), rng.integers(10, size=shape[0])
    net = cenote.zoo.create("resnet18", weights=None).to(options.device).train()
    optimizer = optim.SGD(net.parameters(), lr=1e-4, momentum=0.9)
    counts = get_backend(options.device).device.counts

    def steps(count):
        counts.clear()
        starts = time.perf_counter(), time.thread_time()
        for _ in range(count):
            optimizer.zero_grad()
            loss = nn.cross_entropy(net(x), labels)
            loss.backward()
            optimizer.step()
            loss.item()
        return (time.perf_counter() - starts[0]) / count, (time.thread_time() - starts[1]) / count

    steps(3)
    built = counts["pipelines"]
    row = [f"resnet18, {shape}", *map(milliseconds, steps(options.repeat))]
    row += [f"{counts['submissions'] / options.repeat:.1f}", str(built)]
    header = ["training", "ms a step", "ms of the host", "submissions", "new pipelines"]
    return format_table(header, [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--precision", default="float32", choices=["float32", "float16"])
    parser.add_argument("--repeat", type=int, default=9)
    parser.add_argument("--small", action="store_true", help="small inputs, and one model")
    parser.add_argument("--self-test", type=float, metavar="SECONDS", help="240, or 20 if small")
    parser.add_argument("--torch", metavar="DEVICE", help="PyTorch's name for the same card")
    parser.add_argument("--profile", action="store_true", help="also time each step of the models")
    options = parser.parse_args()
    facts = get_backend(options.device).describe()
    print(describe_machine("wgpu", *["torch"] * bool(options.torch or torch_device())))
    print(f"{facts['adapter']}, {facts['driver']}, with {facts['features']}")
    if facts["kind"].startswith("software"):
        print("This adapter is software: its figures say nothing about a card. Using --small.")
        options.small = True
    if options.self_test is None:
        options.self_test = 20 if options.small else 240
    for section in (self_test, bandwidth, convolutions):
        print(section(options), end="\n\n", flush=True)
    names, batches = (MODELS[:1], (1,)) if options.small else (MODELS, (1, 32))
    rows = [model_row(name, batch, options) for name in names for batch in batches]
    print(format_table(["model", "batch", "ms on the device", "ms a call", "PyTorch"], rows))
    print("\n" + training(options))


if __name__ == "__main__":
    main()
