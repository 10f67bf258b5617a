"""Recurrent layers and other single ONNX ops beside ONNX Runtime.

python benchmarks/onnx_ops.py [--threads N] [--only WORD] [--models FOLDER]

The folder holds silero-vad's silero_vad_16k_sequence.onnx, and ddddocr's common.onnx and
common_old.onnx, which are timed whole.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from timing import PAUSE, check_agreement, describe_machine, format_table, milliseconds, race

import cenote

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# The op, directions, steps, batch and hidden units.
LAYERS = [
    ("LSTM", 1, 5000, 1, 64),
    ("LSTM", 2, 80, 1, 256),
    ("LSTM", 2, 80, 6, 48),
    ("LSTM", 1, 50, 32, 512),
    ("LSTM", 1, 100, 1, 1024),
    ("GRU", 1, 1000, 1, 128),
    ("GRU", 2, 200, 16, 200),
    ("RNN", 1, 1000, 4, 256),
]
# Each file's input shapes, and the tolerance: dynamic quantization amplifies a rounding.
FILES = {
    "silero_vad_16k_sequence.onnx": ([(3000, 576), (1, 1, 128), (1, 1, 128)], 1e-3),
    "common.onnx": ([(1, 1, 64, 260)], 1e-4),
    "common_old.onnx": ([(1, 1, 64, 260)], 5e-2),
}

rng = np.random.default_rng(0)


def noise(*shape, reach=1.0):
    return rng.uniform(-reach, reach, shape).astype(np.float32)


def layers():
    for op, sides, steps, batch, hidden in LAYERS:
        options = f'hidden_size={hidden}, direction="{"bidirectional" if sides > 1 else "forward"}"'
        options += ", linear_before_reset=1" * (op == "GRU")
        rows = GATES[op] * hidden
        shapes = {"w": (rows, hidden), "r": (rows, hidden), "b": (2 * rows,)}
        yield (
            f"{'Bi' * (sides > 1)}{op} of {hidden}, {steps} steps, batch {batch}",
            f"{op}<{options}>(x, w, r, b)",
            {"x": noise(steps, batch, hidden)},
            {name: noise(sides, *shape, reach=hidden**-0.5) for name, shape in shapes.items()},
        )


def others():
    """A name, a node, its inputs and its weights."""
    corners = np.sort(rng.uniform(0, 100, (300, 2, 2)), 1).reshape(-1, 4).astype(np.float32)
    regions = {"x": noise(1, 256, 100, 100), "b": corners, "i": np.zeros(300, np.int64)}
    for samples in (2, 0):
        options = f"output_height=7, output_width=7, sampling_ratio={samples}"
        yield f"RoiAlign, 300 boxes, ratio {samples}", f"RoiAlign<{options}>(x, b, i)", regions, {}
    for name, image, grid in (
        ("deformable attention", (8, 32, 80, 80), (8, 300, 4, 2)),
        ("features", (1, 64, 128, 128), (1, 128, 128, 2)),
        ("a photo", (1, 3, 512, 512), (1, 512, 512, 2)),
    ):
        yield f"GridSample, {name}", "GridSample(x, g)", {"x": noise(*image), "g": noise(*grid)}, {}
    inputs = {"x": noise(1, 128, 40, 40), "o": noise(1, 18, 40, 40, reach=3)}
    weights = {"w": noise(128, 128, 3, 3)}
    yield "DeformConv 3×3, 128 at 40×40", "DeformConv<pads=[1,1,1,1]>(x, w, o)", inputs, weights
    cells = np.arange(12_544) * 4 + rng.integers(0, 4, (1, 64, 12_544))
    inputs = {"x": noise(1, 64, 50_176), "i": cells, "u": noise(*cells.shape)}
    yield "ScatterElements, as unpooling", "ScatterElements<axis=2>(x, i, u)", inputs, {}
    inputs = {"x": inputs["x"], "i": cells}
    yield "GatherElements", "GatherElements<axis=2>(x, i)", inputs, {}
    inputs = {"x": noise(30_000, 256), "i": rng.integers(0, 30_000, 5000)}
    yield "Gather, rows of 256", "Gather(x, i)", inputs, {}
    inputs = {"x": noise(300, 300, 4), "i": rng.integers(0, 300, (50_000, 2))}
    yield "GatherND, rows of 4", "GatherND(x, i)", inputs, {}
    yield "CumSum", "CumSum(x, a)", {"x": noise(8, 300, 300)}, {"a": np.array(1)}
    yield "Sin", "Sin(x)", {"x": noise(1, 128, 50, 50, reach=100)}, {}
    inputs = {"q": noise(1, 100, 256), "x": noise(1, 256, 80, 80)}
    yield "Einsum, masks", 'Einsum<equation="bqc,bchw->bqhw">(q, x)', inputs, {}
    inputs = {"x": noise(1, 32 * 9, 64 * 64)}
    weights = {"s": np.array([64, 64]), "k": np.array([3, 3])}
    yield "Col2Im 3×3", "Col2Im<pads=[1,1,1,1]>(x, s, k)", inputs, weights
    inputs = {name: noise(1, 8, 400, 32) for name in "qkv"}
    yield "Attention, 400 tokens", "Attention(q, k, v)", inputs, {}


def write_model(path, node, inputs, weights):
    opset = 23 if node.startswith("Attention") else 20  # the peer has no RoiAlign for 23
    header = f'<ir_version: 11, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g () => (y) {{ y = {node} }}")
    for name, x in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, x.shape))
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path)


def measure(name, path, arrays, tolerance, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session, model = onnxruntime.InferenceSession(path, options), cenote.load(path, threads=threads)
    feed = {port.name: x for port, x in zip(model.inputs, arrays, strict=True)}
    runners = {
        "cenote": lambda: model.run(feed)[model.output_names[0]],
        "onnxruntime": lambda: session.run(None, feed)[0],
    }
    check_agreement({key: run() for key, run in runners.items()}, "onnxruntime", tolerance)
    ours, theirs = race(runners, rounds=3, turn=0.1, pause=PAUSE * (threads > 1)).values()
    return [name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="")
    parser.add_argument("--models", type=Path)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, node, inputs, weights) in enumerate([*layers(), *others()]):
            if arguments.only in name:
                write_model(path := Path(folder, f"{index}.onnx"), node, inputs, weights)
                rows.append(measure(name, path, inputs.values(), 1e-4, arguments.threads))
    for name, (shapes, tolerance) in FILES.items() if arguments.models else ():
        arrays = [noise(*shape, reach=0.5) for shape in shapes]
        rows.append(measure(name, arguments.models / name, arrays, tolerance, arguments.threads))
    print(describe_machine("onnxruntime"))
    print(format_table([f"ms, {arguments.threads} threads", "cenote", "ONNX Runtime", ""], rows))


if __name__ == "__main__":
    main()
