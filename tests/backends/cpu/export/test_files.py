"""What an export writes, for any system, and what it refuses."""

import struct
import subprocess

import pytest

import cenote
from cenote.backends.cpu.export import contents, processors
from cenote.backends.cpu.export.interface import prefix_for
from cenote.backends.cpu.export.processors import choose_processors
from cenote.backends.cpu.export.systems import SYSTEMS, find_system
from cenote.errors import ArgumentError, FileError, UnsupportedError
from tests.backends.cpu.export.linking import cc
from tests.backends.cpu.export.test_running import SHAPE, small
from tests.frontends.onnx.building import model_of, noise

QUICK = {"cpu": "native", "threads": 1}
WEIGHT = noise(300)
# How a file starts, and where it names its architecture, with the codes of x86-64 and Arm64.
FORMATS = {
    "linux": (b"\x7fELF", "<18xH", (62, 183)),
    "darwin": (b"\xcf\xfa\xed\xfe", "<4xI", (0x1000007, 0x100000C)),
    "win32": (b"", "<H", (0x8664, 0xAA64)),
}
ODD_TEXTS = [
    "*/ int broken; /*",
    "a /* b **// c",
    "ends in a trigraph ???/",
    "ends in a backslash *\\",
    'new\nline\r\n#error "x"\x00\x1b[0m',
    "größe 模型 \u202e 🙂",
    "long" * 3000,
]


def scaling(shape="batch, 300"):
    text = f"net (float[{shape}] x) => (float[{shape}] y) {{ y = Mul (x, w) }}"
    return model_of(text, w=WEIGHT)


@pytest.mark.parametrize("system", SYSTEMS, ids=str)
def test_each_system_gets_its_format_with_the_weights_once(system, tmp_path):
    cenote.load(scaling()).export(tmp_path / "net", target=str(system), threads=[1, 2])
    file, (start, place, codes) = (tmp_path / "net.o").read_bytes(), FORMATS[system.platform]
    assert file.startswith(start)
    assert struct.unpack_from(place, file) == (codes[system.arch == "aarch64"],)
    assert file.count(WEIGHT.tobytes()) == 1


def test_the_same_model_gives_the_same_bytes_whatever_memory_held(tmp_path, monkeypatch):
    usual, files = cenote.native.pool.aligned_bytes, []
    for filling in (b"\0", b"\x55"):

        def filled(nbytes, filling=filling):
            (array := usual(nbytes))[:] = ord(filling)
            return array

        monkeypatch.setattr(cenote.native.pool, "aligned_bytes", filled)
        small().export(tmp_path / "net", shapes={"x": SHAPE}, **QUICK)
        files.append((tmp_path / "net.o").read_bytes())
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("net", "net"),
        ("MobileNet-v3.small", "MobileNet_v3_small"),
        ("3d", "model_3d"),
        ("__x__y", "x_y"),
        ('a "b" */ c;\n', "a_b_c"),
        ("café", "cafe"),
        ("模型", "u6a21u578b"),
        ("???", "model"),
    ],
)
def test_any_name_becomes_an_identifier(name, prefix):
    assert prefix_for(name) == prefix


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_text_from_the_model_changes_nothing_but_comments(compiler, standard, tmp_path):
    def preprocessed(text):
        proto = scaling()
        proto.graph.input[0].name = proto.graph.node[0].input[0] = text
        proto.graph.output[0].name = proto.graph.node[0].output[0] = f"y{text}"
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = text
        proto.metadata_props.add(key="mean", value=text)
        cenote.load(proto).export(tmp_path / "1 odd-name.o", free=True, **QUICK)
        (tmp_path / "1 odd-name.h").read_text("ascii")
        cc(*options, "-E", "-P", "-dD", main, "-o", tmp_path / "seen", compiler=compiler)
        return (tmp_path / "seen").read_text()

    options = f"-std={standard}", "-x", standard[:-2], f"-I{tmp_path}"
    (main := tmp_path / "main.c").write_text(
        '#include "1 odd-name.h"\n#include "1 odd-name.h"\n'
        "int main(void) { return model_1_odd_name_run(NULL, NULL, NULL, 1); }\n"
    )
    plain = preprocessed("x")
    assert [text for text in ODD_TEXTS if preprocessed(text) != plain] == []
    files = main, "-x", "none", tmp_path / "1 odd-name.o"
    cc(*options, *files, "-o", tmp_path / "main", compiler=compiler)
    assert subprocess.call([tmp_path / "main"]) == 1


def test_the_header_describes_the_ports(tmp_path):
    cenote.load(scaling()).export(tmp_path / "new" / "folder" / "net", **QUICK)
    header = (tmp_path / "new/folder/net.h").read_text()
    assert "/* 0: 'x', float32[1, 300], as float */" in header
    assert "net_measure" not in header


