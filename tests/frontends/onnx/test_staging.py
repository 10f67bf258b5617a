"""Graphs whose shapes and branches depend on their data, against ONNX Runtime."""

import _thread
import pickle
import threading
from unittest import mock

import numpy as np
import pytest

import cenote
import cenote.onnx_backend
from cenote.frontends.onnx import read
from cenote.runtime.model import Model
from cenote.runtime.planner import Planner
from cenote.runtime.steps import Stage
from tests.frontends.onnx.building import assert_same, model_of, noise, run_in_peer
from tests.heavy_ops import no_heavy_op_on_numpy


def ints(*values):
    return np.array(values, np.int64)


def agree(proto, *feeds):
    model = Model(read(proto))
    for feed in feeds:
        assert_same(
            list(model.run(dict(zip(names(model), feed, strict=True))).values()),
            run_in_peer(proto, *feed),
        )
    return model


def names(model):
    return [port.name for port in model.inputs]


def stages_of(proto):
    return [step.action for step in read(proto).steps.steps if isinstance(step.action, Stage)]


def detector(classes):
    """A convolution, and then torchvision's post-processing as PyTorch exports it."""
    each = "".join(
        f"""
        c{i} = Constant<value = int64 {{{i + 4}}}>()
        s{i} = Gather<axis = 1>(rows, c{i})
        m{i} = Greater(s{i}, least)
        n{i} = NonZero(m{i})
        t{i} = Transpose(n{i})
        v{i} = GatherND(s{i}, t{i})
        again{i} = NonZero(m{i})
        u{i} = Transpose(again{i})
        b{i} = GatherND(boxes, u{i})
        size{i} = Shape(v{i})
        k{i} = Min(size{i}, most)
        score{i}, at{i} = TopK(v{i}, k{i})
        box{i} = Gather(b{i}, at{i})
        kept{i} = Shape(score{i})
        label{i} = ConstantOfShape<value = int64[1] {{{i}}}>(kept{i})"""
        for i in range(classes)
    )
    joins = "".join(
        f"\n all_{name} = Concat<axis = 0>({', '.join(f'{name}{i}' for i in range(classes))})"
        for name in ("box", "score", "label")
    )
    text = f"""g (float[1,3,8,8] x) => (found, scores, labels) {{
        y = Conv(x, w)
        flat = Reshape(y, shape)
        rows = Transpose(flat)
        boxes = Slice(rows, zero, four, one) {each} {joins}
        count = Size(all_box)
        none = Equal(count, nought)
        keep = If(none) <
            then_branch = a () => (int64[0] e) {{ e = Constant<value = int64[0] {{}}>() }},
            else_branch = b () => (int64[N] chosen) {{
                boxed = Unsqueeze(all_box, zero)
                scored = Unsqueeze(all_score, both)
                table = NonMaxSuppression(boxed, scored, limit, overlap)
                chosen = Gather<axis = 1>(table, two)
            }}>
        found = Gather(all_box, keep)
        scores = Gather(all_score, keep)
        labels = Gather(all_label, keep)
    }}"""
    numbers = {
        "zero": ints(0),
        "one": ints(1),
        "four": ints(4),
        "most": ints(5),
        "limit": ints(20),
        "both": ints(0, 1),
    }
    scalars = {"nought": np.array(0), "two": np.array(2), "least": np.array(2, "f4")}
    w, shape = noise(4 + classes, 3, 3, 3) / 4, ints(4 + classes, -1)
    return model_of(text, w=w, shape=shape, overlap=np.float32([0.3]), **numbers, **scalars)


PHOTOS = [(noise(1, 3, 8, 8, seed=seed) * gain,) for seed, gain in ((0, 1), (1, 3), (2, 0))]


@pytest.mark.parametrize("classes", [1, 6])
def test_a_detector_runs_whole(classes):
    model = agree(detector(classes), *PHOTOS)
    assert [len(model(*photo)[0]) > 0 for photo in PHOTOS[1:]] == [True, False]
    assert_same(pickle.loads(pickle.dumps(model))(*PHOTOS[1]), model(*PHOTOS[1]))


def test_like_stages_share_one_network():
    few, many = stages_of(detector(5)), stages_of(detector(9))
    assert len(many) == len(few) + 4
    assert len(set(many)) == len(set(few))


