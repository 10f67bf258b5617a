"""Race exported objects against the same models in Python, and time a whole process's answer.

    python benchmarks/exported.py                      # nine CNNs and an int8 ResNet-18
    python benchmarks/exported.py resnet18 --threads 1 4
    python benchmarks/exported.py --models DIR         # any ONNX files of one input and one output

It needs `cc`. An object must give the same bits as Python before it is timed. The first model is
also exported with the default options, for its size and for the time from start to answer.
"""

import argparse
import ctypes
import functools
import mmap
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from networks import find_models
from timing import check_agreement, describe_machine, format_table, milliseconds, race

import cenote
from cenote.cli.examples import example_inputs
from cenote.loading import read_source
from cenote.runtime.exporting import export

DRIVER = Path(__file__).resolve().parents[1] / "tests/backends/cpu/export/driver.c"
# As the driver does: read the input, run once on one thread, and write the output.
PEER = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
x = numpy.fromfile("x", "float32").reshape([int(size) for size in sys.argv[2:]])
session.run(None, {session.get_inputs()[0].name: x})[0].tofile("theirs")
"""


def steady(path: Path, counts: list[int], rounds: int, folder: Path) -> list[str]:
    (x,) = example_inputs(model := cenote.load(path, threads=counts[0]), 1, ())
    model.export(folder / "net", cpu="native", threads=counts)
    file = folder / f"{path.stem}.so"
    subprocess.check_call(["cc", "-shared", "net.o", "-pthread", "-o", file], cwd=folder)
    library = ctypes.CDLL(file)
    file.unlink()
    library.net_workspace_bytes.restype = ctypes.c_size_t
    # Plain pages, as a C program would get. NumPy asks for huge ones.
    pages = mmap.mmap(-1, library.net_workspace_bytes(), mmap.MAP_PRIVATE)
    workspace, cells = np.frombuffer(pages, np.uint8).ctypes, [path.stem]
    for threads in counts:
        (model := cenote.load(path, threads=threads)).plan_for(x)
        y = np.empty_like(expected := model(x))
        ports = (ctypes.pointer(ctypes.c_void_p(array.ctypes.data)) for array in (x, y))
        run = functools.partial(library.net_run, *ports, workspace, threads)
        if status := run():
            sys.exit(f"{path.stem} gives status {status}")
        check_agreement({"Python": expected, "the object": y}, "Python", tolerance=0)
        runners = {"Python": functools.partial(model, x), "object": run}
        python, exported = race(runners, rounds=rounds, pause=0.01).values()
        cells += [milliseconds(python), milliseconds(exported), f"{exported / python:.3f}"]
    return cells


def start_up(path: Path, rounds: int, folder: Path) -> str:
    (x,) = example_inputs(cenote.load(path), 1, ())
    done = export(read_source(path, "pretrained"), folder / "net")
    x.tofile(folder / "x")
    subprocess.check_call(["cc", "-I.", DRIVER, "net.o", "-pthread", "-o", "driver"], cwd=folder)
    commands = {
        "ours": [folder / "driver", "1", "x", "ours"],
        "theirs": [sys.executable, "-c", PEER, path.resolve(), *map(str, x.shape)],
    }
    start = functools.partial(subprocess.check_call, cwd=folder)
    runners = {name: functools.partial(start, command) for name, command in commands.items()}
    ours, theirs = race(runners, rounds=rounds, pause=0).values()
    check_agreement({name: np.fromfile(folder / name, np.float32) for name in commands}, "theirs")
    return (
        f"{path.stem}, for {done.interface.notes['cpu']}: "
        f"{(done.nbytes - done.weight_bytes) / 1e3:.0f} KB of code and tables beside "
        f"{done.weight_bytes / 1e6:.1f} MB of weights.\nFrom start to answer: "
        f"{milliseconds(ours)} ms; Python with ONNX Runtime {milliseconds(theirs)} ms, "
        f"{theirs / ours:.0f} times as long."
    )


def quantized(path: Path, folder: Path) -> Path:
    model = cenote.load(path)
    samples = np.random.default_rng(0).standard_normal((4, 1, *model.inputs[0].shape[1:]), "f")
    cenote.quantize(model, list(samples), correct_bias=False).save(
        file := folder / f"{path.stem}_int8.onnx"
    )
    return file


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="which models (default: all)")
    parser.add_argument("--models", type=Path, metavar="DIR", help="a folder of NAME.onnx files")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    paths = find_models(options.names, options.models)
    print(describe_machine("onnxruntime"), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(start_up(paths[0], options.rounds, folder), end="\n\n", flush=True)
        paths += [quantized(path, folder) for path in paths if path.stem == "resnet18"]
        rows = [steady(path, options.threads, options.rounds, folder) for path in paths]
    columns = [f"{what}, {n}" for n in options.threads for what in ("Python", "object", "ratio")]
    print("Milliseconds a call, by the number of threads:\n")
    print(format_table(["model", *columns], rows))


if __name__ == "__main__":
    main()
