import subprocess
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import cenote
from tests.backends.cpu.export.linking import cc
from tests.backends.cpu.export.test_files import scaling
from tests.cli.invoking import invoke

EXAMPLE = Path(__file__).parents[2] / "examples" / "classify.c"


def test_the_example_classifies_as_python_does_with_little_code(tmp_path):
    cenote.manual_seed(0)
    module = cenote.zoo.create("mobilenet_v3_small")
    with Image.open(cenote.zoo.SAMPLE_PHOTO) as photo:
        (photo := photo.resize((224, 224))).save(tmp_path / "cat.ppm")
    x = np.float32((np.asarray(photo) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])[None]
    module.save(weights := tmp_path / "weights.safetensors")
    result = invoke(
        "export", "mobilenet_v3_small", "--weights", weights, "-o", tmp_path / "mobilenet"
    )
    assert result.exit_code == 0
    assert int(result.stdout.partition(" KB of code")[0].split()[-1]) < 500
    cc("-std=c99", f"-I{tmp_path}", EXAMPLE, tmp_path / "mobilenet.o", "-o", tmp_path / "classify")
    printed = subprocess.check_output([tmp_path / "classify", tmp_path / "cat.ppm"], text=True)
    expected = cenote.load("mobilenet_v3_small", weights=weights)(x).argmax()
    assert printed == f"ImageNet class {expected}\n"


def test_the_options(tmp_path):
    onnx.save(scaling(), model := tmp_path / "net.onnx")
    options = [
        "--shape",
        "3,300",
        "--sizes",
        "77",
        "--target",
        "windows-x86-64",
        "--cpu",
        "sse4,avx2",
        "--threads",
        "3,1",
    ]
    result = invoke(
        "export", model, "-o", tmp_path / "my\u202enet", *options, "--precision", "strict"
    )
    assert "my\\u202enet.h: my_net_run takes float32[3, 300]" in result.stdout
    assert "for windows-x86-64 (avx2, sse4)" in result.stdout
    assert "It takes 3" in result.stdout
    header = (tmp_path / "my\u202enet.h").read_text()
    for line in ("MY_NET_MAX_THREADS 3", "int my_net_measure(", "precision: strict"):
        assert line in header


def test_bad_options_are_plain_errors(tmp_path):
    onnx.save(scaling(), model := tmp_path / "net.onnx")
    for option, value in [
        ("--threads", "many"),
        ("--cpu", "486"),
        ("--target", "plan9"),
        ("--precision", "float16"),
        ("--shape", "1,2,3"),
    ]:
        result = invoke("export", model, "-o", tmp_path / "net", option, value)
        assert result.exit_code == 1
        assert value.replace(",", ", ") in result.stderr
    assert list(tmp_path.iterdir()) == [model]