def test_a_new_count_plans_nothing():
    model = Model(read(proto := detector(6)))
    for photo in PHOTOS:
        model(*photo)
    photos = [noise(1, 3, 8, 8, seed=seed) * (0.8 + seed / 10) for seed in range(30)]
    with mock.patch.object(Planner, "graph", side_effect=AssertionError("it plans")):
        results = list(map(model, photos))
    assert len({len(boxes) for boxes, _, _ in results}) > 5
    for photo, result in zip(photos, results, strict=True):
        assert_same(result, run_in_peer(proto, photo))


def test_the_guard_sees_numpy_and_the_backend_needs_none():
    proto = detector(1)
    with no_heavy_op_on_numpy():
        cenote.onnx_backend.prepare(proto).run(PHOTOS[1])
        with pytest.raises(AssertionError, match="conv runs on NumPy"):
            cenote.onnx_backend.prepare(proto, "REFERENCE").run(PHOTOS[1])


def test_a_plan_shows_the_stages():
    plan = Model(read(detector(6))).plan_for(*PHOTOS[1])
    kernels = {step.op.partition("[")[0].split()[0]: step.kernel for step in plan.steps}
    assert {"conv", "non_zero", "top_k", "non_max_suppression"} <= kernels.keys()
    assert [step.stage for step in plan.steps if step.op.startswith("conv")] == [1]
    assert len(plan.profile(*PHOTOS[2], repeat=1).seconds) == len(plan.steps)


def test_what_comes_before_a_needed_value_runs_compiled():
    text = """g (float[1,3,H,W] x) => (y) {
        c = Conv(x, w)
        flat = Flatten<axis = 0>(c)
        best = ArgMax<axis = 1, keepdims = 0>(flat)
        y = Slice(flat, zero, best, one)
    }"""
    photos = [(noise(1, 3, side, 6),) for side in (4, 5, 7)]
    with no_heavy_op_on_numpy():
        agree(model_of(text, w=noise(2, 3, 3, 3), zero=ints(0), one=ints(1)), *photos)


def test_shapes_alone_need_no_stage():
    text = """g (float[N,4] x) => (y) {
        shape = Shape(x)
        size = Size(x)
        small = Less(size, ten)
        like = If(small) <then_branch = a () => (p) { p = Shape(x) },
            else_branch = b () => (q) { q = Identity(flat) }>
        y = Reshape(x, like)
    }"""
    proto = model_of(text, ten=np.array(10), flat=ints(-1))
    assert read(proto).steps is None


def test_a_later_stage_reads_the_shape_of_an_earlier_value():
    text = """g (float[N,4] x, int64[1] rows) => (y) {
        twice = Concat<axis = 0>(x, x)
        height = Shape<end = 1>(twice)
        shape = Concat<axis = 0>(rows, rows)
        square = ConstantOfShape(shape)
        repeats = Concat<axis = 0>(height, one)
        y = Tile(square, repeats)
    }"""
    agree(model_of(text, one=ints(1)), (noise(1, 4), ints(2)), (noise(3, 4), ints(0)))


@pytest.mark.parametrize(
    ("node", "values"),
    [
        ("Reshape(x, v)", [ints(6, 4), ints(-1, 2), ints(0, -1), ints(24)]),
        ("Slice(x, v, ends)", [ints(1, 0), ints(-3, 2), ints(2**62, -(2**62))]),
        ('Resize<mode = "linear">(x, , v)', [np.float32([1, 1.5]), np.float32([2, 0.5])]),
    ],
)
def test_an_input_may_steer(node, values):
    kind = "float" if values[0].dtype.kind == "f" else "int64"
    proto = model_of(f"g (float[4,6] x, {kind}[K] v) => (y) {{ y = {node} }}", ends=ints(4, 5))
    agree(proto, *[(noise(4, 6), value) for value in values])


BRANCH = """g (float[N] x, int64 rate) => (y, z) {
    high = Equal(rate, wanted)
    y, z = If(high) <
        then_branch = a () => (float[N] p, float[N] q) { p = Mul(x, w) q = Identity(p) },
        else_branch = b () => (float[N] r, float[M] s) { r = Identity(x) s = Concat<axis=0>(x, w) }>
}"""


