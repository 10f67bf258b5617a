"""Exported objects, linked and run on this machine. `dev.py exports` runs other systems'."""

import ctypes
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import cenote
from cenote.backends.cpu import link, lowering
from cenote.backends.cpu.export import processors
from cenote.backends.cpu.export.interface import Status
from cenote.backends.cpu.target import current_target, runs_here
from cenote.runtime.model import Model
from tests.backends.cpu.export.linking import DRIVER, Linked, cc, pointers
from tests.frontends.onnx.building import assert_same, model_of, noise
from tests.guarded import guarded
from tests.random_networks import RandomNetwork

HERE = {name: it for name, it in processors.PROCESSORS.items() if it.arch == current_target().arch}
SMALL = """(float[batch, 3, height, width] x) => (float[batch, 5] y) {
    stem = Conv <pads = [1, 1, 1, 1]> (x, first)
    lit = Relu (stem)
    sums = Conv <pads = [1, 1, 1, 1]> (lit, second)
    peaks = GlobalMaxPool (sums)
    flat = Flatten (peaks)
    y = MatMul (flat, last)
}"""
SHAPE = (1, 3, 24, 20)


def small(seed=0, threads=1):
    shapes = {"first": (24, 3, 3, 3), "second": (40, 24, 3, 3), "last": (40, 5)}
    weights = {name: noise(*shape, seed=seed) for name, shape in shapes.items()}
    return cenote.load(model_of(f"net {SMALL}", **weights), threads=threads)


@pytest.fixture(autouse=True)
def _small_tasks(monkeypatch):
    monkeypatch.setattr(link, "MIN_TASK_CYCLES", 100)


@pytest.fixture
def linked(tmp_path):
    def export(model, name="net", **options):
        model.export(tmp_path / name, **{"cpu": "native", "threads": 1} | options)
        return Linked(tmp_path / name)

    return export


@pytest.mark.parametrize("seed", range(4))
def test_a_random_network_gives_the_same_bits_as_in_python(seed, linked):
    network = RandomNetwork(seed)
    x = network.input(1 + seed % 2, 19, 33)
    net = linked(Model(network), shapes={"x": x.shape}, threads=[1, 3])
    for threads in (1, 3):
        (model := Model(network, threads=threads)).plan_for(x)
        expected = list(model.run({"x": x}).values())
        for at_end in (False, True):
            assert_same(net([x], expected, threads, at_end=at_end), expected, tolerance=0)


def test_int8_gives_the_same_bits(linked):
    model = cenote.quantize(small(), [noise(2, *SHAPE[1:], seed=n) for n in range(2)])
    expected = [model(x := noise(*SHAPE))]
    assert_same(linked(model)([x], expected), expected, tolerance=0)  # at the samples' sizes


def test_each_port_has_its_own_place_and_dtype(linked):
    text = """net (uint8[3, 5] a, double b, bool[2] c) => (double same, float16[] y, bool[] z) {
        same = Identity (b)
        turned = Transpose (a)
        y = Cast <to = 10> (turned)
        z = Slice (c, zero, zero)
    }"""
    model = cenote.load(model_of(text, zero=np.array([0])))
    inputs = [np.arange(15, dtype=np.uint8).reshape(3, 5), np.array(2.5), np.ones(2, bool)]
    net, expected = linked(model), model(*inputs)
    assert_same(net(inputs, expected), expected, tolerance=0)
    assert [net.macro(x) for x in ("INPUTS", "OUTPUT_1_ELEMENTS", "OUTPUT_1_BYTES")] == [3, 15, 30]


def test_an_index_out_of_range_is_an_error(linked):
    text = "net (int64[2] at) => (float[2, 3] y) { y = Gather (table, at) }"
    net = linked(cenote.load(model_of(text, table=(table := noise(4, 3)))))
    assert net.run([np.array([1, 4])], [table[:2]])[0] == Status.ERROR_INDEX
    assert_same(net([np.array([1, -1])], [table[:2]]), [table[[1, 3]]], tolerance=0)


def test_bad_arguments_are_errors(linked):
    net, x, y = linked(small(), shapes={"x": SHAPE}), noise(*SHAPE), np.zeros(5, np.float32)
    workspace = guarded((net.workspace_bytes + 64,), np.uint8, at_end=False)
    good, null = [pointers([x]), pointers([y]), workspace.ctypes, 1], (ctypes.c_void_p * 1)()
    changes = [(0, None), (0, null), (1, None), (1, null), (2, None), (2, workspace[32:].ctypes)]
    for place, bad in [*changes, (3, 0), (3, -1)]:
        assert net.function("run")(*good[:place], bad, *good[place + 1 :]) == Status.ERROR_ARGUMENT
    assert not y.any()
    assert (net.function("run")(*good), y.all(), net.workspace_bytes % 64) == (Status.OK, True, 0)


