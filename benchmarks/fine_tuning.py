"""Race `cenote train` against the same recipe in PyTorch, on Fashion-MNIST saved as photos.

    python benchmarks/fine_tuning.py                          # 2,000 photos, 2 epochs, two threads
    python benchmarks/fine_tuning.py --count 200 --epochs 15 --size 224
    python benchmarks/fine_tuning.py --folder PHOTOS

Each runs in a fresh process, timed from start to end, from the same pretrained ResNet-18. Both get
the same batches from cenote's loader, validate and write a checkpoint each epoch, and keep the best
one. PyTorch has its channels last and its fused AdamW. Accuracy is taken on the test images of
Fashion-MNIST. cenote runs once before, briefly, so that its kernels are in the cache.
"""

import argparse
import copy
import dataclasses
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import describe_machine, format_table

import cenote
from cenote.jobs.train import recipe
from cenote.jobs.train.photos import Photos
from cenote.zoo.catalog import find

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT), str(ROOT / "examples")]


def write_photos(folder: Path, part: str, count: int) -> Path:
    from fashion_data import DEBIAN_FOLDER, read

    for index, (image, label) in enumerate(zip(*read(DEBIAN_FOLDER, part, count), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = np.rint(image[..., 0] * 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / str(label) / f"{index}.png")
    return folder


def preprocessing(size: int):
    return dataclasses.replace(find("resnet18").preprocessing, input_size=(size, size))


def accuracy(forward, photos: Photos, indices: np.ndarray, options: argparse.Namespace) -> float:
    batches = photos.plain(indices, 16, preprocessing(options.size), options.threads)
    return float(np.concatenate([forward(x).argmax(1) == y for x, y in batches]).mean())


def torch_network(classes: int):
    import torch

    from tests.peers import import_torchvision

    net = import_torchvision().models.resnet18(num_classes=classes)
    return net.to(memory_format=torch.channels_last)


def torch_forward(net):
    import torch

    @torch.no_grad()
    def forward(images: np.ndarray) -> np.ndarray:
        return net.eval()(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()

    return forward


def train_in_torch(output: Path, options: argparse.Namespace) -> None:
    import torch
    from safetensors.torch import load_file

    from cenote.zoo.hub import fetch

    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    photos = Photos(options.folder, options.seed, print)
    net, weights = torch_network(len(photos.classes)), load_file(fetch(find("resnet18").repository))
    net.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")}, strict=False)
    body = [x for name, x in net.named_parameters() if not name.startswith("fc.")]
    groups = [{"params": net.fc.parameters(), "lr": recipe.HEAD_RATE}, {"params": body}]
    optimizer = torch.optim.AdamW(
        groups, recipe.BODY_RATE, weight_decay=recipe.WEIGHT_DECAY, fused=True
    )
    batch = recipe.usual_batch(len(photos.training))
    steps = options.epochs * math.ceil(len(photos.training) / batch)
    warmup = int(steps * recipe.WARMUP_SHARE)

    def share(step: int) -> float:
        falling = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return (step + 1) / (warmup + 1) if step < warmup else falling

    schedule, best = torch.optim.lr_scheduler.LambdaLR(optimizer, share), (-1, None)
    for epoch in range(options.epochs):
        net.train()
        for x, y in photos.shuffled(
            epoch, batch, preprocessing(options.size), True, options.threads
        ):
            optimizer.zero_grad()
            logits, labels = net(torch.from_numpy(x).permute(0, 3, 1, 2)), torch.from_numpy(y)
            torch.nn.CrossEntropyLoss(label_smoothing=recipe.SMOOTHING)(logits, labels).backward()
            optimizer.step()
            schedule.step()
        if (score := accuracy(torch_forward(net), photos, photos.validation, options)) >= best[0]:
            best = score, copy.deepcopy(net.state_dict())
        torch.save([net.state_dict(), optimizer.state_dict(), best], output)
    torch.save(best[1], output)


def measure(*command: object) -> list[str]:
    """Its seconds on the clock and on the CPU, and its peak memory."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return [*(f"{value:.1f}" for value in seconds), f"{mebibytes:.0f}"]


def compare(work: Path, options: argparse.Namespace) -> list[list[str]]:
    folder = options.folder or write_photos(work / "train", "train", options.count)
    shared = [f"--{name}={getattr(options, name)}" for name in ("size", "threads", "seed")]
    ours, epochs = ("-m", "cenote", "train", "-o", work / "ours.onnx", *shared), options.epochs
    batch = recipe.usual_batch(len(Photos(folder, options.seed, print).training))
    measure(*ours, write_photos(work / "few", "train", 60), "--epochs=1", f"--batch={batch}")
    child = (__file__, "--child", work / "theirs.pt", "--folder", folder, *shared)
    rows = [
        ["cenote train", *measure(*ours, folder, "--epochs", epochs)],
        ["PyTorch", *measure(*child, "--epochs", epochs)],
    ]
    import torch

    tests = options.folder or write_photos(work / "test", "t10k", options.tests)
    photos = Photos(tests, options.seed, print)
    indices = photos.validation if options.folder else np.arange(len(photos.labels))
    (net := torch_network(len(photos.classes))).load_state_dict(torch.load(work / "theirs.pt"))
    for row, forward in zip(
        rows, (cenote.load(work / "ours.onnx"), torch_forward(net)), strict=True
    ):
        row.append(f"{accuracy(forward, photos, indices, options):.1%}")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="your own photos, a subfolder a class")
    parser.add_argument("--count", type=int, default=2000, help="Fashion-MNIST's training images")
    parser.add_argument("--tests", type=int, default=5000, help="and its test images")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return train_in_torch(options.child, options)
    with tempfile.TemporaryDirectory() as work:
        rows = compare(Path(work), options)
    print(describe_machine("torch"), f"{options.threads} threads", sep=", ", end="\n\n")
    return print(format_table(["", "seconds", "CPU seconds", "peak MiB", "accuracy"], rows))


if __name__ == "__main__":
    main()
