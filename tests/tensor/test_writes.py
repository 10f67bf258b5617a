"""Writes that PyTorch makes through views and `.data`."""

import numpy as np
import pytest
import torch

import cenote
from cenote import Tensor, nn

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*only imitates a GPU")


@pytest.mark.parametrize("device", ["reference", "gpu"])
def test_data_can_be_swapped_out_and_back(device):
    p, other = nn.Parameter([1.0, 2.0], device=device), Tensor([5.0, 6.0], device=device)
    loss = (p * p).sum()
    backup = p.data
    p.data = other
    other += 1
    assert (p.tolist(), backup.tolist()) == ([5, 6], [1, 2])
    p.data = backup
    loss.backward()
    assert (p.tolist(), p.grad.tolist()) == ([1, 2], [2, 4])


def test_data_takes_what_assignment_takes():
    p = nn.Parameter([1.0, 2.0])
    shared = p.numpy()
    p.data -= 1
    assert shared.tolist() == [0, 1]
    p.data = 3
    p.data = p * 2
    assert (p.tolist(), p.dtype, p.is_leaf) == ([6, 6], "float32", True)
    with pytest.raises(cenote.ArgumentError, match="shape"):
        p.data = np.ones(3)


def test_a_compiled_function_keeps_the_values_that_data_replaced():
    p, x = nn.Parameter([1.0, 2.0]), np.ones((3, 2), np.float32)
    model = cenote.compile(lambda x: x * p, x, "reference")
    p.data = 5
    assert model(x[:1]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "part",
    [
        lambda w: w.data[1:],
        lambda w: w[1:, ::2],
        lambda w: w.detach().T[0],
        lambda w: w.data.view(-1)[2:8].view(2, 3)[:, 1],
        lambda w: w.data.chunk(2, 1)[1],
    ],
)
def test_initialising_a_part_reaches_the_weight(part):
    ours, theirs = nn.Linear(4, 3).to("reference").weight, torch.nn.Linear(4, 3).weight
    for library, weight in ((nn, ours), (torch.nn, theirs)):
        library.init.ones_(weight)
        library.init.zeros_(part(weight))
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.data[1:].zero_(),
        lambda w: w.data.T.copy_(1),
        lambda w: w.data[0].__setitem__(1, 5),
    ],
)
def test_any_other_write_to_a_part_warns_that_it_changes_a_copy(write):
    weight = nn.Linear(4, 3).to("reference").weight
    with pytest.warns(UserWarning, match="changes a copy") as caught:
        write(weight)
    assert caught[0].filename == __file__
    weight.data[1:].clone().zero_()
    weight.data[1:] += 1
    (weight.data * 2)[0].zero_()
