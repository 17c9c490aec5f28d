"""Parameters, modes, optimizers and seeds."""

import copy

import numpy as np

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

from .helpers import ERRORS, check, leaf


class TestSharedParameters:
    """A parameter used in two places is listed once and stepped once, by the summed gradient."""

    def test_one_layer_applied_twice(self):
        layer = nn.Linear(1, 1, bias=False)
        layer.weight = nn.Parameter(tl.tensor([[3.0]]))
        model = nn.Sequential(layer, layer)
        assert len(list(model.parameters())) == 1
        model(tl.ones(1, 1)).sum().backward()
        tl.optim.SGD(model.parameters(), lr=0.1).step()
        check(layer.weight, [[2.4]])

    def test_tied_weights_stay_tied_after_loading(self):
        first, second = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
        second.weight = first.weight
        model = nn.Sequential(first, second)
        model.load_state_dict({"0.weight": tl.tensor([[2.0]]), "1.weight": tl.tensor([[2.0]])})
        assert len(list(model.parameters())) == 1
        model(tl.ones(1, 1)).sum().backward()
        check(second.weight.grad, [[4]])


class TestParameterListedTwice:
    """A parameter given to an optimizer twice is refused or stepped once."""

    def test_sgd(self):
        w = leaf([1.0])
        w.sum().backward()
        tl.optim.SGD([w], lr=0.1).step()
        try:
            optimizer = tl.optim.SGD([w, w], lr=0.1)
        except ERRORS:
            return
        optimizer.step()
        check(w, [0.8])


class TestLayersInPlainList:
    """Layers held only in a Python list are included in parameters(), or an error is raised."""

    def test_list_attribute(self):
        class Model(nn.Module):
            def __init__(self, layers):
                super().__init__()
                self.head = nn.Linear(2, 1)
                self.layers = layers

        layers = [nn.Linear(2, 2), nn.Linear(2, 2)]
        assert len(list(Model(nn.ModuleList(layers)).parameters())) == 6
        try:
            parameters = list(Model(layers).parameters())
        except ERRORS:
            return
        assert len(parameters) == 6


class TestTrainAndEval:
    """Dropout and batch norm switch behaviour with the mode of the model that holds them."""

    def test_dropout(self):
        tl.manual_seed(0)
        model = nn.Sequential(nn.Sequential(nn.Dropout(0.75)))
        x = tl.ones(2000, requires_grad=True)
        y = model(x)
        y.sum().backward()
        assert set(y.tolist()) == {0.0, 4.0}
        assert 0.7 < y.tolist().count(0.0) / 2000 < 0.8
        check(x.grad, y.tolist())
        check(model.eval()(x), np.ones(2000))
        assert 0.0 in model.train()(x).tolist()

    def test_batch_norm(self):
        norm, x = nn.BatchNorm1d(1), tl.tensor([[1.0], [5.0]])
        check(norm(x), [[-1], [1]])
        check(norm.eval()(x), (np.array([[1], [5]]) - 0.3) / np.sqrt(1.7 + 1e-5))
        check(norm.running_mean, [0.3])
        check(norm.running_var, [1.7])  # from the unbiased variance, 8


class TestIgnoredAndWeightedLabels:
    """The mean cross-entropy divides by the total weight of the labels that count."""

    def test_ignored_rows_count_for_nothing(self):
        for label, options in ((-100, {}), (99, {"ignore_index": 99})):
            x = leaf([[0.0, 0.0], [9.0, -9.0], [0.0, 0.0]])
            loss = F.cross_entropy(x, tl.tensor([0, label, 1]), **options)
            loss.backward()
            check(loss, np.log(2))
            check(x.grad, [[-0.25, 0.25], [0, 0], [0.25, -0.25]])

    def test_class_weights(self):
        x = tl.zeros(3, 2, requires_grad=True)
        loss = F.cross_entropy(x, tl.tensor([0, 0, 1]), weight=tl.tensor([1.0, 8.0]))
        loss.backward()
        check(loss, np.log(2))
        check(x.grad, [[-0.05, 0.05], [-0.05, 0.05], [0.4, -0.4]])


class TestOptimizers:
    """Momentum, weight decay, missing gradients and resuming follow PyTorch's rules."""

    def test_sgd_momentum_and_weight_decay(self):
        used, idle = leaf([10.0]), leaf([10.0])
        optimizer = tl.optim.SGD([used, idle], lr=0.1, momentum=0.9, weight_decay=0.1)
        for expected in (9.7, 9.133):
            optimizer.zero_grad()
            (used * 2).sum().backward()
            optimizer.step()
            check(used, [expected])
            check(used.grad, [2])
        check(idle, [10])

    def test_adam_resumes_from_its_state_dict(self):
        before = leaf([1.0])
        optimizer = tl.optim.Adam([before], lr=0.1)
        before.grad = tl.tensor([4.0])
        optimizer.step()
        after = leaf(before.tolist())
        resumed = tl.optim.Adam([after], lr=5.0)
        resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        after.grad = tl.tensor([-2.0])
        resumed.step()
        mean = (0.9 * 0.1 * 4 - 0.1 * 2) / (1 - 0.9**2)
        square = (0.999 * 0.001 * 16 + 0.001 * 4) / (1 - 0.999**2)
        check(after, [0.9 - 0.1 * mean / np.sqrt(square)])


class TestOptimizerStateIsCopied:
    """After load_state_dict, stepping one optimizer does not change the other's state."""

    def test_sgd_momentum(self):
        a, b = leaf([0.0]), leaf([0.0])
        a.grad, b.grad = tl.ones(1), tl.ones(1)
        source = tl.optim.SGD([a], lr=1.0, momentum=0.5)
        source.step()
        loaded = tl.optim.SGD([b], lr=1.0, momentum=0.5)
        loaded.load_state_dict(source.state_dict())
        source.step()
        loaded.step()
        check(a, [-2.5])
        check(b, [-1.5])


class TestSeeding:
    """manual_seed alone decides every random draw."""

    def test_one_seed_covers_every_source(self):
        def draws(seed):
            tl.manual_seed(seed)
            tensors = (
                tl.randn(8),
                tl.randperm(20),
                nn.Linear(4, 4).weight,
                F.dropout(tl.ones(64), 0.5),
            )
            return [tensor.tolist() for tensor in tensors]

        assert draws(1) == draws(1)
        assert all(a != b for a, b in zip(draws(1), draws(2), strict=True))

    def test_draws_advance_and_ignore_numpy_global_state(self):
        tl.manual_seed(3)
        first, second = tl.rand(4).tolist(), tl.rand(4).tolist()
        assert first != second
        tl.manual_seed(3)
        np.random.rand(5)
        assert tl.rand(4).tolist() == first
