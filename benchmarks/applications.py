"""Whole applications, unchanged, on ONNX Runtime and switched to cenote.

    pip install --no-deps --target APPS rapidocr==3.10.0 rapidocr-onnxruntime==1.4.4 \\
        ddddocr==1.6.1 magika==1.0.3 nudenet==3.4.2 silero-vad==6.2.3 ultralytics==8.4.190 \\
        opencv-python-headless pyclipper shapely omegaconf antlr4-python3-runtime==4.9.3 \\
        colorlog python-dotenv
    python benchmarks/applications.py --packages APPS [NAME ...]

Each time is a whole process, from the interpreter's start to its exit. A first run on each side
fills the caches. Every round then has inputs that no run has seen, and both must answer alike.
A round that imports no op has planned nothing, and has run no op on NumPy.
"""

import argparse
import json
import math
import os
import random
import re
import statistics
import string
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from timing import describe_machine, format_table

HERE = Path(__file__).resolve().parent
SIDES = {"onnxruntime": [], "cenote": ["-m", "cenote.onnxruntime"]}
WORDS = (
    "the quick brown fox jumps over a lazy dog while invoice total amount due date order number "
    "2048 street city account payment received thank you for your business item price 19.95"
)


def write_page(path: Path, rng: random.Random, packages: Path) -> None:
    page = Image.new("RGB", (rng.randrange(600, 1100), rng.randrange(500, 900)), "white")
    for top in range(30, page.height - 60, 60):
        line = " ".join(rng.choices(WORDS.split(), k=rng.randrange(2, 7)))
        font = ImageFont.load_default(rng.randrange(18, 28))
        ImageDraw.Draw(page).text((rng.randrange(10, 60), top), line, "black", font)
    page.save(path.with_suffix(".png"))


def write_captcha(path: Path, rng: random.Random, packages: Path) -> None:
    text = "".join(rng.choices("abdefhkmnprtwxy2345678", k=rng.randrange(4, 8)))
    image = Image.new("RGB", (24 * len(text) + rng.randrange(10, 50), 48), "white")
    ImageDraw.Draw(image).text((6, 2), text, "navy", ImageFont.load_default(36))
    image.save(path.with_suffix(".png"))


def write_source(path: Path, rng: random.Random, packages: Path) -> None:
    """A part of one of Python's own files, or a table, or noise."""
    library = Path(sysconfig.get_path("stdlib"))
    rows = [{key: rng.randrange(1000) for key in string.ascii_lowercase[:6]} for _ in range(60)]
    contents = (
        rng.choice(sorted(library.glob("*.py"))).read_bytes()[: rng.randrange(2000, 20000)],
        json.dumps(rows, indent=2).encode(),
        "\n".join(",".join(map(str, row.values())) for row in rows).encode(),
        rng.randbytes(4000),
    )
    path.write_bytes(rng.choice(contents))


def random_photo(rng: random.Random, packages: Path) -> Image.Image:
    photo = Image.open(rng.choice(sorted((packages / "ultralytics" / "assets").glob("*.jpg"))))
    photo = ImageOps.crop(photo, tuple(rng.randrange(150) for _ in range(4)))
    return ImageOps.mirror(photo) if rng.random() < 0.5 else photo


def write_photo(path: Path, rng: random.Random, packages: Path) -> None:
    random_photo(rng, packages).save(path.with_suffix(".jpg"))


def write_voice(path: Path, rng: random.Random, packages: Path, rate: int = 16000) -> None:
    """A minute of sung vowels and pauses."""
    vowels = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480))
    pieces = []
    while sum(map(len, pieces)) < 60 * rate:
        seconds = np.arange(int(rng.uniform(0.15, 0.3) * rate)) / rate
        pitch, formants = rng.uniform(100, 180), rng.choice(vowels)
        phase = 2 * np.pi * pitch * (seconds - 0.3 * seconds**2)
        wave = sum(
            np.sin(n * phase) / n * sum(1 / (1 + ((n * pitch - f) / 90) ** 2) for f in formants)
            for n in range(1, 30)
        )
        pieces += [wave * np.hanning(len(wave)) ** 0.5, np.zeros(rate * (rng.random() < 0.15))]
    np.save(path, np.concatenate(pieces).astype(np.float32))


