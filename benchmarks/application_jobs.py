"""Programs written for ONNX Runtime, which applications.py runs. They know nothing of cenote.

    python benchmarks/application_jobs.py JOB FOLDER

A job works through the files in FOLDER, and prints its answers as one line of JSON.
"""

import json
import sys
from pathlib import Path


def rapidocr(files):
    from rapidocr import RapidOCR

    engine = RapidOCR()
    return [[list(page.txts or ()), list(page.scores or ())] for page in map(engine, files)]


def rapidocr_onnxruntime(files):
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR()
    return [[line[1:] for line in engine(file)[0] or ()] for file in files]


def ddddocr(files):
    from ddddocr import DdddOcr

    reader = DdddOcr(show_ad=False)
    return [reader.classification(file.read_bytes()) for file in files]


def magika(files):
    from magika import Magika

    return [[str(found.output.label), found.score] for found in Magika().identify_paths(files)]


def nudenet(files):
    from nudenet import NudeDetector

    detector = NudeDetector()
    return [[[x["class"], x["score"], x["box"]] for x in detector.detect(str(f))] for f in files]


def silero_vad(files):
    import numpy as np
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    return [get_speech_timestamps(torch.from_numpy(np.load(file)), model) for file in files]


def ultralytics(files):
    from ultralytics import YOLO

    model = YOLO(files[0].parents[1] / "yolo.onnx", task="detect")
    results = [model(file, verbose=False)[0].boxes for file in files]
    return [sorted(boxes.conf.tolist())[-5:] for boxes in results]


if __name__ == "__main__":
    job, folder = sys.argv[1:]
    print(json.dumps(globals()[job](sorted(Path(folder).iterdir())), default=float))
