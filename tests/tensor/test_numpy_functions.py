import numpy as np
import pytest

import cenote
from cenote import Tensor
from tests.gradients import check_against_differences, normal

pytestmark = pytest.mark.filterwarnings("error")

KEPT = {
    "abs": np.abs,
    "roots": lambda x: np.sqrt(np.exp(x)) + np.log(np.square(x)) + np.log1p(np.fabs(x)),
    "arithmetic": lambda x: np.divide(np.subtract(np.ones(4), x), np.add(np.multiply(x, x), 1)),
    "signs": lambda x: np.power(np.negative(x), 3) + np.reciprocal(np.positive(x)) + np.tanh(x),
    "extremes": lambda x: np.maximum(x, 0) + np.minimum(0.5, x) + np.remainder(x, 0.7),
    "products": lambda x: np.dot(np.matmul(np.ones((2, 3)), x), np.swapaxes(x, 0, 1)),
    "joined": lambda x: np.stack([np.concatenate([x, np.ones((1, 4))])] * 2, axis=1),
    "chosen": lambda x: np.where(x > 0, np.clip(x, -1, 0.5), np.clip(x, None, -0.2)),
    "spread": lambda x: np.var(x, 0) + np.std(x, ddof=1, axis=1, keepdims=True),
    "shaped": lambda x: np.broadcast_to(np.expand_dims(np.ravel(np.copy(x)), 0), (2, 12)),
    "cut": lambda x: np.split(x, 2, 1)[1] * np.array_split(x, [1, 3], axis=1)[1],
    "padded": lambda x: np.pad(x, (1, 2), "reflect") + np.pad(x, (2, 1), constant_values=3),
    "taken": lambda x: np.take_along_axis(x, np.array([[3, 0, 0]]), 1),
    "by methods": lambda x: np.moveaxis(np.flip(x, 0), 0, 1) * np.mean(x),
}


@pytest.mark.parametrize("function", KEPT.values(), ids=KEPT)
def test_what_cenote_has_keeps_the_gradient(function):
    x = normal(3, 4)
    y = function(Tensor(x, requires_grad=True, device="reference"))
    np.testing.assert_allclose(y.detach().numpy(), function(x), strict=True)

    def tracked(x):
        return function(x.requires_grad_())

    check_against_differences(tracked, [x], "reference")


@pytest.mark.parametrize(
    "function",
    [
        np.sin,
        np.linalg.norm,
        np.add.reduce,
        lambda x: np.cumsum(a=x),
        lambda x: np.einsum("ij->j", x),
        lambda x: np.vstack([x, x]),
        lambda x: np.var(x, dtype="float32"),
    ],
)
def test_any_other_warns_once_that_it_drops_it(function):
    x = normal(3, 4)
    with pytest.warns(UserWarning, match="drops the gradient") as caught:
        y = function(Tensor(x, requires_grad=True))
    np.testing.assert_array_equal(y, function(x), strict=True)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum([x, x]),
        lambda x: np.mean([x.sum(), x.max()], axis=0),
        lambda x: np.linalg.norm((x, x)),
        lambda x: np.ones((2, 3)).dot(np.abs(x)),
        lambda x: np.multiply.outer(x, x),
    ],
)
def test_so_does_one_that_converts_it_without_asking(function):
    x = normal(3, 4)
    weight = Tensor(x, requires_grad=True)
    for _ in range(20):  # until Python has specialized the call
        with pytest.warns(UserWarning, match="drops the gradient") as caught:
            y = function(weight)
    assert {warning.filename for warning in caught} == {__file__}
    np.testing.assert_allclose(y, function(x))
    with cenote.no_grad():
        np.testing.assert_array_equal(function(weight), y)


def test_asking_for_the_values_is_silent():
    x = normal(3, 4)
    weight = Tensor(x, requires_grad=True)
    np.testing.assert_array_equal(weight, x)
    assert np.asarray(weight).dot(np.array(weight).T).sum() == x.dot(x.T).sum()
    assert np.sum(np.array([weight, weight])) == np.sum([x, x])
    assert np.argmax([weight, weight]) == x.argmax()


def test_where_no_gradient_is_lost_the_result_is_numpys_own():
    x = normal(3, 4)
    weight, plain = Tensor(x, requires_grad=True), Tensor(x)
    for function in (np.exp, np.sin, np.var, np.any, lambda x: np.stack([x, x]), np.add.reduce):
        with cenote.no_grad():
            assert type(function(weight)) is type(function(x))
        np.testing.assert_array_equal(function(plain), function(x), strict=True)
        assert type(function(plain)) is type(function(x))
    assert np.allclose(weight, x)
    assert np.isfinite(weight).all()
    assert not np.zeros_like(weight).any()
    x += weight
    assert x.requires_grad
