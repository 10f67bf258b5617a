"""Weights from PyTorch and back, whichever way a network flattens its image."""

import numpy as np
import pytest
import torch

import cenote
from cenote import nn
from tests.gradients import normal, to_first

pytestmark = pytest.mark.filterwarnings("error")
X = normal(2, 6, 7, 3).astype(np.float32)


def network(nn, flatten):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(5 * 2 * 2, 4)
            # Its weight has one shape in both layouts.
            self.conv, self.norm = nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5)

        def forward(self, x):
            self.latest = nn.functional.max_pool2d(self.norm(self.conv(x)), 2)
            return self.head(nn.functional.relu(flatten(self.latest), inplace=True))

    return Network().eval()


def assert_both_ways(ours, theirs, *others):
    ours.to("reference").load_state_dict(theirs.state_dict())
    expected = theirs(to_first(torch.tensor(X)), *others).detach()
    np.testing.assert_allclose(ours(X, *others).numpy(), expected, atol=1e-6)
    torch.testing.assert_close(ours.torch_state_dict(), dict(theirs.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize(
    "flatten",
    [
        lambda x: x.flatten(1),
        lambda x: x.view(-1, 20),
        lambda x: x.view(x.size(0), -1) * 1,
        lambda x: x.permute(0, 3, 1, 2).flatten(1),
    ],
)
def test_a_forward_may_flatten_in_either_order(flatten):
    ours, theirs = network(nn, flatten), network(torch.nn, lambda x: x.flatten(1))
    ours.torch_state_dict()
    assert not hasattr(ours, "latest"), "following forward must leave no trace"
    assert_both_ways(ours, theirs)


def two_inputs(nn, *flatten):
    class Network(nn.Sequential):
        def forward(self, x, shift):
            return self[-1](self[0](x).flatten(1)) + shift

    return Network(nn.Conv2d(3, 2, 2), *flatten, nn.Linear(60, 4))


def test_where_forward_cannot_be_followed_a_flatten_layer_tells_or_there_is_a_warning():
    assert_both_ways(two_inputs(nn, nn.Flatten()), two_inputs(torch.nn, torch.nn.Flatten()), 1)
    with pytest.warns(UserWarning, match="1 seems to read a flattened image") as caught:
        two_inputs(nn).load_state_dict(two_inputs(torch.nn).state_dict())
    assert caught[0].filename == __file__


def flattening(nn):
    class Flattening(nn.Module):
        def forward(self, x):
            return x.flatten(1)

    return Flattening()


def unsettled(net):
    for x in net.state_dict().values():
        x.copy_(x * (0.5 + torch.rand(x.shape)) + (torch.rand(x.shape) - 0.5) / 10)
    return net.eval()


@pytest.mark.parametrize(
    "middle",
    [
        lambda nn: [nn.Flatten(), nn.BatchNorm1d(60)],
        lambda nn: [flattening(nn), nn.BatchNorm1d(60), nn.LayerNorm(60)],
        lambda nn: [nn.PReLU(2), nn.Flatten(), nn.LayerNorm(60), nn.PReLU(60), nn.PReLU()],
        lambda nn: [nn.LayerNorm((2, 5, 6) if nn is torch.nn else (5, 6, 2)), nn.Flatten()],
    ],
)
def test_weights_for_each_feature_of_an_image_move_too(middle):
    def build(nn):
        return nn.Sequential(nn.Conv2d(3, 2, 2), *middle(nn), nn.Linear(60, 4))

    torch.manual_seed(0)
    assert_both_ways(build(nn).eval(), unsettled(build(torch.nn)))


@pytest.mark.parametrize("extra", [2, 3])
def test_an_image_that_is_joined_to_other_features_gets_a_warning(extra):
    class Network(nn.Module):
        def __init__(self):
            self.body = nn.Sequential(nn.Conv2d(3, 2, 2), nn.Flatten())
            self.head = nn.Linear(60 + extra, 4)

        def forward(self, x, facts):
            return self.head(cenote.concat([self.body(x), facts], 1))

    with pytest.warns(UserWarning, match="head seems to read a flattened image"):
        state = (net := Network()).torch_state_dict()
    np.testing.assert_array_equal(state["head.weight"], net.head.weight.numpy())


def test_the_shapes_tell_whose_layout_a_state_has():
    ours, theirs = nn.Conv2d(4, 2, 3), torch.nn.Conv2d(4, 2, 3)
    first = {name: x.numpy() for name, x in theirs.state_dict().items()}
    last = theirs.state_dict() | {"weight": theirs.weight.detach().permute(0, 2, 3, 1)}
    for state in (first, last, dict(theirs.named_parameters())):
        nn.init.zeros_(ours.weight)
        ours.load_state_dict(state)
        np.testing.assert_array_equal(ours.weight.numpy(), last["weight"])
