"""Layers in int8 and bfloat16, with each instruction that may multiply them.

Where this machine lacks an instruction, a spelling of it in plain arithmetic stands in, so the
code around it still runs; the assembly then shows that real targets get the real one.
"""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import pytest

import cenote
from cenote.backends import get_backend
from cenote.backends.cpu import backend
from cenote.backends.cpu.codegen import F32, U32, dots
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.target import AVX2, AVX512, NEON, SSE4, Target, available_targets
from cenote.backends.devices import require_precision
from cenote.graph import Constant, apply
from cenote.ops.convolution import Conv
from cenote.ops.movement import Concat, Slice
from cenote.ops.quantized import (
    Center,
    ConvInteger,
    Lookup,
    Requantize,
    RequantizeSum,
    linear_integer,
    quantized_on_its_range,
)
from cenote.selftest.drawing import conv_operands, random_window
from cenote.window import make_window
from tests.kernels import assembly, assert_close, check, graph_of, random_array, run_guarded

# (groups, inputs a group, outputs a group)
CHANNELS = [(1, 9, 17), (1, 16, 70), (1, 3, 17), (3, 5, 2), (37, 1, 1), (3, 1, 1)]
BEST = available_targets()[0]


@dataclass(frozen=True)
class Emulated(Target):
    features = ""


def spelled_out(dot, total, x, w):
    bits = 32 // dot.group

    def part(word, index, signed=True):
        top = word << 32 - bits * (index + 1)
        if dot is Dot.HALVES:
            return (top & -65536).bitcast(F32)
        return top >> 32 - bits if signed else (top.to(U32) >> 32 - bits).to(word.type)

    signed = dot is not Dot.BYTES or dots.byte_inputs(total.k.target).kind == "i"
    return sum((part(x, i, signed) * part(w, i) for i in range(dot.group)), total)


def with_extension(monkeypatch, name):
    target = BEST
    if name not in target.extensions:
        target = Emulated(**{**vars(BEST), "extensions": (name,)})
        monkeypatch.setattr(dots, "in_one_instruction", spelled_out)
    monkeypatch.setattr(backend, "current_target", lambda: target)


@pytest.fixture(params=["one instruction", *(f"{t.name}-plain" for t in available_targets())])
def instructions(request, monkeypatch):
    if request.param == "one instruction":
        with_extension(monkeypatch, "vnni" if BEST.arch == "x86_64" else "dotprod")
    else:
        monkeypatch.setenv("CENOTE_CPU", request.param)
    return request.param


def integer_layer(rng, window, channels, dtype="uint8", largest=127):
    x, weight, y = conv_operands(rng, window, *channels)
    weight = rng.integers(-largest - 1, largest + 1, weight.shape, np.int8)
    bias = rng.integers(-(2**20), 2**20, len(weight), np.int32)
    operands = [Constant(array) for array in (weight, bias, random_array(rng, (), dtype))]
    op = ConvInteger(Conv(window, channels[0]))
    return lambda x: x.apply(op, *operands), random_array(rng, x.shape, dtype), y.shape


def kernels_of(what, *arrays, precision="float32"):
    lowered = backend.lower(graph_of(what, arrays), 1, {}, precision)
    return [str(call.kernel) for call in lowered.calls]