@pytest.mark.parametrize(
    ("target", "names", "integers", "bfloat16", "expected"),
    [
        ("linux-x86_64", None, False, False, "zen4 avx512 avx2"),
        ("Windows-AMD64", None, True, False, "zen4 avx512-vbmi avx512-vnni avx512 avx2-vnni avx2"),
        ("macos-x86-64", ["sse4", "avx512-vnni"], False, False, "avx512 sse4"),
        ("linux-x86-64", None, False, True, "zen4 avx512-bf16"),
        ("android-aarch64", None, False, False, "neon"),
        ("ios-arm64", None, True, False, "neon-i8mm neon-dotprod neon"),
    ],
)
def test_only_processors_that_differ_get_plans(
    target, names, integers, bfloat16, expected, monkeypatch
):
    monkeypatch.setattr(processors, "process_architecture", lambda: "x86_64")
    chosen = choose_processors(names, find_system(target), integers=integers, bfloat16=bfloat16)
    assert list(chosen) == expected.split()


def test_an_arm_machine_leaves_out_what_it_cannot_assemble(monkeypatch):
    monkeypatch.setattr(processors, "process_architecture", lambda: "aarch64")
    system, kinds = find_system("linux-x86-64"), {"integers": False, "bfloat16": False}
    assert list(choose_processors(None, system, **kinds)) == ["avx512", "avx2"]
    with pytest.raises(ArgumentError, match="only from an x86-64 machine"):
        choose_processors(["zen4"], system, **kinds)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"target": "linux"}, "target='linux' is unknown.*linux-arm64"),
        ({"target": 3}, "target=3"),
        ({"target": "ios-arm64", "cpu": "avx2"}, "cpu='avx2' is not one of ios-arm64.*neon"),
        ({"cpu": []}, r"cpu=\[\] is empty"),
        ({"threads": [1, 0]}, "threads=0"),
        ({"threads": "2"}, "threads='2'"),
        ({"shapes": (1, 300)}, r"pass a dict.*\['x'\]"),
        ({"shapes": {"z": (1, 300)}}, r"pass a dict.*\['x'\]"),
        ({"shapes": {"x": (0, 300)}}, "positive sizes"),
        ({"shapes": {"x": 5}}, "positive sizes"),
        ({"shapes": {"x": (1, 301)}}, r"does not fit x: float32\[batch, 300\]"),
        ({"sizes": [(1, 2)]}, r"sizes has \(1, 2\).*\['batch'\]"),
        ({"sizes": [4]}, "sizes has 4"),
        ({"path": ""}, "names no file"),
        ({"path": "out/"}, "names no file"),
        ({"path": None}, "path=None"),
    ],
)
def test_bad_options(options, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ArgumentError, match=complaint):
        cenote.load(scaling()).export(**{"path": "out/net"} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("(float[n, m] x) => (float[] y) { y = Relu (x) }", {}, "open; give them all"),
        ("(float[4] x) => (float[4] y) { y = Relu (x) }", {"free": True}, "fixes every size"),
        (
            "(float[n] x, float[m] z) => (float[] y) { y = Add (x, z) }",
            {"sizes": [(3, 4)]},
            r"sizes=\(3, 4\): .*Add",
        ),
        (
            "(float[n, 4] x) => (float[] y) { y = Squeeze (x) }",
            {"free": True},
            "no plan serves other sizes.*number of axes",
        ),
        (
            "(float[4] x) => (int64[] y) { [where] at = NonZero (x) [last] y = Neg (at) }",
            {},
            "cannot be exported: node 'where'",
        ),
        (
            """(float[4] x, int64[2] s) => (float[] y) {
                [first] a = Relu (x) [shaping] b = Reshape (a, s) [last] y = Neg (b) }""",
            {},
            "cannot be exported: node 'shaping'",
        ),
        (
            """(float[4] x, bool c) => (float[4] y) { [choice] y = If (c) <
                then_branch = yes () => (float[4] a) { a = Neg (x) },
                else_branch = no () => (float[4] b) { b = Relu (x) }> }""",
            {},
            r"cannot be exported: node 'choice' \(If\)",
        ),
    ],
)
def test_a_refused_model_writes_nothing(text, options, complaint, tmp_path):
    with pytest.raises((ArgumentError, UnsupportedError), match=complaint):
        cenote.load(model_of(f"net {text}")).export(tmp_path / "out" / "net", **QUICK | options)
    assert not list(tmp_path.iterdir())


def test_too_many_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MOST_BYTES", WEIGHT.nbytes - 1)
    with pytest.raises(UnsupportedError, match="all that an object can hold"):
        cenote.load(scaling()).export(tmp_path / "net", **QUICK)


def test_a_full_disk_leaves_both_old_files(tmp_path, full_disk):
    cenote.load(scaling()).export(tmp_path / "net", **QUICK)
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model, room = cenote.load(scaling()), len(old[tmp_path / "net.h"]) + 500
    with full_disk(room), pytest.raises(FileError, match=r"cannot write .*net\.o"):
        model.export(tmp_path / "net", shapes={"x": (2, 300)}, **QUICK)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old


def test_a_folder_in_the_way(tmp_path):
    (tmp_path / "net.h").mkdir()
    (tmp_path / "file").touch()
    for path in ("net", "file/net", "file/folder/net"):
        with pytest.raises(FileError, match=r"cannot (write|make)"):
            cenote.load(scaling()).export(tmp_path / path, **QUICK)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "net.h"]