def test_a_branch_on_an_input():
    proto, x = model_of(BRANCH, wanted=np.array(16), w=noise(3)), noise(3, seed=1)
    model = agree(proto, *[(x, np.array(rate)) for rate in (16, 8, 16)])
    assert not np.shares_memory(*model(x, np.array(16)))
    assert not np.shares_memory(model(x, np.array(8))[0], x)
    with pytest.raises(cenote.ArgumentError, match="input 'x' is float64"):
        model(x.astype("f8"), np.array(8))


LOOP = """g (float[N] x, int64 trips) => (last, sums) {{
    last, sums = Loop({steering}, x) <body = b (int64 i, bool on, float[?] v)
            => (bool more, float[?] longer, float total) {{
        step = Cast<to = 1>(i)
        moved = Add(v, step)
        longer = Concat<axis = 0>(moved, w)
        total = ReduceSum<keepdims = 0>(longer)
        more = Less(total, limit)
    }}>
}}"""


@pytest.mark.parametrize("steering", ["trips, yes", 'trips, ""', '"", yes'])
def test_a_loop_whose_value_grows(steering):
    weights = {"w": noise(2), "limit": np.array(30, "f4"), "yes": np.array(True)}
    proto = model_of(LOOP.format(steering=steering), **weights)
    agree(proto, *[(noise(3), np.array(trips)) for trips in (2, 0, 50)])


def test_ctrl_c_ends_an_endless_loop():
    text = """g (float[2] x) => (y) { y = Loop("", yes, x) <body = b (int64 i, bool on, float[2] v)
        => (bool more, float[2] next) { more = Identity(on) next = Neg(v) }> }"""
    model = Model(read(model_of(text, yes=np.array(True))))
    timer = threading.Timer(0.3, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        model(noise(2))


def test_a_scan_along_other_axes_and_backwards():
    text = """g (float[3] start, float[3,T] x) => (end, y) {
        end, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[3] state, float[3] item) => (float[3] next, float[3] shown) {
                next = Add(state, item)
                shown = Mul(next, w)
            }>
    }"""
    agree(model_of(text, w=noise(3, seed=4)), (noise(3), noise(3, 5)), (noise(3), noise(3, 1)))


def test_sequences():
    text = """g (float[5,2] x, int64 at) => (piece, count, stacked) {
        empty = SequenceEmpty()
        pieces = SplitToSequence(x, two)
        piece = SequenceAt(pieces, at)
        most = SequenceErase(pieces)
        count = SequenceLength(most)
        filled = Loop(count, yes, empty) <body = b (int64 i, bool on, seq(float[2,2]) so_far)
                => (bool more, seq(float[2,2]) longer) {
            more = Identity(on)
            item = SequenceAt(most, i)
            negated = Neg(item)
            longer = SequenceInsert(so_far, negated, nought)
        }>
        doubled = SequenceMap(filled) <body = m (float[2,2] a) => (float[2,2] d) { d = Add(a, a) }>
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(doubled)
    }"""
    proto = model_of(text, two=np.array(2), nought=np.array(0), yes=np.array(True))
    model = agree(proto, *[(noise(5, 2), np.array(at)) for at in (0, -1)])
    with pytest.raises(cenote.ArgumentError, match=r"SequenceAt.*position 3 is outside .* of 3"):
        model(noise(5, 2), np.array(3))


def test_a_chunk_is_a_slice():
    text = """g (float[2,7] x) => (y) {
        pieces = SplitToSequence<axis = -1>(x, three)
        last = SequenceAt(pieces, end)
        y = Relu(last)
    }"""
    proto = model_of(text, three=np.array(3), end=np.array(-1))
    agree(proto, (noise(2, 7),))
    assert len(read(proto).steps.steps) == 1


@pytest.mark.parametrize(
    "use", ["SequenceAt(rows, one)", "ConcatFromSequence<axis = 0, new_axis = 1>(rows)"]
)
def test_pytorchs_unbind_drops_the_axis(use):
    text = f"g (float[N,3] x) => (y) {{ rows = SplitToSequence<keepdims = 0>(x, one) y = {use} }}"
    agree(model_of(text, one=np.array(1)), (noise(4, 3),), (noise(2, 3),))


def test_what_needs_one_graph_says_so():
    with pytest.raises(cenote.UnsupportedError, match="runs in stages"):
        cenote.quantize(Model(read(detector(1))), [PHOTOS[0][0]])
