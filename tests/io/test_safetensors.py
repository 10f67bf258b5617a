import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from cenote import ArgumentError, FileError
from cenote.io.safetensors import read, write

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_arrays_of_any_strides_and_byte_order_survive(tmp_path):
    arrays = {
        "transposed": MATRIX.T,
        "reversed": MATRIX[:, ::-1],
        "broadcast": np.broadcast_to(MATRIX, (2, 2, 3)),
        "big-endian": MATRIX.astype(">f8"),
        "scalar": np.array(7),
        "empty": np.zeros((0, 4), np.float16),
        "flags": MATRIX > 2,
        "bfloat16": MATRIX.astype(ml_dtypes.bfloat16),
    }
    write(tmp_path / "a", arrays, {"note": "café"})
    found, metadata = read(tmp_path / "a")
    assert metadata == {"note": "café"}
    assert found.keys() == arrays.keys()
    for key, array in arrays.items():
        assert (found[key].shape, found[key].dtype.name) == (array.shape, array.dtype.name)
        assert found[key].tolist() == array.tolist()
    assert load_file(tmp_path / "a")["transposed"].tolist() == MATRIX.T.tolist()


def test_bfloat16_from_pytorch_reads_in_a_fresh_interpreter(tmp_path):
    save_file({"w": torch.tensor([1.5, -2], dtype=torch.bfloat16)}, tmp_path / "a")
    code = (
        "import sys; from cenote.io.safetensors import read;"
        "print(read(sys.argv[1])[0]['w'].astype(float).tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a"], text=True)
    assert output.strip() == "[1.5, -2.0]"


def test_arrays_outlive_their_file(tmp_path):
    write(tmp_path / "a", {"w": MATRIX})
    arrays, metadata = read(tmp_path / "a")
    (tmp_path / "a").write_bytes(b"")
    arrays["w"] += 1
    assert metadata == {}
    np.testing.assert_array_equal(arrays["w"], MATRIX + 1)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    write(tmp_path / "a", {"w": MATRIX})
    (tmp_path / "b").touch()
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "b").stat().st_mode


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write(tmp_path / "a", {"w": MATRIX})
    with pytest.raises(ArgumentError, match="'w' of dtype object"):
        write(tmp_path / "a", {"w": np.array([None])})
    with pytest.raises(FileError, match="cannot write"):
        write(tmp_path / "missing" / "a", {"w": MATRIX})
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    np.testing.assert_array_equal(read(tmp_path / "a")[0]["w"], MATRIX)


def cut_short(path):
    write(path, {"w": MATRIX})
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "cannot read"),
        (lambda path: path.touch(), "damaged"),
        (cut_short, "damaged"),
        (lambda path: torch.save({}, path), "torch.save"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "pickle"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: save_file({"w": torch.zeros(1, dtype=torch.float8_e5m2)}, path), "F8_E5M2"),
    ],
)
def test_an_unusable_file_is_explained(tmp_path, make, message):
    make(tmp_path / "weights.bin")
    with pytest.raises(FileError, match=message) as caught:
        read(tmp_path / "weights.bin")
    assert "weights.bin" in str(caught.value)
