"""Detectors with their post-processing, on a stream of different photos, beside ONNX Runtime.

    pip install --no-deps --target APPS ultralytics==8.4.190 opencv-python-headless \\
        transformers 'tokenizers<0.24' regex
    python benchmarks/detectors.py --packages APPS [NAME ...]

DETR has its trained weights. The others have seeded ones, with batch norms tuned on photos so that
their counts of boxes vary, and thresholds that suit those weights. Exports are kept in --models.
Both runtimes must find the same boxes, and no heavy op of cenote's may run on NumPy.
"""

import argparse
import contextlib
import io
import itertools
import os
import random
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from applications import random_photo
from timing import PAUSE, describe_machine, format_table, milliseconds

import cenote
from cenote.settings import cache_folder

sys.path.append(str(Path(__file__).resolve().parents[1]))

SMALL = {"min_size": 320, "max_size": 480}
TORCHVISION = {
    "ssdlite": ("ssdlite320_mobilenet_v3_large", {"score_thresh": 0.04}),
    "retinanet": ("retinanet_resnet50_fpn", SMALL | {"score_thresh": 0.3}),
    "faster_rcnn": ("fasterrcnn_mobilenet_v3_large_320_fpn", {"box_score_thresh": 0.016}),
    "mask_rcnn": (
        "maskrcnn_resnet50_fpn",
        SMALL
        | {"rpn_post_nms_top_n_test": 200, "box_detections_per_img": 20, "box_score_thresh": 0.045},
    ),
}
NAMES = ("yolo", "rt_detr", "detr", *TORCHVISION)
WARM_UP = 6


def photos(name: str, seed: str, count: int, packages: Path) -> list[np.ndarray]:
    rng, side = random.Random(seed), 640 if name == "yolo" else 320
    images = [np.asarray(random_photo(rng, packages).resize((side, side))) for _ in range(count)]
    planes = [np.ascontiguousarray(x.transpose(2, 0, 1) / np.float32(255)) for x in images]
    return planes if name in TORCHVISION else [x[None] for x in planes]


def tune(network, batch) -> None:
    """Give each batch norm the statistics of this batch."""
    import torch

    for layer in network.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        network(batch)
    network.eval()


def spread(network, layer, batch) -> None:
    """Scale a last layer so that its logits, which are all but equal as built, vary by about 1."""
    import torch

    logits = []
    with layer.register_forward_hook(lambda _, __, y: logits.append(y.ravel())), torch.no_grad():
        network(batch)
        layer.weight /= torch.cat(logits).std()


def export(name: str, path: Path, packages: Path) -> None:
    import torch

    from tests.peers import detection_models

    models = detection_models()
    samples = [torch.from_numpy(x) for x in photos(name, "tuning", 4, packages)]
    torch.manual_seed(0)
    if name in TORCHVISION:
        architecture, options = TORCHVISION[name]
        network = getattr(models, architecture)(weights=None, weights_backbone=None, **options)
        tune(network, samples)
        if name == "retinanet":
            spread(network, network.head.classification_head.cls_logits, samples[:1])
        torch.onnx.export(network, (samples[:1],), path, dynamo=False, opset_version=17)
    elif name == "detr":
        from transformers import DetrForObjectDetection

        trained = "facebook/detr-resnet-50"
        network = DetrForObjectDetection.from_pretrained(trained, use_kernels=False).eval()
        network.register_forward_hook(lambda _, __, found: (found.logits, found.pred_boxes))
        torch.onnx.export(network, (samples[0],), path, dynamo=False, opset_version=17)
    else:
        from ultralytics import RTDETR, YOLO

        model = YOLO("yolov8n.yaml") if name == "yolo" else RTDETR("rtdetr-l.yaml")
        if name == "yolo":  # as built, it is sure that there is nothing anywhere
            for branch in model.model.model[-1].cv3:
                branch[-1].bias.data.fill_(-3)
        tune(model.model, torch.cat(samples))
        options = {"nms": True} if name == "yolo" else {"imgsz": 320}
        with contextlib.chdir(path.parent):
            Path(model.export(format="onnx", simplify=False, **options)).replace(path.name)


