"""From a TIFF stack to a pyramid, a U-Net over it, and a pyramid of its labels.

The stack is made up, and the U-Net is trained on made-up planes, so nothing is downloaded.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import loop
import numpy as np
import tifffile
import zarr

import cenote
from cenote import nn, optim

CLASSES = BACKGROUND, NUCLEUS, RIM = range(3)
MICRONS, PATCH, BRIGHT = 0.25, 64, 2000


def nuclei(shape: tuple[int, int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A noisy stack of round nuclei under uneven light, and each voxel's class."""
    light, classes = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    z, y, x = np.ogrid[: shape[0], -24:25, -24:25]
    for _ in range(shape[1] * shape[2] // 2500):
        row, column = (rng.integers(size - 48) for size in shape[1:])
        radius, depth = rng.uniform(11, 22), rng.uniform(0, shape[0])
        distance = np.sqrt((2 * (z - depth)) ** 2 + (y * rng.uniform(1, 1.3)) ** 2 + x**2)
        box, inside = np.s_[:, row : row + 49, column : column + 49], distance < radius
        if not classes[box][inside].any():
            light[box][inside] = rng.uniform(300, 900)
            classes[box][inside] = np.where(distance < radius - 3, NUCLEUS, RIM)[inside]
    light += np.linspace(400, 550, shape[2])
    return rng.normal(light, 120).clip(0).astype(np.uint16), classes


def block(inputs: int, outputs: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    """From a camera's counts to each pixel's scores."""

    def __init__(self) -> None:
        self.down = [block(1, 8), block(8, 16), block(16, 16)]
        self.grow = [
            nn.ConvTranspose2d(16, 16, 2, stride=2),
            nn.ConvTranspose2d(16, 8, 2, stride=2),
        ]
        self.up = [block(32, 16), block(16, 8)]
        self.head = nn.Conv2d(8, len(CLASSES), 1)

    def forward(self, x: cenote.Tensor) -> cenote.Tensor:
        skips = [self.down[0](x / BRIGHT)]
        for down in self.down[1:]:
            skips.append(down(cenote.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(cenote.concat([grow(x), skips.pop()], axis=-1))
        return self.head(x)


def trained(epochs: int, rng: np.random.Generator) -> cenote.Model:
    """A model that takes counts as they are stored, and gives a class for each pixel."""
    stack, classes = nuclei((8, 8 * PATCH, 4 * PATCH), rng)
    patches, wanted = (
        x.reshape(-1, PATCH, 4, PATCH).swapaxes(1, 2).reshape(-1, PATCH, PATCH)
        for x in (stack, classes)
    )
    patches, net = patches[..., None].astype(np.float32), UNet()

    def loss(batch: np.ndarray) -> cenote.Tensor:
        scores = net(cenote.Tensor(patches[batch]))
        return nn.cross_entropy(scores.reshape(-1, len(CLASSES)), wanted[batch].ravel().astype(int))

    optimizer = optim.Adam(net.parameters(), lr=1e-2)
    loop.train(loss, optimizer, samples=len(patches), batch_size=8, epochs=epochs, seed=0)
    net.eval()
    tile = np.zeros((1, 256, 256, 1), np.uint16)
    return cenote.compile(lambda x: net(x.astype("float32")).argmax(-1).astype("uint8"), tile)


def command(line: str, folder: Path) -> None:
    print(f"$ cenote {line}", flush=True)
    subprocess.run([sys.executable, "-m", "cenote", *shlex.split(line)], cwd=folder, check=True)


def draw(folder: Path) -> Path:
    """The middle plane of each level, all over the same ground."""
    levels = (0, 2, 3)
    figure, rows = loop.new_plot(2, len(levels), figsize=(8, 5.8))
    for row, name, colours in zip(rows, ("cells", "labels"), ("gray", "viridis"), strict=True):
        for axes, level in zip(row, levels, strict=True):
            array = zarr.open_array(folder / f"{name}.ome.zarr" / str(level))
            side = 384 >> level
            axes.imshow(array[array.shape[0] // 2, :side, :side], colours, interpolation="nearest")
            axes.set_title(f"{name}.ome.zarr/{level}, {MICRONS * 2**level:g} µm", fontsize=10)
            axes.set_axis_off()
    figure.savefig(path := folder / "segment_stack.png")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=loop.positive, default=1024, help="a plane's side")
    parser.add_argument("--epochs", type=loop.positive, default=8)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options, rng = parser.parse_args(), np.random.default_rng(0)
    options.out.mkdir(parents=True, exist_ok=True)
    loop.new_plot()

    stack, classes = nuclei((8, max(options.size, PATCH), max(options.size, PATCH)), rng)
    sizes = {"PhysicalSizeX": MICRONS, "PhysicalSizeY": MICRONS, "PhysicalSizeZ": 2 * MICRONS}
    tifffile.imwrite(options.out / "cells.ome.tif", stack, metadata={"axes": "ZYX", **sizes})
    cenote.manual_seed(0)
    trained(options.epochs, rng).save(options.out / "unet.onnx")

    command("pool cells.ome.tif cells.ome.zarr --levels 3 --axes y,x", options.out)
    command("run unet.onnx cells.ome.zarr -o classes.ome.zarr --tile 256", options.out)
    command("pool classes.ome.zarr labels.ome.zarr --mode --levels 3 --axes y,x", options.out)

    found = zarr.open_array(options.out / "labels.ome.zarr" / "0")[...]
    print(f"voxels labelled as they were made {np.mean(found == classes):.1%}")
    print(f"saved {draw(options.out)}")


if __name__ == "__main__":
    main()
