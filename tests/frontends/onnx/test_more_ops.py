"""Ops whose node tests are few or absent, beside ONNX Runtime's or NumPy's."""

import itertools

import numpy as np
import pytest

import cenote
from cenote.frontends.onnx import read
from cenote.frontends.onnx.export.model import export_open
from cenote.frontends.onnx.writing import write
from cenote.runtime.model import Model, planner_of
from cenote.runtime.planner import Planner
from tests.frontends.onnx.building import assert_same, model_of, noise, run_here, run_in_peer

_TYPES = {"float32": "float", "float64": "double"}


def model_on(body, inputs, opset=20, **weights):
    """`inputs` are arrays by name. The body may use the domain com.microsoft."""
    ports = (f"{_TYPES.get(x.dtype.name, x.dtype)}[] {name}" for name, x in inputs.items())
    model = model_of(f"g ({', '.join(ports)}) => (y) {{ {body} }}", opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    for port, x in zip(model.graph.input, inputs.values(), strict=True):
        for size in x.shape:
            port.type.tensor_type.shape.dim.add(dim_value=size)
    return model


def whole(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def ints(*values):
    return np.array(values, np.int64)


X, BOXES = noise(2, 4, 7, 9), np.sort(noise(11, 2, 2) * 9 + 8, 1).reshape(11, 4)
REGIONS = {"x": X, "b": BOXES, "i": whole(0, 2, 11)}
CASES = [
    ("y = GatherElements<axis=1>(x, i)", {"x": X, "i": whole(-4, 4, 2, 9, 3, 9)}, {}),
    ("y = GatherND<batch_dims=1>(x, i)", {"x": X, "i": whole(-4, 4, 2, 5, 2)}, {}),
    ('y = ScatterElements<axis=-1, reduction="max">(x, i, u)',
     {"x": X, "i": whole(-9, 9, 1, 4, 3, 20), "u": noise(1, 4, 3, 20)}, {}),
    ('y = ScatterND<reduction="add">(x, i, u)',
     {"x": X, "i": whole(0, 2, 99, 2), "u": noise(99, 7, 9)}, {}),
    ("y = CumSum<reverse=1>(x, a)", {"x": X}, {"a": np.array(2)}),
    ("y = OneHot<axis=1>(i, d, v)", {"i": whole(-7, 7, 3, 9)}, {"d": ints(5), "v": noise(2)}),
    ("y = STFT(x, s, w)", {"x": noise(2, 99)}, {"s": np.array(5), "w": noise(20)}),
    ("y = STFT<onesided=0>(x, s, , n)",
     {"x": noise(1, 30, 2)}, {"s": np.array(9), "n": np.array(7)}),
    ("y = DFT(x)", {"x": noise(3, 7, 2)}, {}),
    ("y = DFT<onesided=1>(x, n, a)",
     {"x": noise(2, 9, 3, 1)}, {"n": np.array(6), "a": np.array(1)}),
    ("y = DFT<inverse=1>(x, n, a)", {"x": noise(5, 3, 2)}, {"n": np.array(8), "a": np.array(-3)}),
    ("y = DFT<inverse=1, onesided=1>(x)", {"x": noise(3, 5, 2)}, {}),
    ("y = DFT<inverse=1, onesided=1>(x, n)", {"x": noise(3, 5, 2)}, {"n": np.array(9)}),
    ("y = Slice(x, s, e, a, s)",
     {"x": X}, {"s": ints(-1, -2), "e": ints(2**63 - 1, 2**31 - 1), "a": ints(2, 3)}),
    ("y = ReverseSequence(x, n)", {"x": noise(5, 3, 4), "n": ints(5, 1, 3)}, {}),
    ("y = Col2Im<strides=[2,1], pads=[1,0,2,1], dilations=[1,2]>(x, s, b)",
     {"x": noise(2, 18, 20)}, {"s": ints(7, 6), "b": ints(3, 2)}),
    ("y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.5>(x, b, i)", REGIONS, {}),
    ('y = RoiAlign<output_width=4, mode="max", sampling_ratio=2, '
     'coordinate_transformation_mode="output_half_pixel">(x, b, i)', REGIONS, {}),
    ('y = GridSample<padding_mode="border">(x, g)',
     {"x": noise(2, 3, 4, 5, 6), "g": noise(2, 3, 2, 7, 3)}, {}),
    ("y = AffineGrid(t, s)", {"t": noise(1, 2, 3)}, {"s": ints(1, 3, 4, 5)}),
    ("y = AffineGrid<align_corners=1>(t, s)", {"t": noise(2, 3, 4)}, {"s": ints(2, 1, 3, 2, 5)}),
    ("y = DeformConv<group=2, offset_group=2, strides=[2,1], pads=[1,0,1,2], dilations=[1,2]>"
     "(x, w, o, b, m)", {"x": X, "o": noise(2, 24, 4, 9) * 2, "m": noise(2, 12, 4, 9)},
     {"w": noise(6, 2, 3, 2), "b": noise(6)}),
]  # fmt: skip
TOKENS, MASK = noise(2, 5, 8), np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
FUSED = [
    ("Attention<num_heads=2>(x, w, b, m)",
     {"x": TOKENS, "m": MASK}, {"w": noise(8, 24), "b": noise(24)}),
    ("Attention<num_heads=2, qkv_hidden_sizes=[4,4,6], unidirectional=1, scale=0.3>(x, w, b, m)",
     {"x": TOKENS, "m": np.int32([3, 5])}, {"w": noise(8, 14), "b": noise(14)}),
    ("MultiHeadAttention<num_heads=4>(q, x, x, b, m, s)",
     {"q": noise(2, 3, 8), "x": TOKENS, "m": MASK, "s": noise(1, 4, 3, 5)}, {"b": noise(24)}),
    ("SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, w, w)", {"x": TOKENS}, {"w": noise(8)}),
    ('FusedConv<activation="HardSigmoid", activation_params=[0.3,0.4], pads=[1,1,1,1]>(x, w, b, x)',
     {"x": X}, {"w": noise(4, 4, 3, 3) / 6, "b": noise(4)}),
    ('FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(x, w, b)',
     {"x": noise(3, 5)}, {"w": noise(4, 5), "b": noise(4)}),
    ("FusedMatMul<alpha=0.5, transB=1>(x, x)", {"x": X}, {}),
    ("FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)", {"x": X}, {}),
    ("QuickGelu(x)", {"x": X}, {}),
    ("BiasGelu(x, b)", {"x": X}, {"b": noise(9)}),
    ("FastGelu(x)", {"x": X}, {}),
    ("SkipLayerNormalization<epsilon=0.1>(x, s, a, b, a)",
     {"x": noise(2, 3, 9), "s": noise(3, 9)}, {"a": noise(9), "b": noise(9, seed=1)}),
    ("QuantizeLinear(x, s, z)", {"x": X}, {"s": np.array(0.01, "f"), "z": np.array(7, "i2")}),
    ("DequantizeLinear<axis=0>(x, s)", {"x": whole(0, 999, 3, 5).astype("u2")}, {"s": noise(3)}),
    ("DynamicQuantizeMatMul(x, w, s)",
     {"x": noise(3, 8)}, {"w": whole(-60, 60, 8, 5).astype("i1"), "s": np.abs(noise(5))}),
]  # fmt: skip


@pytest.mark.parametrize(("body", "inputs", "weights"), CASES, ids=[c[0][4:24] for c in CASES])
def test_an_op_equals_onnx_runtime_read_and_written(body, inputs, weights, tmp_path):
    model = model_on(body, inputs, **weights)
    expected = run_in_peer(model, *inputs.values())
    assert_same(run_here(model, *inputs.values()), expected)
    write(*export_open(source := read(model), source.example)[:2], tmp_path / "again.onnx")
    assert_same(run_in_peer(tmp_path / "again.onnx", *inputs.values()), expected)


@pytest.mark.parametrize(("call", "inputs", "weights"), FUSED, ids=[c[0][:20] for c in FUSED])
def test_what_onnx_runtimes_tools_write(call, inputs, weights):
    model = model_on(f"y = com.microsoft.{call}", inputs, **weights)
    assert_same(
        run_here(model, *inputs.values(), device="reference"), run_in_peer(model, *inputs.values())
    )


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_equals_onnx_runtime(mode):
    inputs = {"x": X, "g": noise(2, 5, 6, 2) * 2}
    for padding, aligned in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        options = f'mode="{mode}", padding_mode="{padding}", align_corners={aligned}'
        model = model_on(f"y = GridSample<{options}>(x, g)", inputs, 16)
        expected = run_in_peer(model, *inputs.values())
        assert_same(run_here(model, *inputs.values(), device="reference"), expected)


def test_a_vast_box_takes_no_vast_time():
    inputs = REGIONS | {"b": np.float32([[-1e9, -1e9, 1e9, 1e9], [0, 0, np.inf, np.nan]])}
    inputs["i"] = ints(0, 1)
    (y,) = run_here(model_on("y = RoiAlign(x, b, i)", inputs), *inputs.values())
    assert np.abs(y).max() < 1e-12


def test_a_layer_norm_that_the_optimizer_put_into_an_old_file():
    model = model_on("y = LayerNormalization(x, w, w)", {"x": X}, 12, w=noise(9))
    assert_same(run_here(model, X, device="reference"), run_in_peer(model, X))


def test_the_optimizers_embedding_and_its_simplified_norm():
    inputs = {"t": whole(0, 9, 2, 5).astype("i4"), "m": MASK}
    body = """e, n = com.microsoft.EmbedLayerNormalization(t, m, a, b, c, w, w, m)
        s = SimplifiedLayerNormalization<epsilon=0.5>(e, w)
        y = com.microsoft.Attention<num_heads=2>(s, p, q, n)"""
    weights = {"a": noise(9, 8), "b": noise(6, 8), "c": noise(2, 8), "w": noise(8)}
    model = model_on(body, inputs, p=noise(8, 24), q=noise(24), **weights)
    assert_same(run_here(model, *inputs.values()), run_in_peer(model, *inputs.values()))


def test_one_plan_transforms_any_length():
    text = """g (float[N,L,1] x) => (float[N,K,2] y, float[N,L,1] again) {
        y = DFT<onesided=1>(x) s = Shape<start=1, end=2>(x) n = Squeeze(s)
        again = DFT<onesided=1, inverse=1>(y, n)
    }"""
    model = Model(read(model_of(text, 17)))
    for length in (12, 13, 31, 64):
        y, again = model(x := noise(3, length, 1))
        assert_same([y, again], [np.fft.rfft(x, axis=1).astype("c8").view("f4"), x])
        assert not y[:, 0, 1].any()  # or its phase would be π in one row and -π in the next
    assert len(planner_of(model)._families._loaded.items()) == 1


@pytest.mark.parametrize(
    "body",
    [
        "p, y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)",
        """s = Shape<start=2>(x) b = Constant<value_ints=[1,1]>()
           t = Constant<value_ints=[0,0,-1]>() r = Reshape(x, t) y = Col2Im(r, s, b)""",
        "s = Shape<end=1>(x) c = ConstantOfShape<value=bool[1] {1}>(s) y = Compress<axis=0>(x, c)",
        """a = Constant<value_ints=[2]>() b = Constant<value_ints=[-1]>() p = Slice(x, a, b, a)
           i = ArgMax<axis=1>(p) g = GatherElements<axis=1>(p, i) h = GatherElements<axis=1>(x, i)
           u = Add(g, h) y = ScatterElements<axis=1>(x, i, u)""",
    ],
    ids=["MaxPool", "Col2Im", "Compress", "Elements"],
)
def test_an_op_leaves_its_sizes_free(body, monkeypatch):
    proto = model_of(f"g (float[N,3,H,W] x) => (y) {{ {body} }}")
    model = Model(read(proto))
    model(noise(2, 3, 9, 8))
    monkeypatch.delattr(Planner, "graph")  # so that it cannot plan again
    for x in (noise(3, 3, 12, 7), noise(5, 3, 10, 13)):
        assert_same([model(x)], run_in_peer(proto, x))


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
def test_a_pool_overhangs_a_short_axis_by_under_a_stride(op):
    pool = f"{op}kernel_shape=[3,2], strides=[2,2], pads=[0,1,0,0]>"
    proto = model_of(f"g (float[1,2,H,W] x) => (y) {{ y = {pool}(x) }}")
    model = Model(read(proto))
    for x in (noise(1, 2, 6, 8), noise(1, 2, 2, 8), noise(1, 2, 2, 11), noise(1, 2, 4, 8)):
        assert_same([model(x)], run_in_peer(proto, x))
    with pytest.raises(cenote.ArgumentError, match="spans 3 on spatial axis 0"):
        model(noise(1, 2, 1, 8))


def test_image_scaler():
    model = model_on("y = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0,4.0]>(x)", {"x": X}, 7)
    assert_same(run_here(model, X), [X * 2 + np.float32([1, 2, 3, 4])[:, None, None]])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bchw,bkc->bkhw", [(2, 3, 4, 5), (2, 6, 3)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iji,kj,k->", [(3, 4, 3), (2, 4), (2,)]),
        ("a,b,Ab", [(2,), (3,), (4, 3)]),
        ("ij,ij->j", [(1, 3), (4, 3)]),
        ("i...->...i", [(2, 0, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_einsum_equals_numpy(equation, shapes, dtype):
    inputs = {name: whole(-9, 9, *s).astype(dtype) for name, s in zip("abc", shapes, strict=False)}
    model = model_on(f'y = Einsum<equation="{equation}">({", ".join(inputs)})', inputs)
    expected = np.asarray(np.einsum(equation, *inputs.values()))
    assert_same(run_here(model, *inputs.values(), device="reference"), [expected], 0)


@pytest.mark.parametrize("equation", ["ij,jk->iz", "ijk,jk", "i.j,jk", "ij,kj->ii", "ij,jk"])
def test_a_wrong_equation_is_named(equation):
    model = model_on(f'y = Einsum<equation="{equation}">(a, a)', {"a": noise(2, 3)})
    with pytest.raises(cenote.ArgumentError, match=f"equation='{equation}'"):
        run_here(model, noise(2, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_trigonometry_is_right_to_the_last_places(dtype):
    names = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
    limits = np.finfo(dtype)
    sizes = [
        *np.geomspace(1e-30, float(limits.max) / 2, 900),
        *np.linspace(0, 1, 300),
        89.2,
        np.inf,
    ]
    x = np.array([*sizes, *np.linspace(1, 9, 300), np.nan], dtype)
    x = np.concatenate([x, -x])
    lines = [f"{name}_ = {name}(x)" for name in names]
    body = "\n".join([*lines, f"y = Concat<axis=0>({', '.join(f'{n}_' for n in names)})"])
    (y,) = run_here(model_on(body, {"x": x}), x)
    for name, actual in zip(names, y.reshape(len(names), -1), strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name.lower().replace("a", "arc", name[0] == "A"))(np.float64(x))
            expected = expected.astype(dtype)
        np.testing.assert_allclose(actual, expected, rtol=8 * limits.eps, err_msg=name)


@pytest.mark.parametrize(
    ("call", "mean", "spread"),
    [
        ("RandomUniform<shape=[1,9000], low=1.0, high=4.0{}>()", 2.5, 0.75**0.5),
        ("RandomNormalLike<mean=-1.0, scale=2.0{}>(x)", -1, 2),
        ("Multinomial<sample_size=9000{}>(w)", 1.25, 0.6875**0.5),
        ("Bernoulli<dtype=6{}>(x)", 0.25, 0.1875**0.5),
    ],
)
@pytest.mark.parametrize("seed", ["", ", seed=3.0"])
def test_random_ops(call, mean, spread, seed):
    x, weights = np.full((1, 9000), 0.25, "f"), np.log(np.float32([[1, 1, 2]]))
    model = Model(read(model_on(f"y = {call.format(seed)}", {"x": x}, w=weights)))
    first, second = model(x), model(x)
    assert np.array_equal(first, second) == bool(seed)
    assert (first.mean(), first.std()) == pytest.approx((mean, spread), abs=0.08 * spread)


@pytest.mark.parametrize(
    ("body", "indices", "problem"),
    [
        ("y = Gather<axis=2>(x, i)", ints(0, 7), "index 7 is outside axis 2, of size 7"),
        ("y = GatherND(x, i)", ints([1, 3], [0, -5]), "index -5 is outside axis 1, of size 4"),
        ("y = ScatterElements(x, i, x)", np.full(X.shape, 2), "index 2 is outside axis 0"),
        ("y = RoiAlign(x, b, i)", np.full(11, 2**40), f"index {2**40} is outside axis 0"),
    ],
)
def test_an_index_out_of_range_is_an_error_that_spoils_nothing(body, indices, problem):
    proto = model_on(body, {"x": X, "i": indices}, b=BOXES)
    model = Model(read(proto))
    with pytest.raises(cenote.ArgumentError, match=f"node 'y'.*{problem}"):
        model(X, indices)
    assert_same([model(X, indices * 0)], run_in_peer(proto, X, indices * 0))


def test_a_schemas_body_is_fitted_to_types_found_inside_the_graph():
    body = "q = Relu(x) \n m = Greater(w, z) \n y = Attention(q, x, x, m)"
    model = model_on(body, {"x": X}, 23, w=noise(7, 7) + 1, z=np.zeros((), "f"))
    model.ir_version = 11
    assert_same(run_here(model, X, device="reference"), run_in_peer(model, X))
