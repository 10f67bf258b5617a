"""Race int8 models in cenote, ONNX Runtime and OpenVINO, or compare their accuracy.

    python benchmarks/int8.py                                  # speed; exports models on first use
    python benchmarks/int8.py resnet50 --models DIR --int8 DIR # your files, and a folder to reuse
    python benchmarks/int8.py resnet18 --models DIR --photos DIR --accuracy
    python benchmarks/int8.py --dynamic                        # a ViT that ONNX Runtime quantized
    python benchmarks/int8.py --reading                        # PaddleOCR's recognisers

Each runtime runs what its own quantizer made from the same samples: `cenote.quantize`, ONNX
Runtime's `quantize_static` (min-max, weights by channel) and NNCF. The files are kept in the
`--int8` folder; delete one to have it made again.

100 of the photos calibrate and the others measure. A photo's class is the number that starts its
name, as in 281_tabby.jpg. Without photos the samples are crops of the one that comes with cenote,
which serves for timing only.

`--dynamic` runs one file from `quantize_dynamic` in all three. `--reading` calibrates on rendered
lines cut to 320 pixels, and counts the whole new ones that read exactly as in float.
"""

import argparse
import itertools
import logging
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from models import onnxruntime_runner, openvino_runner
from networks import find_models
from onnxruntime import quantization
from PIL import Image, ImageDraw, ImageFont
from timing import PAUSE, describe_machine, format_table, import_openvino, milliseconds, race

import cenote
from cenote.io.images import find_photos
from cenote.quant.report import Fidelity
from cenote.settings import cache_folder
from cenote.support.files import replacing
from cenote.zoo.photos import SAMPLE_PHOTO

NAMES = ("resnet18", "resnet50", "googlenet", "mobilenet_v3_large")
CALIBRATION = 100
RECOGNISERS = ("ppocr_v4_rec", "ppocr_v6_rec")
CALIBRATION_LINES, NEW_LINES = 50, 120
# Runtimes round differently, and a network amplifies that, so two runs of one file differ by
# about the noise of quantizing. A wrong result is as far off as an unrelated one: under 0 dB.
LEAST_SNR = 3


class Photos:
    """Samples in the form that `model` takes, decoded each time they are read."""

    def __init__(self, model: cenote.Model, photos: Sequence[Path | Image.Image]) -> None:
        self.model, self.photos = model, photos

    def __iter__(self) -> Iterator[np.ndarray]:
        return (cenote.zoo.preprocess(photo, self.model) for photo in self.photos)


