"""What the onnx package's node tests leave out: old opsets and exporters' habits."""

import numpy as np
import pytest

from cenote.frontends.onnx import read
from cenote.runtime.model import Model
from tests.frontends.onnx.building import assert_same, model_of, noise, run_here, run_in_peer


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


CASES = [
    (7, "y = Softmax<axis=2>(x)", {}),
    (11, "y = LogSoftmax(x)", {}),
    (7, "y = Clip<min=-0.5>(x)", {}),
    (7, "y = Pad<pads=[0,0,1,-2,0,0,-1,3], value=2.0>(x)", {}),
    (9, "y = Slice<starts=[1,-3], ends=[1000,-1], axes=[1,3]>(x)", {}),
    (13, "y = Slice(x, a, b, c, c)", {"a": ints(-99), "b": ints(-(2**62)), "c": ints(-1)}),
    (7, "a, b = Split<axis=1, split=[1,3]>(x) \n y = Mul(a, b)", {}),
    (11, "a = ReduceMean<axes=[2,3], keepdims=0>(x) \n y = Unsqueeze<axes=[-1,0]>(a)", {}),
    (7, 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)', {}),
    (9, "y = Upsample(x, s)", {"s": floats(1, 1, 2, 3)}),
    (10, "y = Resize(x, s)", {"s": floats(1, 1, 0.7, 1.7)}),
    (7, "y = Dropout<ratio=0.3>(x)", {}),
    (13, "y = Gather<axis=3>(x, i)", {"i": ints(5, 3, 1)}),
    (13, "y = Gather<axis=1>(x, i)", {"i": ints([0, 2], [1, -1])}),
    (13, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
    (18, "y = GroupNormalization<num_groups=2>(x, a, a)", {"a": floats(2, -1)}),
    (13, "a = Reshape(x, s) \n b = Transpose<perm=[0,2,1,3,4]>(a) \n y = Reshape(b, t)",
     {"s": ints(2, 2, 2, 10, 6), "t": ints(2, 4, 10, 6)}),
    (13, "c = Greater(w, x) \n y = Where(c, w, x)", {"w": noise(4, 10, 6)}),
    (13, "y = LRN<size=3, alpha=0.5>(x)", {}),
    (13, "y = GlobalLpPool<p=3>(x)", {}),
    (13, "y, a, b, c, d = BatchNormalization(x, w, v, m, s)",
     {name: noise(4, seed=seed) for seed, name in enumerate("wvms")}),
    *((13, "r = Reshape(x, s) \n y = InstanceNormalization(r, w, w)",
       {"s": ints(n, groups, -1), "w": noise(groups)})
      for n, groups in [(2, 1), (2, 2), (2, 4), (2, 3), (2, 8), (1, 2), (4, 2)]),
    (19, "y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, "
     "count_include_pad=1>(x)", {}),
    (13, 'y = ConvTranspose<strides=[2,3], auto_pad="SAME_LOWER">(x, w)', {"w": noise(4, 2, 3, 4)}),
    (13, "y = ConvTranspose<group=2, pads=[1,0,0,2]>(x, w)", {"w": noise(4, 3, 3, 3)}),
    (13, "p, i = MaxPool<kernel_shape=[2,2]>(x) \n y = MaxUnpool<kernel_shape=[2,2]>(p, i)", {}),
    (13, "s = Shape(x) \n n = Gather(s, i) \n t = Concat<axis=0>(n, m) \n y = Reshape(x, t)",
     {"i": ints(0), "m": ints(-1)}),
    (13, "n = Size(x) \n c = Greater(n, k) \n y = If(c) <then_branch = a () => (float[] p) "
     "{ p = Relu(x) }, else_branch = b () => (float[] q) { q = Neg(x) }>", {"k": np.array(9)}),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "body", "weights"), CASES, ids=[case[1][:40] for case in CASES])
def test_a_model_equals_onnx_runtime(opset, body, weights):
    model = model_of(f"g (float[N,4,H,W] x) => (float[] y) {{ {body} }}", opset, **weights)
    x = noise(2, 4, 10, 6)
    assert_same(run_here(model, x), run_in_peer(model, x))


@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    "mode",
    ['"linear"', '"cubic"', '"linear", antialias=1', '"nearest"']
    + [f'"nearest", nearest_mode="{tie}"' for tie in ("round_prefer_ceil", "floor", "ceil")],
)
def test_resize_equals_onnx_runtime(mode, coordinates, rng):
    options = f'mode={mode}, coordinate_transformation_mode="{coordinates}"'
    for _ in range(8):
        sizes, x = ints(1, 2, *rng.integers(2, 40, 2)), noise(1, 2, *rng.integers(2, 30, 2))
        text = f'g (float[1,2,H,W] x) => (float[] y) {{ y = Resize<{options}>(x, "", "", s) }}'
        model = model_of(text, s=sizes)
        assert_same(run_here(model, x, device="reference"), run_in_peer(model, x))