@pytest.mark.parametrize("name", [name for name in HERE if "bf16" not in name])
def test_a_processor_runs_just_what_it_has_the_instructions_for(name, linked):
    text = "net (uint8[4, 8] x) => (int32[4, 16] y) { y = MatMulInteger (x, w) }"
    x, w = (50 * noise(4, 8)).astype(np.int8).view(np.uint8), (30 * noise(8, 16)).astype(np.int8)
    expected, target = x.astype(np.int32) @ w, HERE[name]
    status, (y,) = linked(cenote.load(model_of(text, w=w)), cpu=name).run([x], [expected])
    if runs_here(target) and target.has_adders <= current_target().has_adders:
        assert (status, y.tolist()) == (Status.OK, expected.tolist())
    else:
        assert (status, set(y.flat)) == (Status.ERROR_CPU, {-1})


def test_the_first_processor_that_fits_runs_on_weights_packed_by_another(linked, monkeypatch):
    """The made-up ones have vectors twice as wide, which LLVM splits, and one needs too much."""
    best = replace(current_target(), extensions=(), has_adders=False)
    wide = replace(best, vector_bytes=2 * best.vector_bytes, registers=16)
    made_up = {"absent": replace(wide, needs=("absent",), registers=8), "wide": wide}
    monkeypatch.setattr(processors, "PROCESSORS", made_up)
    monkeypatch.setitem(processors._X86_BITS, (7, 0, 3), {"absent": 0})  # a reserved bit
    monkeypatch.setitem(cenote.host.AUXILIARY_BITS, "absent", (0, 0))
    model = small()
    expected = [model(x := noise(*SHAPE))]
    monkeypatch.setattr(lowering, "runs_here", lambda target: False)
    assert_same(linked(model, shapes={"x": SHAPE}, cpu=None)([x], expected), expected)
    lacking = linked(model, "lacking", shapes={"x": SHAPE}, cpu="absent")
    assert lacking.run([x], expected)[0] == Status.ERROR_CPU


def test_free_sizes(linked):
    model = small()
    net = linked(model, shapes={"x": SHAPE}, sizes=np.array([(2, 2000, 2)]), threads=[1, 2])
    for batch, height, width in [(1, 24, 20), (1, 17, 31), (3, 24, 20), (2, 65, 9), (2, 2000, 2)]:
        expected = [model(x := noise(batch, 3, height, width))]
        status, nbytes, shape = net.measure(sizes := [batch, height, width])
        assert (status, nbytes % 64, shape) == (Status.OK, 0, [batch, 5])
        for threads, at_end in ((1, True), (2, True), (2, False)):
            assert_same(net([x], expected, threads, sizes=sizes, at_end=at_end), expected)
    expected = [model(x := noise(*SHAPE))]
    assert_same(net([x], expected), expected)
    for sizes in [[0, 24, 20], [1, -24, 20], [1, 24, 1 << 62], [1 << 40] * 3, [-1, -1, -1]]:
        assert net.measure(sizes)[0] == Status.ERROR_SIZES
        assert net.run([x], expected, sizes=sizes)[0] == Status.ERROR_SIZES


def test_sizes_that_the_network_ties_together(linked):
    text = """net (float[n, k] a, float[n, k] b) => (float[n, h, 2] y) {
        sum = Add (a, b)
        y = Reshape (sum, shape)
    }"""
    model = cenote.load(model_of(text, shape=np.array([0, -1, 2])))
    net = linked(model, shapes={"a": (3, 6)}, free=True)
    a, b = noise(5, 10), noise(5, 10, seed=1)
    assert_same(net([a, b], [y := model(a, b)], sizes=[5, 10, 5, 10]), [y], tolerance=0)
    assert net.measure([1, 4, 1, 4])[::2] == (Status.OK, [1, 2, 2])
    assert net.measure([5, 10, 4, 10])[0] == net.measure([5, 9, 5, 9])[0] == Status.ERROR_SIZES


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the linker's --wrap")
def test_models_share_threads_between_callers_and_after_a_fork(tmp_path):
    for seed, name in enumerate(("one", "two")):
        small(seed).export(tmp_path / name, shapes={"x": SHAPE}, cpu="native", threads=4)
    files = DRIVER.with_name("two_models.c"), tmp_path / "one.o", tmp_path / "two.o"
    cc("-std=c99", f"-I{tmp_path}", *files, "-Wl,--wrap=pthread_create", "-o", tmp_path / "main")
    assert subprocess.run([tmp_path / "main"], timeout=120).returncode == 0
    wanted = subprocess.check_output(["nm", "-u", "-j", files[1]], text=True).split()
    assert {name.partition("_")[0] for name in wanted} <= {
        "pthread",
        "getpid",
        "sched",
        "getauxval",
    }
