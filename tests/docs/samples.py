"""The files that the docs' examples take for granted, and stand-ins for what they download."""

import shutil

import numpy as np
import onnx
import tifffile
import torch
import xarray as xr
from PIL import Image

import cenote
from cenote.zoo.catalog import find
from tests.peers import import_torchvision

CLASSIFIER = """
<ir_version: 8, opset_import: ["": 17]>
net (float[batch, 3, height, width] input) => (float[batch, 10] logits) {
    sums = Conv <strides = [2, 2]> (input, filters)
    features = Relu (sums)
    means = GlobalAveragePool (features)
    flat = Flatten (means)
    logits = MatMul (flat, weight)
}
"""
SEGMENTER = """
<ir_version: 8, opset_import: ["": 17]>
unet (uint16[batch, 1, height, width] input) => (int64[batch, height, width] classes)
<float[2, 1, 1, 3] filters = {1, -2, 1, -1, 2, -1}> {
    counts = Cast <to = 1> (input)
    scores = Conv <pads = [0, 1, 0, 1]> (counts, filters)
    classes = ArgMax <axis = 1, keepdims = 0> (scores)
}
"""


def write_files(folder):
    rng = np.random.default_rng(0)
    shutil.copy(cenote.zoo.SAMPLE_PHOTO, folder / "cat.jpg")
    (folder / "photos").mkdir()
    with Image.open(cenote.zoo.SAMPLE_PHOTO) as cat:
        for turns in range(4):
            cat.rotate(90 * turns).save(folder / "photos" / f"{turns}.jpg")
        for index in range(4):
            (pets := folder / "pets" / ("cat", "dog")[index % 2]).mkdir(parents=True, exist_ok=True)
            cat.resize((40, 32)).rotate(90 * index).save(pets / f"{index}.png")
    (folder / "classes.txt").write_text("".join(f"class {number}\n" for number in range(10)))
    np.save(folder / "volume.npy", rng.integers(256, size=(32, 32, 32), dtype=np.uint8))
    np.save(folder / "x.npy", rng.random((1, 3, 32, 32), np.float32))
    tifffile.imwrite(
        folder / "cells.ome.tif",
        rng.integers(999, size=(2, 16, 16), dtype=np.uint16),
        metadata={"axes": "ZYX"},
    )
    onnx.save(onnx.parser.parse_model(SEGMENTER), folder / "unet.onnx")
    air = xr.DataArray(
        rng.normal(280, 5, (2, 9, 12)), dims=("time", "lat", "lon"), name="temperature"
    )
    air.where(air > 275).to_netcdf(folder / "air.nc")
    net = onnx.parser.parse_model(CLASSIFIER)
    for name, shape in {"filters": (8, 3, 3, 3), "weight": (8, 10)}.items():
        weights = rng.standard_normal(shape, np.float32)
        net.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(net, folder / "net.onnx")


def write_weights(folder):
    """Random weights, where Hugging Face and torchvision keep real ones. Gives the variables."""
    cached = folder / "hub" / "--".join(["models", *find("resnet18").repository.split("/")])
    (cached / "refs").mkdir(parents=True)
    (cached / "refs" / "main").write_text("0")
    (cached / "snapshots" / "0").mkdir(parents=True)
    cenote.manual_seed(0)
    cenote.zoo.create("resnet18").save(cached / "snapshots" / "0" / "model.safetensors")

    models, checkpoints = import_torchvision().models, folder / "hub" / "checkpoints"
    checkpoints.mkdir()
    name = models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]
    torch.save(models.squeezenet1_1().state_dict(), checkpoints / name)
    return {"HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1", "TORCH_HOME": str(folder)}
