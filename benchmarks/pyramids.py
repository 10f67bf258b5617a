"""A whole OME-Zarr pyramid, from file to file, beside ngff-zarr. One thread each.

    python benchmarks/pyramids.py [--rounds N]

ngff-zarr gets its quickest way to the same result: block means, with cenote's chunks and codec.
Its own defaults, which smooth with a Gaussian, are timed too, once.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

for variable in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "BLOSC_NTHREADS"):
    os.environ[variable] = "1"
if hasattr(os, "sched_setaffinity"):  # both write through libraries that have threads of their own
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import dask  # noqa: E402
import dask.array as da  # noqa: E402
import ngff_zarr  # noqa: E402
import numpy as np  # noqa: E402
import tifffile  # noqa: E402
import zarr  # noqa: E402
from scipy import ndimage  # noqa: E402
from timing import describe_machine, format_table, milliseconds, race  # noqa: E402

from cenote.cli.pool import pool  # noqa: E402

LEVELS = 3
CASES = {"stack.tif": (128, 512, 512), "slide.tif": (8192, 4096), "stack.zarr": (128, 512, 512)}


def picture(shape: tuple[int, ...]) -> np.ndarray:
    """Blobs, as a camera's 12 bits with its noise."""
    rng = np.random.default_rng(0)
    x = ndimage.gaussian_filter(rng.standard_normal([n // 4 for n in shape], "f4"), 2)
    x = x / x.std() * 300 + 1500
    for axis in range(len(shape)):
        x = x.repeat(4, axis)
    return (x + rng.standard_normal(shape, "f4") * 20).astype("uint16")


def opened(source: Path, chunks: object = "auto") -> tuple[ngff_zarr.NgffImage, list[dict]]:
    """The image, and each level's factors."""
    data = tifffile.memmap(source, mode="r") if source.suffix == ".tif" else zarr.open_array(source)
    dims = "zyx"[-data.ndim :]
    image = ngff_zarr.to_ngff_image(da.from_array(data, chunks, name=False), dims)
    return image, [dict.fromkeys(dims, 2**level) for level in range(1, LEVELS + 1)]


def with_ngff_zarr(source: Path, target: Path, like: zarr.Array) -> None:
    (image, factors), method = opened(source, like.chunks), ngff_zarr.Methods.ITKWASM_BIN_SHRINK
    pyramid = ngff_zarr.to_multiscales(image, factors, method, like.chunks, cache=False)
    ngff_zarr.to_ngff_zarr(target, pyramid, version="0.5", compressors=like.compressors)


def with_its_defaults(source: Path) -> float:
    start = time.perf_counter()
    pyramid = ngff_zarr.to_multiscales(*opened(source))
    ngff_zarr.to_ngff_zarr(source.with_name("usual.ome.zarr"), pyramid)
    return time.perf_counter() - start


def compare(source: Path, x: np.ndarray, rounds: int) -> list[str]:
    ours, theirs = source.with_name("cenote.ome.zarr"), source.with_name("ngff.ome.zarr")
    if source.suffix == ".tif":
        tifffile.imwrite(source, x)
    else:
        zarr.create_array(source, data=x, chunks=(64, 128, 128))
    runners = {
        "cenote": lambda: pool(
            [str(source), str(ours), f"--levels={LEVELS}", "--threads=1"], standalone_mode=False
        ),
        "ngff-zarr": lambda: with_ngff_zarr(source, theirs, zarr.open_array(ours / "0")),
    }
    for run in runners.values():
        run()
    pyramids = (ngff_zarr.from_ngff_zarr(path, validate=True).images for path in (ours, theirs))
    for level, images in enumerate(zip(*pyramids, strict=True)):
        a, b = (np.asarray(image.data) for image in images)
        # They round a mean differently, once at each level.
        if a.shape != b.shape or np.abs(a.astype("int32") - b).max() > level:
            raise SystemExit(f"{source.name}: level {level} differs")
    own, peer = race(runners, rounds=rounds, turn=0, pause=0).values()
    case = f"{'×'.join(map(str, x.shape))} {x.dtype}, {source.suffix}"
    usual = with_its_defaults(source)
    ratios = (f"{seconds / own:.1f}" for seconds in (peer, usual))
    return [case, *map(milliseconds, (own, peer, usual)), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=2, help="more give steadier times")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        rows = [compare(Path(folder, name), picture(CASES[name]), rounds) for name in CASES]
    print(describe_machine("ngff-zarr", "zarr", "tifffile"))
    print(
        format_table(
            ["input", "cenote, ms", "ngff-zarr", "its defaults", "×", "× its defaults"], rows
        )
    )


if __name__ == "__main__":
    main()