# What makes each application's inputs, and how many a run gets.
JOBS = {
    "rapidocr": (write_page, 5),
    "rapidocr_onnxruntime": (write_page, 5),
    "ddddocr": (write_captcha, 100),
    "magika": (write_source, 300),
    "nudenet": (write_photo, 50),
    "silero_vad": (write_voice, 5),
    "ultralytics": (write_photo, 30),
}


def is_alike(ours: object, theirs: object) -> bool:
    """Text must be equal, scores agree to 0.001, and whole pixels to one."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return is_alike(list(ours.items()), list(theirs.items()))
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(is_alike, ours, theirs))
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return abs(ours - theirs) <= (1 if isinstance(theirs, int) else 1e-3)
    return ours == theirs


class Run(NamedTuple):
    seconds: float
    answers: list
    imported_ops: bool


def run(side: str, job: str, folder: Path, environment: dict[str, str]) -> Run:
    python = [sys.executable, "-X", "importtime", *SIDES[side]]
    start = time.perf_counter()
    done = subprocess.run(
        [*python, HERE / "application_jobs.py", job, folder],
        env=environment,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{job} failed on {side}:\n" + re.sub("import time:.*\n", "", done.stderr))
    return Run(seconds, json.loads(done.stdout.splitlines()[-1]), " cenote.ops" in done.stderr)


def measure(job: str, rounds: int, packages: Path, root: Path) -> dict[str, list[Run]]:
    """Each side's runs. The first has an empty cache."""
    paths = [str(packages), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "CENOTE_CACHE_DIR": str(root / f"{job} cache"),
        "YOLO_CONFIG_DIR": str(root),
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "0",
    }
    if job == "ultralytics":
        export = [sys.executable, HERE / "detectors.py", "--packages", packages, "--export", "yolo"]
        subprocess.run([*export, "--models", root], env=environment, check=True)
    write, count = JOBS[job]
    runs: dict[str, list[Run]] = {side: [] for side in SIDES}
    for turn in range(rounds + 1):
        (folder := root / f"{job} {turn}").mkdir()
        rng = random.Random(f"{job} {turn}")
        for index in range(count):
            write(folder / f"{index:03}", rng, packages)
        for side in list(SIDES)[:: 1 if turn % 2 else -1]:
            runs[side].append(run(side, job, folder, environment))
        answers = {side: each[-1].answers for side, each in runs.items()}
        if not any(answers["onnxruntime"]):
            sys.exit(f"{job} found nothing in its inputs, so there is nothing to compare")
        for ours, theirs in zip(answers["cenote"], answers["onnxruntime"], strict=True):
            if not is_alike(ours, theirs):
                sys.exit(f"{job} answers {ours} on cenote, and {theirs} on ONNX Runtime")
    if all(each.imported_ops for each in runs["cenote"]):
        sys.exit(f"{job} plans, or runs ops on NumPy, in every round")
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--packages", type=Path, required=True, metavar="APPS")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - JOBS.keys()):
        sys.exit(f"unknown applications {unknown}; use any of {', '.join(JOBS)}")
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as root:
        for job in options.names or JOBS:
            runs = measure(job, options.rounds, options.packages.resolve(), Path(root))
            theirs, ours = (statistics.median(x.seconds for x in runs[side][1:]) for side in SIDES)
            ratios.append(theirs / ours)
            first, *later = runs["cenote"]
            figures = [f"{seconds:.2f}" for seconds in (theirs, ours, first.seconds)]
            planned = f"{sum(each.imported_ops for each in later)} of {len(later)}"
            rows.append([job, str(JOBS[job][1]), *figures, planned, f"{ratios[-1]:.2f}×"])
    print(describe_machine("onnxruntime"), end="\n\n")
    header = ["application", "inputs", "ONNX Runtime, s", "cenote, s", "first run, s"]
    print(format_table([*header, "rounds that planned", "speed-up"], rows))
    print(f"\ngeometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}×")


if __name__ == "__main__":
    main()