def test_pytorchs_group_norm_keeps_the_layout():
    text = """g (float[1,8,6,6] x) => (float[] y) {
        a = Conv(x, w) \n b = Reshape(a, groups) \n c = InstanceNormalization(b, v, v)
        s = Shape(a) \n d = Reshape(c, s) \n y = Conv(d, w)
    }"""
    model = model_of(text, w=noise(8, 8, 1, 1), v=noise(2), groups=ints(0, 2, -1))
    x = noise(1, 8, 6, 6)
    assert_same(run_here(model, x), run_in_peer(model, x))
    steps = Model(read(model)).plan_for(x).steps
    turned = [step.outputs[0] for step in steps if step.op.startswith("transpose")]
    assert [shape for shape in turned if 6 in shape] == [(1, 6, 6, 8), (1, 8, 6, 6)]  # in and out


def test_local_functions_bind_their_attributes():
    model = model_of("""
        g (float[3] x) => (float[3] y) { a = local.Leak<slope=0.5>(x) \n y = local.Leak(a) }
        <domain: "local", opset_import: ["" : 20]>
        Leak <slope: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
    """)
    assert run_here(model, floats(-8, 0, 8))[0].tolist() == [-1, 0, 8]


def test_float16_computes_in_float32_and_keeps_its_dtype():
    text = "g (float16[2] x) => (float16[2] y) { a = Mul(x, w) \n y = Div(a, w) }"
    x = np.array([300, -2], np.float16)
    assert_same(run_here(model_of(text, w=np.full(2, 1000, np.float16)), x), [x], 0)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(1.1, 1.1), (1, 1.1), (1.1, 2)])
def test_a_resize_that_changes_no_size_is_a_copy(mode, scales):
    text = f'g (float[1,1,7,7] x) => (float[] y) {{ y = Resize<mode="{mode}">(x, "", s) }}'
    model, x = model_of(text, s=floats(1, 1, *scales)), noise(1, 1, 7, 7)
    (y,) = run_here(model, x, device="reference")
    assert_same([y], run_in_peer(model, x))
    assert np.array_equal(y, x) == (2 not in scales)


@pytest.mark.parametrize(
    ("factors", "expected"),
    [("alpha=0.5", [6, -4]), ("beta=1.5", [12, -9]), ("alpha=-1.0, beta=2.0", [-9, 13])],
)
def test_an_integer_gemm_takes_any_factors(factors, expected):
    text = f"g (int32[1,2] a) => (int32[1,2] y) {{ y = Gemm<{factors}>(a, b, c) }}"
    model = model_of(text, b=np.array([[3, -5], [4, -3]], "i4"), c=np.ones(2, "i4"))
    assert_same(run_here(model, np.array([[1, 2]], "i4")), [np.array([expected], "i4")], 0)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_power_of_a_half_is_not_quite_a_root(device):
    model = model_of("g (float[5] x) => (float[5] y) { y = Pow(x, p) }", p=floats(0.5)[0])
    (y,) = run_here(model, floats(-np.inf, -0.0, 9, np.inf, -1), device=device)
    np.testing.assert_array_equal(y, [np.inf, 0, 3, np.inf, np.nan])
    assert not np.signbit(y[1])


@pytest.mark.parametrize(("name", "dtype"), [("float16", "f2"), ("double", "f8")])
def test_layer_normalization_gives_its_statistics_in_the_stash_type(name, dtype):
    text = f"""g ({name}[2,8] x) => ({name}[2,8] y, float[2,1] mean, float[2,1] factor) {{
        y, mean, factor = LayerNormalization(x, scale)
    }}"""
    x = noise(2, 8, dtype=dtype)
    y, *statistics = run_here(model_of(text, scale=np.ones(8, dtype)), x)
    wide = x.astype(np.float32)
    assert y.dtype == dtype
    assert_same(statistics, [wide.mean(1)[:, None], (wide.var(1)[:, None] + 1e-5) ** -0.5], 1e-6)


@pytest.mark.parametrize(("precision", "code"), [(1, 3), (11, 3), (10, 2)])
def test_quantize_divides_in_the_precision_asked_for(precision, code):
    body = f"y = QuantizeLinear<precision={precision}>(x, scale)"
    model = model_of(f"g (float[1] x) => (uint8[1] y) {{ {body} }}", 23, scale=floats(2)[0])
    assert run_here(model, floats(5.001))[0].tolist() == [code]  # float16 sees the tie at 2.5


def test_a_cast_to_bfloat16_rounds():
    text = "g (float[2] x) => (float[2] y) { a = Cast<to=16>(x) \n y = Cast<to=1>(a) }"
    assert run_here(model_of(text), floats(1.001, -300.9))[0].tolist() == [1, -300]


def test_a_cast_to_four_bits_is_refused():
    text = "g (float[2] x) => (float[2] y) { a = Cast<to=22>(x) \n y = Cast<to=1>(a) }"
    with pytest.raises(NotImplementedError, match="INT4"):
        run_here(model_of(text, 21), floats(1, 9))