def detections(name: str, outputs: list[np.ndarray]) -> np.ndarray:
    """A row for each box, with all that is said about it."""
    if name not in TORCHVISION:
        return np.concatenate([y[0] for y in outputs], axis=1)
    return np.column_stack([y.mean((1, 2, 3)) if y.ndim == 4 else y for y in outputs])


def share_found(ours: np.ndarray, theirs: np.ndarray) -> tuple[int, int]:
    """How many rows have their like on the other side, and of how many.

    Order is left aside: seeded weights give scores so close that the last bits rank them.
    """
    allowed = 1e-3 * np.abs(theirs).max(axis=0, initial=0)
    alike = (np.abs(ours[:, None] - theirs) <= allowed).all(axis=2)
    return alike.any(axis=0).sum() + alike.any(axis=1).sum(), len(ours) + len(theirs)


def measure(name: str, path: Path, options: argparse.Namespace) -> list[str]:
    import onnxruntime

    from tests.heavy_ops import no_heavy_op_on_numpy

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
    session = onnxruntime.InferenceSession(path, settings)
    model = cenote.load(path, threads=options.threads)
    port = model.inputs[0].name
    runners = {
        "onnxruntime": lambda x: session.run(None, {port: x}),
        "cenote": lambda x: list(model.run({port: x}).values()),
    }
    for x, run in itertools.product(photos(name, "", WARM_UP, options.packages), runners.values()):
        run(x)
    seconds, rows = dict.fromkeys(runners, 0.0), {side: [] for side in runners}
    for turn in range(options.rounds):
        stream = photos(name, f"round {turn}", options.photos, options.packages)
        for side in list(runners)[:: 1 if turn % 2 else -1]:
            time.sleep(PAUSE)
            start = time.perf_counter()
            with no_heavy_op_on_numpy():
                outputs = list(map(runners[side], stream))
            seconds[side] += time.perf_counter() - start
            rows[side] += [detections(name, each) for each in outputs]
    found, total = np.sum(list(map(share_found, rows["cenote"], rows["onnxruntime"])), axis=0)
    if not total or found < 0.98 * total:
        sys.exit(f"{name}: {found} of {total} boxes are found by both runtimes")
    theirs, ours = (each / len(rows["cenote"]) for each in seconds.values())
    counts = [np.count_nonzero(each.any(axis=1)) for each in rows["onnxruntime"]]
    return [
        name,
        f"{min(counts)}–{max(counts)}",
        f"{found / total:.1%}",
        *map(milliseconds, (theirs, ours)),
        f"{theirs / ours:.2f}×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--packages", type=Path, required=True, metavar="APPS")
    parser.add_argument("--models", type=Path, default=cache_folder() / "benchmark-models")
    parser.add_argument("--export", action="store_true", help="only write the models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--photos", type=int, default=6, help="in a round")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(NAMES)):
        sys.exit(f"unknown detectors {unknown}; use any of {', '.join(NAMES)}")
    options.packages = options.packages.resolve()
    sys.path.append(str(options.packages))
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}
    options.models.mkdir(parents=True, exist_ok=True)
    paths = {name: options.models.resolve() / f"{name}.onnx" for name in options.names or NAMES}
    for name in (name for name, path in paths.items() if not path.exists()):
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            export(name, paths[name], options.packages)
    if not options.export:
        rows = [measure(name, path, options) for name, path in paths.items()]
        print(describe_machine("onnxruntime"), f"{options.threads} threads", sep=", ", end="\n\n")
        header = ["detector", "boxes", "alike", "ONNX Runtime, ms", "cenote, ms", "speed-up"]
        print(format_table(header, rows))


if __name__ == "__main__":
    main()
