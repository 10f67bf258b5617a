"""Race cenote against ONNX Runtime, OpenVINO, ncnn and PyTorch on whole models.

    python benchmarks/models.py                                # nine CNNs, exported on first use
    python benchmarks/models.py --others                       # YOLO, PP-OCR, U-Net, ViT and more
    python benchmarks/models.py resnet18 --threads 1 4 --batch 8
    python benchmarks/models.py --models DIR --shape 1,3,736,736   # any ONNX files
    python benchmarks/models.py --precision strict
    python benchmarks/models.py --precision bfloat16           # against OpenVINO alone
    python benchmarks/models.py --avx2                         # so too: it can be held to AVX2

All get the same NumPy input, and must agree before they are timed. PyTorch takes part for the
names that torchvision knows, with the weights in NAME.safetensors beside NAME.onnx. ncnn takes
part at a batch of 1, where its converter, pnnx, gives a network that agrees with the others.
"""

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from networks import OTHERS, PACKAGED, find_models
from safetensors.torch import load_file
from timing import (
    PAUSE,
    Runner,
    check_agreement,
    describe_machine,
    format_table,
    import_openvino,
    milliseconds,
    race,
)

import cenote
from cenote.cli.examples import example_inputs
from cenote.settings import cache_folder

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.peers import import_torchvision
from tests.zoo.peers import torchvision_model

RIVALS = ("ONNX Runtime", "OpenVINO", "ncnn")
MEMORY_FORMATS = {"PyTorch NCHW": torch.contiguous_format, "PyTorch NHWC": torch.channels_last}
# Random weights magnify bfloat16's rounding, in OpenVINO as in cenote.
TOLERANCES = {"float32": 1e-4, "strict": 1e-4, "bfloat16": 0.25}
CONTESTANTS = ("cenote", *RIVALS, *MEMORY_FORMATS)


def onnxruntime_runner(path: Path, feeds: dict[str, np.ndarray], threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def openvino_runner(
    path: Path, feeds: dict[str, np.ndarray], threads: int, precision: str = "float32"
) -> Runner:
    core = import_openvino().Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in feeds.items()})  # fixed shapes are faster
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Its default is bfloat16 where the CPU has that.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
        # Left alone, it uses one thread a core even when asked for more.
        "ENABLE_HYPER_THREADING": threads > 1,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True).to_tuple()


def ncnn_runner(path: Path, feeds: dict[str, np.ndarray], threads: int) -> Runner | None:
    """None if pnnx cannot convert the file."""
    import ncnn

    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in feeds.values())
    folder = cache_folder() / "benchmark-models" / "ncnn"
    stem = folder / f"{path.stem} {path.stat().st_mtime_ns} {shapes}"
    layers, weights = Path(f"{stem}.param"), Path(f"{stem}.bin")
    if not layers.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # it writes beside its input
            shutil.copy(path, Path(scratch, "net.onnx"))
            pnnx = Path(sysconfig.get_path("scripts"), "pnnx")
            command = [pnnx, "net.onnx", f"inputshape={shapes}", "fp16=0"]
            if subprocess.run(command, cwd=scratch, capture_output=True).returncode:
                return None
            Path(scratch, "net.ncnn.bin").replace(weights)
            Path(scratch, "net.ncnn.param").replace(layers)
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "bf16_packed"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(layers)) or net.load_model(str(weights)):
        return None

    def run() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for name, x in zip(net.input_names(), feeds.values(), strict=True):
                extractor.input(name, ncnn.Mat(x[0]).clone())
            return [np.array(extractor.extract(name)[1])[None] for name in net.output_names()]

    return run


def agrees(runner: Runner | None, expected: list[np.ndarray], tolerance: float) -> bool:
    return (
        runner is not None
        and len(outputs := runner()) == len(expected)
        and all(
            y.size == wanted.size
            and np.abs(y.ravel() - wanted.ravel()).max() <= tolerance * np.abs(wanted).max()
            for y, wanted in zip(outputs, expected, strict=True)
        )
    )


