"""The textbook picture of a dense network."""

import math

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn


def circles(picture):
    return [node for node in picture.nodes if node.shape == "circle"]


def captions(picture):
    return [node.text for node in picture.having("neuron")]


def test_sizes(laid_out):
    picture = laid_out(tl.draw_network([2, 3, 1]))
    assert (len(circles(picture)), len(picture.edges)) == (6, 9)
    assert captions(picture) == ["input 2 neurons", "hidden 3 neurons", "output 1 neuron"]
    assert len({node.pos.split(",")[0] for node in circles(picture)}) == 3


def test_wide_layers_are_cut(laid_out):
    picture = laid_out(tl.draw_network((10**9, 10)))
    assert (len(circles(picture)), len(picture.having("⋮"))) == (18, 1)
    assert captions(picture)[0] == "input 1,000,000,000 neurons"


def test_lines_follow_the_weights(laid_out):
    layer = nn.Linear(2, 3)
    layer.weight.data = tl.tensor([[2.0, -2.0], [0.5, 0.0], [math.nan, 1.0]])
    layer.bias.data = tl.tensor([7.0, 8.0, 9.0])
    picture = laid_out(tl.draw_network(layer))
    lines = {edge.tooltip: edge for edge in picture.edges}
    assert (lines["-2"].tail.name, lines["-2"].head.text) == ("n0_1", "7")
    widths = [float(lines[weight].penwidth) for weight in ("0", "0.5", "1", "2", "-2")]
    assert widths[0] < widths[1] < widths[2] < widths[3] == widths[4]
    assert len({lines[weight].color for weight in ("2", "-2", "nan")}) == 3
    assert "NaN" in picture.legend


class Functional(nn.Module):
    """Its layers are declared out of order, and one is written with a bare product."""

    def __init__(self):
        super().__init__()
        self.last, self.first = nn.Linear(5, 2), nn.Linear(12, 4)
        self.w, self.b = nn.Parameter(tl.randn(4, 5)), nn.Parameter(tl.zeros(5))

    def forward(self, x):
        h = F.dropout(F.relu(self.first(x.view(-1, 12))), 0.0)
        return self.last(tl.tanh(h @ self.w + self.b))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (nn.MLP([3, 4, 2], nn.Sigmoid), ["3", "4 Sigmoid", "2"]),
        (nn.MLP([3, 4, 2], nn.Step).double(), ["3", "4 Step", "2"]),
        (nn.MLP([3, 4, 2]).requires_grad_(False), ["3", "4 ReLU", "2"]),
        (nn.Sequential(nn.Flatten(), nn.Linear(6, 2), nn.Softmax(1)), ["6", "2 Softmax"]),
        (Functional(), ["12", "4 relu", "5 tanh", "2"]),
    ],
)
def test_sizes_and_activations_of_a_model(laid_out, model, expected):
    found = captions(laid_out(tl.draw_network(model)))
    assert [each.replace(" neurons", "").split(" ", 1)[1] for each in found] == expected


def test_the_model_and_the_random_state_are_left_as_they_were():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout().eval(), nn.Linear(4, 2))
    before = {name: each.clone() for name, each in model.state_dict().items()}
    random_state = tl.get_rng_state()
    with tl.no_grad():
        tl.draw_network(model)
    assert all(tl.equal(each, before[name]) for name, each in model.state_dict().items())
    assert [each.training for each in model] == [True, True, False, True]
    assert tl.equal(tl.get_rng_state(), random_state)


class Skipping(nn.Sequential):
    def forward(self, x):
        h = self[0](x)
        return h + self[1](h)


class SkippingFromInput(nn.Linear):
    def forward(self, x):
        return x + super().forward(x)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([4], ValueError, "two or more"),
        ([4, 0], ValueError, "positive"),
        ([2] * 1000, ValueError, "1000 layers"),
        ([4, 2.5], TypeError, "sizes"),
        (7, TypeError, "sizes"),
        ("784", TypeError, "sizes"),
        (nn.ReLU(), ValueError, "no weights"),
        (nn.Conv2d(1, 1, 3), ValueError, "no matrix.*tl.draw"),
        (nn.Embedding(4, 4), ValueError, "batch of vectors"),
        (Skipping(nn.Linear(3, 3), nn.Linear(3, 3)), ValueError, "branches at add"),
        (SkippingFromInput(3, 3), ValueError, "branches at add"),
    ],
)
def test_what_is_no_dense_network_is_refused(given, error, message):
    with pytest.raises(error, match=message):
        tl.draw_network(given)