def split_photos(folder: Path | None) -> tuple[list, list]:
    """Those to calibrate on, spread evenly, and the rest."""
    if folder is None:
        with Image.open(SAMPLE_PHOTO) as cat:
            width, height = cat.size
            crops = [cat.crop((x, x // 2, width - x // 3, height)) for x in range(0, 100, 10)]
        return crops[1:], crops[:1]
    photos = find_photos(folder)
    if len(photos) <= CALIBRATION:
        sys.exit(f"{folder} holds {len(photos)} photos; give more than {CALIBRATION}")
    chosen = {index * len(photos) // CALIBRATION for index in range(CALIBRATION)}
    rest = [photo for index, photo in enumerate(photos) if index not in chosen]
    return [photos[index] for index in sorted(chosen)], rest


def by_cenote(path: Path, samples: Photos, target: Path) -> None:
    cenote.quantize(samples.model, samples).save(target)


def by_onnxruntime(path: Path, samples: Photos, target: Path) -> None:
    class Reader(quantization.CalibrationDataReader):
        batches = ({samples.model.inputs[0].name: x} for x in samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as folder, replacing(target) as temporary:
        prepared, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            result,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,  # what its x86 kernels multiply
        )
        temporary.write_bytes(result.read_bytes())


def by_nncf(path: Path, samples: Photos, target: Path) -> None:
    openvino = import_openvino()  # first, as that keeps NNCF's telemetry off too
    import nncf

    nncf.set_log_level(logging.ERROR)
    arrays = list(samples)
    model = openvino.Core().read_model(path)
    model.reshape(arrays[0].shape)
    small = nncf.quantize(model, nncf.Dataset(arrays), subset_size=len(arrays))
    openvino.save_model(small, target, compress_to_fp16=False)


QUANTIZERS = {
    "cenote": ("cenote.onnx", by_cenote),
    "ONNX Runtime": ("onnxruntime.onnx", by_onnxruntime),
    "OpenVINO": ("nncf.xml", by_nncf),
}


def quantized_files(path: Path, samples: Photos, folder: Path) -> dict[str, Path]:
    files = {}
    for name, (suffix, quantize) in QUANTIZERS.items():
        files[name] = folder / f"{path.stem}.{suffix}"
        if not files[name].exists():
            print(f"quantizing {files[name]}", file=sys.stderr)
            quantize(path, samples, files[name])
    return files


def contestants(
    path: Path, files: dict[str, Path], x: np.ndarray, threads: int
) -> dict[str, Callable[[], Sequence[np.ndarray]]]:
    """Each reads whatever `x` holds when it is called."""
    model, small = (cenote.load(file, threads=threads) for file in (path, files["cenote"]))
    feeds = {model.inputs[0].name: x}
    return {
        "cenote float32": lambda: [model(x)],
        "cenote": lambda: [small(x)],
        "ONNX Runtime": onnxruntime_runner(files["ONNX Runtime"], feeds, threads),
        "OpenVINO": openvino_runner(files["OpenVINO"], feeds, threads),
    }


def measure_speed(
    path: Path,
    files: dict[str, Path],
    others: Photos,
    options: argparse.Namespace,
    exact: bool = True,
) -> Iterator[list[str]]:
    x = next(iter(others))
    for threads in options.threads:
        runners = contestants(path, files, x, threads)
        check_results(files, runners, {others.model.inputs[0].name: x}, exact)
        seconds = race(runners, rounds=options.rounds, pause=PAUSE if threads > 1 else 0)
        ratios = [f"{t / seconds['cenote']:.2f}×" for who, t in seconds.items() if who != "cenote"]
        yield [path.stem, str(threads), *map(milliseconds, seconds.values()), *ratios]


def check_results(
    files: dict[str, Path], runners: dict, feeds: dict[str, np.ndarray], exact: bool
) -> None:
    """Stop unless the results are near each other. With no float steps, cenote's is `exact`."""
    (x,) = feeds.values()
    if exact and not np.array_equal(
        runners["cenote"]()[0], cenote.load(files["cenote"], "reference")(x)
    ):
        sys.exit(f"{files['cenote']}: cenote's kernels differ from its reference")
    for name in ("cenote", "ONNX Runtime"):
        pair = onnxruntime_runner(files[name], feeds, 1)(), [cenote.load(files[name])(x)]
        if (snr := Fidelity.of([pair]).snr) < LEAST_SNR:
            sys.exit(f"{files[name]}: cenote's result is {snr:.1f} dB from ONNX Runtime's")
    expected = runners["cenote float32"]()
    for name in QUANTIZERS:
        if (snr := Fidelity.of([(expected, runners[name]())]).snr) < LEAST_SNR:
            sys.exit(f"{files[name]}: {name}'s result is {snr:.1f} dB from the float model's")


def class_of(photo: Path) -> int:
    if not (number := re.match(r"\d+", photo.name)):
        sys.exit(f"{photo}: the name must start with the class, as in 281_tabby.jpg")
    return int(number[0])


def measure_accuracy(
    path: Path, files: dict[str, Path], others: Photos, options: argparse.Namespace
) -> Iterator[list[str]]:
    classes, x = list(map(class_of, others.photos)), next(iter(others))
    runners = contestants(path, files, x, options.threads[0])
    runners["cenote's file in ONNX Runtime"] = onnxruntime_runner(
        files["cenote"], {others.model.inputs[0].name: x}, options.threads[0]
    )
    rows: dict[str, list[np.ndarray]] = {name: [] for name in runners}
    for sample in others:
        x[...] = sample
        for name, run in runners.items():
            rows[name].append(np.array(run()[0]))
    logits = {name: np.concatenate(found) for name, found in rows.items()}
    top1 = {name: 100 * np.mean(y.argmax(1) == classes) for name, y in logits.items()}
    expected = logits.pop("cenote float32")
    for name, y in logits.items():
        agreement, snr, _ = Fidelity.of([([expected], [y])])
        loss = top1["cenote float32"] - top1[name]
        file = files.get(name, files["cenote"])
        size = sum(part.stat().st_size for part in file.parent.glob(f"{file.stem}.*"))
        shrinks = f"{path.stat().st_size / size:.2f}×"
        yield [path.stem, name, f"{loss:.2f}", f"{agreement:.2%}", f"{snr:.1f}", shrinks]


def measure_dynamic(path: Path, folder: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    if not (file := folder / f"{path.stem}.dynamic.onnx").exists():
        quantization.quantize_dynamic(path, file, op_types_to_quantize=["MatMul", "Gemm"])
    others = Photos(cenote.load(path), split_photos(None)[1])
    yield from measure_speed(path, dict.fromkeys(QUANTIZERS, file), others, options, exact=False)


def text_lines(count: int) -> Iterator[np.ndarray]:
    """Words of Python's manual and numbers, cropped and scaled as a text detector leaves them."""
    from pydoc_data.topics import topics

    rng, words = random.Random(0), re.findall(r"[A-Za-z]{2,}[,.]?", topics["execmodel"])
    words += (str(rng.randrange(10**5)) for _ in range(len(words) // 6))
    for _ in range(count):
        text = " ".join(rng.choices(words, k=rng.randrange(3, 8)))
        font, margin = ImageFont.load_default(rng.randrange(18, 28)), rng.randrange(3, 7)
        left, top, right, bottom = font.getbbox(text)
        line = Image.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), "white")
        ImageDraw.Draw(line).text((margin - left, margin - top), text, "black", font)
        pixels = np.array(line.resize((48 * line.width // line.height, 48), Image.BILINEAR), "f4")
        yield pixels.transpose(2, 0, 1)[None] / 127.5 - 1


def at_width(line: np.ndarray, width: int) -> np.ndarray:
    return np.pad(line[..., :width], [(0, 0)] * 3 + [(0, max(width - line.shape[-1], 0))])


def text_of(scores: np.ndarray) -> list[int]:
    return [letter for letter, _ in itertools.groupby(scores[0].argmax(-1)) if letter]


def measure_reading(path: Path, folder: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    lines = list(text_lines(CALIBRATION_LINES + NEW_LINES))
    if not (file := folder / f"{path.stem}.cenote.onnx").exists():
        samples = (at_width(line, 320) for line in lines[:CALIBRATION_LINES])
        cenote.quantize(cenote.load(path), samples).save(file)
    # RapidOCR sorts its lines, and pads each six to the widest of them.
    new = sorted(lines[CALIBRATION_LINES:], key=np.size)
    new = [at_width(x, max(new[i // 6 * 6 + 5].shape[-1], 320)) for i, x in enumerate(new)]
    models = [cenote.load(each) for each in (path, file)]
    same = np.mean([text_of(models[0](x)) == text_of(models[1](x)) for x in new])
    for threads in options.threads:
        x, models = new[len(new) // 2], [cenote.load(f, threads=threads) for f in (path, file)]
        runners = {"float32": partial(models[0], x), "int8": partial(models[1], x)}
        slow, fast = race(runners, rounds=options.rounds, pause=PAUSE * (threads > 1)).values()
        times = [milliseconds(slow), milliseconds(fast), f"{slow / fast:.2f}×"]
        yield [path.stem, str(threads), f"{same:.1%}", *times]


def measure_photos(path: Path, folder: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    model, measure = cenote.load(path), measure_accuracy if options.accuracy else measure_speed
    samples, others = (Photos(model, part) for part in split_photos(options.photos))
    return measure(path, quantized_files(path, samples, folder), others, options)


READING = (
    ["model", "threads", "lines as in float", "float32", "int8", "over float32"],
    f"Of {NEW_LINES} new lines, and milliseconds for the one of median width.",
)
SPEED = (
    ["model", "threads", "cenote float32", *QUANTIZERS, "over float32", "over ORT", "over OV"],
    "Milliseconds a call at batch 1, in int8 but for the first, and cenote's int8 speed-ups.",
)
ACCURACY = (
    ["model", "int8 by", "top-1 lost", "agreement", "SNR dB", "file shrinks"],
    "Against the float model, on photos that did not calibrate. Top-1 is in points.",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--models", type=Path, metavar="DIR", help="a folder of NAME.onnx files")
    parser.add_argument("--int8", type=Path, metavar="DIR", help="where quantized files are kept")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="more than 100 photos")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--accuracy", action="store_true", help="measure that, and not speed")
    kinds.add_argument("--dynamic", action="store_true", help="ranges found in each run")
    kinds.add_argument("--reading", action="store_true", help="text recognisers")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.accuracy and not (options.photos and options.models):
        parser.error("--accuracy needs --photos, and trained models in --models")

    measure, names, table = measure_photos, NAMES, ACCURACY if options.accuracy else SPEED
    if options.dynamic:
        measure, names = measure_dynamic, ("vit_small",)
    elif options.reading:
        measure, names, table = measure_reading, RECOGNISERS, READING
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        # What is kept unasked must not depend on the options, or a later run would misuse it.
        usual = not (options.photos or options.models)
        folder = options.int8 or (cache_folder() / "benchmark-int8" if usual else Path(scratch))
        folder.mkdir(parents=True, exist_ok=True)
        for path in find_models(options.names or list(names), options.models):
            try:
                for row in measure(path, folder, options):
                    print(*row, file=sys.stderr)
                    rows.append(row)
            except cenote.CenoteError as error:
                sys.exit(f"{path}: {error}")
    header, legend = table
    print(describe_machine("onnxruntime", "openvino", "nncf"), end="\n\n")
    print(format_table(header, rows), legend, sep="\n\n")


if __name__ == "__main__":
    main()
