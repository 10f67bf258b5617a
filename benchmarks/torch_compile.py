"""Race torch.compile(backend="cenote") against PyTorch eager, in both layouts, and Inductor.

    python benchmarks/torch_compile.py --no-inductor                 # ten networks, two threads
    python benchmarks/torch_compile.py resnet18 timm/rexnet_100 --mode train --batch 32

Inference is at batch 1. A training step is forward, cross-entropy and backward. Before the race,
outputs must match eager's, and in training the loss, gradients and buffers too. Inductor gets
channels last, and takes most of a minute to compile each case. Speed-ups are over the faster eager.
"""

import argparse
import copy
import statistics
import sys
import warnings
from pathlib import Path

import torch
from timing import check_agreement, describe_machine, format_table, milliseconds, race

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.peers import import_torchvision

NETWORKS = (
    *("resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0"),
    *("densenet121", "shufflenet_v2_x1_0"),
    *("timm/regnety_004", "timm/ghostnet_100", "timm/convnext_atto"),
)
LAYOUTS = {"eager NCHW": torch.contiguous_format, "eager NHWC": torch.channels_last}


def create(name: str, **options):
    torchvision = import_torchvision()
    torch.manual_seed(0)
    if not name.startswith("timm/"):
        return torchvision.models.get_model(name)
    import timm

    return timm.create_model(name.removeprefix("timm/"), **options)


def flat(tensors) -> torch.Tensor:
    return torch.cat([torch.zeros(1), *(x.detach().flatten().double() for x in tensors)])


def runner(net, backend: str | None, layout, images, labels):
    """A function that runs once, and one that gives what that did."""
    net = copy.deepcopy(net).to(memory_format=layout)
    images = images.clone(memory_format=layout)
    forward = torch.compile(net, backend=backend, fullgraph=True) if backend else net

    def run():
        with torch.set_grad_enabled(net.training):
            y = forward(images)
        if net.training:
            net.zero_grad()
            torch.nn.functional.cross_entropy(y, labels).backward()
        return y

    def results():
        torch.manual_seed(0)
        y, gradients = run(), (p.grad for p in net.parameters() if p.grad is not None)
        return flat([y]), flat(net.buffers()), flat(gradients)

    return run, results


def check_gradients(found: torch.Tensor, expected: torch.Tensor) -> None:
    """By the whole vector: rounding flips a few ReLUs, and each flip moves some elements far."""
    if (error := (found - expected).norm()) > 0.05 * expected.norm():
        raise SystemExit(f"cenote's gradients differ from eager's by {error / expected.norm():.3g}")


def compare(name: str, training: bool, options: argparse.Namespace) -> dict[str, float]:
    torch.compiler.reset()
    net = create(name).train(training)
    images = torch.randn(options.batch if training else 1, 3, options.size, options.size)
    data = images, torch.randint(1000, (len(images),))
    engines = {"cenote": runner(net, "cenote", torch.contiguous_format, *data)}
    engines |= {engine: runner(net, None, layout, *data) for engine, layout in LAYOUTS.items()}
    if options.inductor:
        engines["Inductor"] = runner(net, "inductor", torch.channels_last, *data)
    (*ours, gradients), (*theirs, wanted) = (engines[e][1]() for e in ("cenote", "eager NCHW"))
    for found, expected in zip(ours, theirs, strict=True):
        check_agreement({"cenote": found, "eager": expected}, "eager", tolerance=1e-3)
    check_gradients(gradients, wanted)
    return race({engine: run for engine, (run, _) in engines.items()}, rounds=options.rounds)


def table(title: str, times: dict[str, dict[str, float]]) -> str:
    engines = list(next(iter(times.values())))
    compiled = [engine for engine in engines if engine not in LAYOUTS]
    gains = {
        name: [min(seconds[eager] for eager in LAYOUTS) / seconds[engine] for engine in compiled]
        for name, seconds in times.items()
    }
    gains["geometric mean"] = list(
        map(statistics.geometric_mean, zip(*gains.values(), strict=True))
    )
    rows = [
        [name, *(milliseconds(times.get(name, {}).get(e)) for e in engines)]
        + [f"{gain:.2f}×" for gain in row]
        for name, row in gains.items()
    ]
    return format_table([title, *engines, *(f"{engine}'s speed-up" for engine in compiled)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="torchvision's names, or timm/ and one of timm's")
    parser.add_argument("--mode", choices=["infer", "train"], help="by default both")
    parser.add_argument("--no-inductor", dest="inductor", action="store_false")
    parser.add_argument("--batch", type=int, default=8, help="in training")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.filterwarnings("error", "cenote")  # every op must be cenote's
    print(describe_machine("torch", "timm"), f"{options.threads} threads", sep=", ")
    titles = {"infer": "ms, inference at batch 1", "train": f"ms a step, batch {options.batch}"}
    for mode in [options.mode] if options.mode else titles:
        times = {}
        for name in options.names or NETWORKS:
            times[name] = compare(name, mode == "train", options)
            print(name, *map(milliseconds, times[name].values()), file=sys.stderr)
        print("\n" + table(titles[mode], times), flush=True)


if __name__ == "__main__":
    main()