def torch_runners(path: Path, x: np.ndarray, threads: int) -> Iterator[tuple[str, Runner]]:
    weights = path.with_suffix(".safetensors")
    if not weights.exists() or path.stem not in import_torchvision().models.list_models():
        return
    torch.set_num_threads(threads)

    @torch.inference_mode()
    def run(module: torch.nn.Module, tensor: torch.Tensor) -> list[np.ndarray]:
        return [module(tensor).numpy()]

    for label, memory_format in MEMORY_FORMATS.items():
        module = torchvision_model(path.stem)
        module.load_state_dict(load_file(weights))
        tensor = torch.from_numpy(x).contiguous(memory_format=memory_format)
        yield label, functools.partial(run, module.to(memory_format=memory_format), tensor)


def measure(path: Path, threads: int, options: argparse.Namespace) -> tuple[list[str], float]:
    """A row of the table, and the speed-up."""
    model = cenote.load(path, threads=threads, precision=options.precision)
    usual = [PACKAGED[path.stem][2]] if path.stem in PACKAGED else []
    inputs = example_inputs(model, options.batch, options.shape or usual)
    feeds = {port.name: x for port, x in zip(model.inputs, inputs, strict=True)}
    runners = {
        "cenote": lambda: list(model.run(feeds).values()),
        "ONNX Runtime": onnxruntime_runner(path, feeds, threads),
        "OpenVINO": openvino_runner(path, feeds, threads, options.precision),
    }
    openvino_only = options.avx2 or options.precision == "bfloat16"
    if not (options.no_torch or openvino_only):
        runners.update(torch_runners(path, inputs[0], threads))
    tolerance = options.tolerance or TOLERANCES[options.precision]
    for outputs in zip(*(run() for run in runners.values()), strict=True):
        check_agreement(dict(zip(runners, outputs, strict=True)), "ONNX Runtime", tolerance)
    if openvino_only:
        del runners["ONNX Runtime"]
    elif len(inputs[0]) == 1:
        # Its F(6,3) and its approximate functions are given a wider margin.
        if agrees(
            run := ncnn_runner(path, feeds, threads), runners["ONNX Runtime"](), 10 * tolerance
        ):
            runners["ncnn"] = run
        else:
            print(f"{path.stem}: ncnn cannot run it, or gives other results", file=sys.stderr)
    seconds = race(runners, rounds=options.rounds, pause=PAUSE if threads > 1 else 0)
    ratio = min(seconds[rival] for rival in RIVALS if rival in seconds) / seconds["cenote"]
    times = [milliseconds(seconds.get(name)) for name in CONTESTANTS]
    return [path.stem, str(len(inputs[0])), str(threads), *times, f"{ratio:.2f}×"], ratio


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="which models (default: all)")
    parser.add_argument("--others", action="store_true", help="models outside the zoo")
    parser.add_argument("--models", type=Path, metavar="DIR", help="a folder of NAME.onnx files")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch", type=int, help="default: 1")
    parser.add_argument("--shape", action="append", metavar="[NAME=]SIZES", help="of an open input")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tolerance", type=float, help="of the largest output")
    parser.add_argument("--precision", choices=TOLERANCES, default="float32")
    parser.add_argument("--avx2", action="store_true", help="hold all to AVX2")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(CENOTE_CPU="avx2", ONEDNN_MAX_CPU_ISA="AVX2")

    rows, ratios = [], {threads: [] for threads in options.threads}
    for path in find_models(list(OTHERS) if options.others else options.names, options.models):
        for threads in options.threads:
            try:
                row, ratio = measure(path, threads, options)
            except cenote.CenoteError as error:
                sys.exit(f"{path}: {error}")
            rows.append(row)
            ratios[threads].append(ratio)
            print(*row, file=sys.stderr)
    print(describe_machine("onnxruntime", "openvino", "ncnn", "torch"), end="\n\n")
    print(format_table(["model", "batch", "threads", *CONTESTANTS, "speed-up"], rows))
    print("\nMilliseconds a call. The speed-up is over the fastest of the three runtimes.")
    for threads, values in ratios.items():
        print(f"Geometric mean with threads={threads}: {statistics.geometric_mean(values):.2f}×")


if __name__ == "__main__":
    main()
