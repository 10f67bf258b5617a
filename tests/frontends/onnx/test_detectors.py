"""torchvision's detectors on a tiny backbone, exported with their post-processing."""

import io

import numpy as np
import onnx
import pytest
import torch

import cenote
from tests.frontends.onnx.building import assert_same, run_in_peer
from tests.heavy_ops import no_heavy_op_on_numpy
from tests.peers import detection_models

SIDE = 32


def network(name):
    models, backbone = detection_models(), torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = [8] if name == "ssd" else 8
    if name == "ssd":
        anchors = models.anchor_utils.DefaultBoxGenerator([[2]], scales=[0.2, 0.5])
        return models.ssd.SSD(backbone, anchors, (SIDE, SIDE), 6, score_thresh=0.3)
    anchors = models.anchor_utils.AnchorGenerator(((8, 16),), ((1.0,),))
    return models.MaskRCNN(
        backbone,
        min_size=SIDE,
        rpn_anchor_generator=anchors,
        box_head=models.faster_rcnn.TwoMLPHead(8 * 7 * 7, 16),
        box_predictor=models.faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=4,
        mask_head=torch.nn.Conv2d(8, 8, 1),
        mask_predictor=models.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    )


def exported(name, photo):
    torch.manual_seed(0)
    file, example = io.BytesIO(), ([torch.from_numpy(photo)],)
    torch.onnx.export(network(name).eval(), example, file, dynamo=False, opset_version=17)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore")  # the tracing exporter has much to say
@pytest.mark.parametrize("name", ["ssd", "mask_rcnn"])
def test_the_same_boxes_and_no_heavy_op_on_numpy(name):
    first, *others = np.random.default_rng(0).random((3, 3, SIDE, SIDE), np.float32)
    proto = exported(name, first)
    model = cenote.load(proto)
    model(first)
    for photo in others:
        with no_heavy_op_on_numpy():
            found = model(photo)
        assert len(found[0]) > 1
        assert_same(found, run_in_peer(proto, photo), 1e-4)