@pytest.mark.parametrize("channels", CHANNELS, ids=str)
def test_integer_layers(instructions, rng, channels):
    for dtype, largest in (("uint8", 63), ("int8", 127)):
        window = random_window(rng, int(rng.choice([1, 2, 2, 3])))
        check(*integer_layer(rng, window, channels, dtype, largest)[:2])


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 2)])
def test_usual_depthwise_layers(instructions, rng, kernel, stride):
    window = make_window("", (9, 8), kernel, stride, kernel // 2)
    check(*integer_layer(rng, window, (20, 1, 1))[:2])


def test_a_strided_layer_of_one_tap_stays_inside_its_gathered_pixels(instructions, rng):
    check(*integer_layer(rng, make_window("", (5, 6), 1, 2), (1, 9, 17))[:2])


@pytest.mark.parametrize("pair", [(64, 64), (-128, 0), (127, -128), (65, 64), (-64, -65)])
def test_the_largest_products_never_saturate(instructions, pair):
    weight = Constant(np.tile(np.array(pair, np.int8), (16, 8)))
    operands = weight, Constant(np.zeros(16, np.int32)), Constant(np.uint8(0))

    def layer(x):
        return x.apply(ConvInteger(Conv(())), *operands)

    x = np.full((3, 16), 255, np.uint8)
    assert (check(layer, x)[0] == 255 * 8 * sum(pair)).all()
    if BEST.arch == "x86_64":
        in_bytes = instructions == "one instruction" or abs(sum(pair)) <= 128
        assert kernels_of(layer, x)[-1].endswith("int8" if in_bytes else "int16")


@pytest.fixture
def without_vnni(monkeypatch):
    if BEST.arch != "x86_64":
        pytest.skip("integer layers take Winograd's method on x86 only")
    monkeypatch.setenv("CENOTE_CPU", f"{BEST.name}-plain")


@pytest.mark.parametrize(
    ("size", "dilation", "channels", "dtype", "largest"),
    [((13, 18), 1, (1, 42, 37), "uint8", 63), ((16, 23), 2, (1, 64, 48), "int8", 127)],
    ids=str,
)
def test_winograd_gives_the_same_bits(without_vnni, rng, size, dilation, channels, dtype, largest):
    window = make_window("", size, 3, 1, dilation, dilation)
    layer, x, _ = integer_layer(rng, window, channels, dtype, largest)
    assert kernels_of(layer, x)[-1].startswith("winograd")
    (expected,) = check(layer, x)
    shared = get_backend("cpu").compile(graph_of(layer, [x]), 4, {})
    np.testing.assert_array_equal(shared.run([x])[0], expected)


@pytest.mark.parametrize("inputs", [114, 116])
def test_winograd_serves_only_sums_that_it_can_hold(without_vnni, inputs):
    """A plain 255 gives the largest sums, and a chequer board large transformed inputs."""
    weight = np.full((32, 3, 3, inputs), -128, np.int8)
    weight[1::2] = 127
    operands = Constant(weight), Constant(np.zeros(32, np.int32)), Constant(np.uint8(0))
    op = ConvInteger(Conv(make_window("", (18, 18), 3, 1, 0)))
    x, signs = np.full((2, 18, 18, inputs), 255, np.uint8), np.resize([1, 1, -1, -1], 18)
    x[1, np.outer(signs, signs) < 0] = 0
    assert check(lambda x: x.apply(op, *operands), x)[0].min() == -128 * 255 * 9 * inputs
    kernel = kernels_of(lambda x: x.apply(op, *operands), x)[-1]
    assert kernel.startswith("winograd") == (inputs == 114)


def test_operands_that_are_only_known_at_run_time(instructions, rng):
    window = make_window("", (5, 6), 3, 1, 1)
    for groups, inputs in ((1, 3), (1, 9), (8, 1)):
        shapes = {"uint8": (2, 5, 6, groups * inputs), "int16": (8, 3, 3, inputs), "int32": (8,)}
        arrays = [random_array(rng, shape, dtype) for dtype, shape in shapes.items()]
        check(ConvInteger(Conv(window, groups)), *arrays, np.array(7, np.uint8))


@pytest.mark.parametrize("outer", [(), (2, 5), (2, 1, 2, 3)], ids=str)
def test_a_dynamically_quantized_product(instructions, rng, outer):
    weight = Constant(rng.integers(-64, 65, (19, 10), np.int8))
    bias = Constant(rng.integers(-99, 99, 19, np.int32))

    def layer(x):
        codes, scale, zero = quantized_on_its_range(x)
        return linear_integer(codes, weight, bias, zero).astype(np.dtype("f4")) * scale

    x = random_array(rng, (*outer, 10))
    expected = get_backend("reference").compile(graph_of(layer, [x]), 1, {}).run([x])
    np.testing.assert_array_equal(check(layer, x)[0], expected[0])
    if len(outer) == 2:
        kernels = kernels_of(layer, x)
        assert kernels.count("reduce") == 1
        assert kernels[-1].startswith("pointwise")
        assert kernels[-1].endswith("int8") or BEST.arch != "x86_64"


@pytest.mark.parametrize("channels", [(1, 12, 20), (20, 1, 1)], ids=str)
def test_a_residual_and_a_concatenation_take_no_pass_of_their_own(instructions, rng, channels):
    sums, x, shape = integer_layer(rng, make_window("", (6, 7), 3, 1, 1), channels, largest=63)
    factors = Constant(rng.uniform(1e-5, 1e-4, shape[-1]).astype("f4"))
    half, zero = Constant(np.float32(0.5)), Constant(np.uint8(101))

    def layer(wide, residual):
        y = sums(wide.apply(Slice.along(wide.shape, 3, range(1, 1 + x.shape[-1]))))
        y = y.apply(Requantize(), factors, zero).apply(Center(), zero)
        y = y.apply(RequantizeSum(), half, residual.apply(Center(), zero), half, zero)
        return apply(Concat(3), residual, y)

    arrays = np.concatenate([x, x], -1), random_array(rng, shape, "uint8")
    assert len(np.unique(check(layer, *arrays)[0][..., shape[-1] :])) > 100
    if BEST.arch == "x86_64":  # Arm shifts its input to int8 first
        assert "map" not in kernels_of(layer, *arrays)


def test_tables(instructions, rng):
    for shape, dtype in (((256,), "uint8"), ((3, 70, 71), "int8")):
        codes = np.resize(np.arange(256, dtype=np.uint8), shape).view(dtype)
        check(Lookup(), codes, random_array(rng, (256,), "int8"))


@pytest.mark.parametrize(
    ("channels", "kernel"),
    [((1, 34, 40), 1), ((1, 34, 40), 2), ((2, 32, 33), 1), ((2, 32, 33), 2), ((1, 3, 33), 5)],
    ids=str,
)
def test_bfloat16_rounds_the_operands_and_sums_in_float32(monkeypatch, rng, channels, kernel):
    with_extension(monkeypatch, "bf16")
    monkeypatch.setattr("tests.kernels.lower", lambda *given: backend.lower(*given, "bfloat16"))
    window = make_window("", (7, 9), kernel, 1, "same")
    x, weight, _ = conv_operands(rng, window, *channels)
    conv = Conv(window, channels[0])
    graph = graph_of(lambda x: x.apply(conv, Constant(weight)), [x])
    (expected,) = conv.evaluate([a.astype(ml_dtypes.bfloat16).astype("f4") for a in (x, weight)])
    assert_close(get_backend("cpu").compile(graph, 2, {}, "bfloat16").run([x])[0], expected)
    assert_close(run_guarded(graph, [x], at_end=True)[0], expected)


def test_a_bfloat16_stem_keeps_a_nan_to_the_windows_that_hold_it(monkeypatch, rng):
    with_extension(monkeypatch, "bf16")
    conv = Conv(make_window("", (8, 12), 7))
    x, weight = random_array(rng, (2, 8, 12, 3), "f4"), random_array(rng, (32, 7, 7, 3), "f4")
    x[1, 0, 0] = x[1, 7, 9] = np.nan
    graph = graph_of(lambda x: x.apply(conv, Constant(weight)), [x])
    plan = get_backend("cpu").compile(graph, 1, {}, "bfloat16")
    (expected,) = conv.evaluate([a.astype(ml_dtypes.bfloat16).astype("f4") for a in (x, weight)])
    assert "bfloat16" in plan.steps[0].kernel
    assert_close(plan.run([x])[0], expected)
    monkeypatch.setattr("tests.kernels.lower", lambda *given: backend.lower(*given, "bfloat16"))
    assert_close(run_guarded(graph, [x], at_end=True)[0], expected)


@pytest.fixture
def matrices(monkeypatch):
    """Arm's matrix products, or on another processor their spelling in vectors of four."""
    if {"i8mm", "bf16"} <= set(BEST.extensions):
        return

    def product(dot, total, x, w):
        for i in (0, 1):
            rows, columns = x.shuffle([i, i, i + 2, i + 2]), w.shuffle([i, i + 2, i, i + 2])
            total = spelled_out(dot, total, rows, columns)
        return total

    base, dot = (SSE4, "vnni") if BEST.arch == "x86_64" else (NEON, "dotprod")
    target = Emulated(**{**vars(base), "extensions": (dot, "i8mm", "bf16")})
    monkeypatch.setattr(dots, "in_one_instruction", spelled_out)
    monkeypatch.setattr(dots, "matrix_product", product)
    monkeypatch.setattr(backend, "current_target", lambda: target)


@pytest.mark.parametrize(
    ("sizes", "kernel", "channels", "is_paired"),
    [
        ((5, 7), 1, (1, 32, 18), True),
        ((3, 5), 3, (2, 40, 7), True),
        ((1, 1), 1, (1, 64, 20), True),
        ((2, 2), 1, (1, 36, 4), False),
    ],
    ids=str,
)
def test_integers_in_matrix_products(matrices, rng, sizes, kernel, channels, is_paired):
    window = make_window("", sizes, kernel, 1, "same")
    layer, x, _ = integer_layer(rng, window, channels, "int8")
    check(layer, x[:1])
    assert kernels_of(layer, x[:1])[-1].endswith("paired") == is_paired


@pytest.mark.parametrize("kernel", [1, 2])
def test_bfloat16_in_matrix_products(matrices, rng, kernel):
    window = make_window("", (5, 7), kernel, 1, "same")
    (x, weight, _), conv = conv_operands(rng, window, 1, 36, 33), Conv(window)
    graph = graph_of(lambda x: x.apply(conv, Constant(weight)), [x])
    plan = get_backend("cpu").compile(graph, 1, {}, "bfloat16")
    (expected,) = conv.evaluate([a.astype(ml_dtypes.bfloat16).astype("f4") for a in (x, weight)])
    assert "bfloat16 paired" in plan.steps[0].kernel
    assert_close(plan.run([x])[0], expected)


def test_bfloat16_is_refused_without_its_instructions(monkeypatch):
    monkeypatch.setenv("CENOTE_CPU", f"{BEST.name}-plain")
    with pytest.raises(cenote.UnsupportedError, match=r"'bfloat16'.*AVX512-BF16.*use 'float32'"):
        require_precision("cpu", "bfloat16")


@pytest.mark.parametrize(
    ("target", "extensions", "wanted"),
    [
        (AVX512, ("vnni", "vbmi", "bf16"), ["vpdpbusd", "vpdpwssd", "2b\t", "vdpbf16ps"]),
        (AVX2, ("vnni",), ["{vex}\tvpdpbusd", "vpshufb"]),
        (NEON, ("dotprod", "bf16"), ["sdot", "tbx", "bfdot"]),
        (NEON, ("dotprod", "i8mm", "bf16"), ["smmla", "bfmmla"]),
    ],
    ids=["avx512", "avx2", "neon", "neon with i8mm"],
)
def test_each_target_gets_its_instructions(monkeypatch, rng, target, extensions, wanted):
    target = replace(target, extensions=extensions)
    window = make_window("", (5, 5), 3, 1, 1)
    dense, x, _ = integer_layer(rng, window, (1, 32, 32))
    depthwise, *_ = integer_layer(rng, window, (32, 1, 1))
    weight = np.ones((32, 1, 1, 32), "f4")
    pointwise = Conv(make_window("", (5, 5), 1))

    def layers(x, y, table, shorts):
        wide = x.apply(ConvInteger(pointwise), shorts, *dense(x).node.inputs[2:])
        floats = y.apply(pointwise, Constant(weight))
        return dense(x), depthwise(x), x.apply(Lookup(), table), wide, floats

    arrays = x, x.astype("f4"), np.zeros(256, "u1"), weight.astype("i2")
    precision = "bfloat16" if "bf16" in extensions else "float32"
    monkeypatch.setattr(backend, "current_target", lambda: target)
    monkeypatch.setattr("cenote.backends.cpu.link.run_now", lambda *arguments: None)
    calls = backend.lower(graph_of(layers, arrays), 1, {}, precision).calls
    code = "".join(assembly(source, target) for source in {call.source(target) for call in calls})
    assert [instruction for instruction in wanted if instruction not in code] == []
    assert "call" not in code
