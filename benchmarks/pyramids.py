"""A whole OME-Zarr pyramid, from file to file, beside ngff-zarr. One thread each.

    python benchmarks/pyramids.py [--quick]

ngff-zarr gets its quickest way to the same result: block means (or its modes, for labels), with
cenote's chunks and codec. Its own defaults, which smooth with a Gaussian, are timed too.
"""

import argparse
import os
import shutil
import tempfile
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


def picture(shape: tuple[int, ...], labels: bool) -> np.ndarray:
    """Blobs: as labels, or as a camera's 12 bits with its noise."""
    rng = np.random.default_rng(0)
    coarse = ndimage.gaussian_filter(rng.standard_normal([n // 4 for n in shape], "f4"), 2)
    coarse /= coarse.std()
    x = ndimage.label(coarse > 0.7)[0].astype("uint32") if labels else coarse * 300 + 1500
    for axis in range(len(shape)):
        x = x.repeat(4, axis)
    return x if labels else (x + rng.standard_normal(shape, "f4") * 20).astype("uint16")


def with_ngff_zarr(source: Path, target: Path, method: object, like: zarr.Array | None) -> None:
    data = tifffile.memmap(source, mode="r") if source.suffix == ".tif" else zarr.open_array(source)
    chunks, dims = like.chunks if like else None, "zyx"[-data.ndim :]
    image = ngff_zarr.to_ngff_image(da.from_array(data, chunks or "auto", name=False), dims)
    factors = [dict.fromkeys(dims, 2**level) for level in range(1, LEVELS + 1)]
    pyramid = ngff_zarr.to_multiscales(image, factors, method, chunks, cache=False)
    options = {"compressors": like.compressors} if like else {}
    ngff_zarr.to_ngff_zarr(target, pyramid, version="0.5", **options)


def compare(folder: Path, name: str, x: np.ndarray, rounds: int, defaults: bool) -> list[str]:
    source, labels = folder / name, x.dtype == "uint32"
    ours, theirs = folder / "cenote.ome.zarr", folder / "ngff.ome.zarr"
    if source.suffix == ".tif":
        tifffile.imwrite(source, x)
    else:
        zarr.create_array(source, data=x, chunks=(64, 128, 128), overwrite=True)
    methods = ngff_zarr.Methods
    method = methods.DASK_IMAGE_MODE if labels else methods.ITKWASM_BIN_SHRINK
    method = methods.ITKWASM_LABEL_IMAGE if labels else method

    def with_cenote() -> None:
        pool(source, ours, mode=labels, levels=LEVELS, threads=1)

    with_cenote()
    like = zarr.open_array(ours / "0")
    runners = {"cenote": with_cenote, "same": lambda: with_ngff_zarr(source, theirs, method, like)}
    runners["same"]()
    pyramids = (ngff_zarr.from_ngff_zarr(path, validate=True).images for path in (ours, theirs))
    for level, images in enumerate(zip(*pyramids, strict=True)):
        a, b = (np.asarray(image.data) for image in images)
        # Means differ in how they are rounded, and labels in how ties are broken.
        close = a == b if labels or not level else np.abs(a.astype("int32") - b) <= level
        if a.shape != b.shape or close.mean() < (0.7 if labels and level else 1):
            raise SystemExit(f"{name}: level {level} differs in {1 - close.mean():.1%} of cells")
    if defaults:
        runners["defaults"] = lambda: with_ngff_zarr(source, folder / "usual.ome.zarr", None, None)
    seconds = race(runners, rounds=rounds, turn=0, pause=0)
    shutil.rmtree(theirs)
    case = f"{'×'.join(map(str, x.shape))} {x.dtype}, {'labels, ' * labels}{source.suffix}"
    times = [seconds["cenote"], seconds["same"], seconds.get("defaults")]
    ratios = [f"{time / times[0]:.1f}×" if time else "–" for time in times[1:]]
    return [
        case,
        milliseconds(times[0]),
        milliseconds(times[1]),
        ratios[0],
        milliseconds(times[2]),
        ratios[1],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="one round, without the defaults")
    quick = parser.parse_args().quick
    cases = [
        ("stack.tif", (128, 512, 512)),
        ("slide.tif", (8192, 4096)),
        ("stack.zarr", (128, 512, 512)),
    ]
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        rows = [
            compare(Path(folder), name, picture(shape, False), 1 if quick else 3, not quick)
            for name, shape in cases
        ]
    print(describe_machine("ngff-zarr", "zarr", "tifffile"))
    print(
        format_table(
            ["input", "cenote, ms", "ngff-zarr, same", "ratio", "its defaults", "ratio"], rows
        )
    )


if __name__ == "__main__":
    main()
