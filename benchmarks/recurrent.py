"""Recurrent layers beside ONNX Runtime: python benchmarks/recurrent.py [--threads N] [FOLDER]

FOLDER may hold silero-vad's silero_vad_16k_sequence.onnx, and ddddocr's common.onnx and
common_old.onnx, which are then timed whole.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from timing import PAUSE, check_agreement, describe_machine, format_table, milliseconds, race

import cenote

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# The op, directions, steps, batch and hidden units.
LAYERS = [
    ("LSTM", 1, 5000, 1, 64),
    ("LSTM", 2, 80, 1, 256),
    ("LSTM", 2, 80, 6, 48),
    ("LSTM", 1, 100, 32, 512),
    ("LSTM", 1, 100, 1, 1024),
    ("GRU", 1, 1000, 1, 128),
    ("GRU", 2, 200, 16, 200),
    ("RNN", 1, 1000, 4, 256),
]
STATE = (1, 1, 128)
# Each file's input shapes, and the tolerance: dynamic quantization amplifies a rounding.
FILES = {
    "silero_vad_16k_sequence.onnx": ([(3000, 576), STATE, STATE], 1e-3),
    "common.onnx": ([(1, 1, 64, 260)], 1e-4),
    "common_old.onnx": ([(1, 1, 64, 260)], 5e-2),
}

rng = np.random.default_rng(0)


def write_layer(path, op, sides, hidden):
    options = f'hidden_size={hidden}, direction="{"bidirectional" if sides > 1 else "forward"}"'
    options += ", linear_before_reset=1" * (op == "GRU")
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 20]> layer (float[T,N,{hidden}] x) => (float[] y) '
        f"{{ y = {op}<{options}>(x, w, r, b) }}"
    )
    rows = GATES[op] * hidden
    for name, shape in {"w": (rows, hidden), "r": (rows, hidden), "b": (2 * rows,)}.items():
        weight = rng.uniform(-1, 1, (sides, *shape)) / hidden**0.5
        model.graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), name))
    onnx.save(model, path)


def measure(name, path, shapes, tolerance, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session, model = onnxruntime.InferenceSession(path, options), cenote.load(path, threads=threads)
    pairs = zip(model.inputs, shapes, strict=True)
    feed = {port.name: rng.random(shape, np.float32) - 0.5 for port, shape in pairs}
    runners = {
        "cenote": lambda: model.run(feed)[model.output_names[0]],
        "onnxruntime": lambda: session.run(None, feed)[0],
    }
    check_agreement({key: run() for key, run in runners.items()}, "onnxruntime", tolerance)
    ours, theirs = race(runners, rounds=3, pause=PAUSE * (threads > 1)).values()
    return [name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for index, (op, sides, steps, batch, hidden) in enumerate(LAYERS):
            write_layer(path := Path(folder, f"{index}.onnx"), op, sides, hidden)
            name = f"{'Bi' * (sides > 1)}{op} of {hidden}, {steps} steps, batch {batch}"
            rows.append(measure(name, path, [(steps, batch, hidden)], 1e-4, arguments.threads))
    for name, case in FILES.items() if arguments.folder else ():
        rows.append(measure(name, arguments.folder / name, *case, arguments.threads))
    print(describe_machine("onnxruntime"))
    print(format_table([f"ms, {arguments.threads} threads", "cenote", "ONNX Runtime", ""], rows))


if __name__ == "__main__":
    main()
