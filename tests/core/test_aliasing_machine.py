"""Views, writes, `.data` and `.detach()` in any order give the values and gradients of PyTorch.

Where PyTorch would refuse to differentiate what was overwritten, its side works on clones: our
graphs keep the old values, so that is the answer we must give.
"""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import tinygrad_like as tl
from tinygrad_like.core.modes import Watcher, watched_by

torch = pytest.importorskip("torch")

VIEWS = {
    "first": lambda x: x[0],
    "last column": lambda x: x[..., -1],
    "tail": lambda x: x[1:],
    "every other": lambda x: x[..., ::2],
    "new axis": lambda x: x[None],
    "all": lambda x: x[...],
    "transpose": lambda x: x.transpose(0, -1),
    "flat": lambda x: x.view(-1),
    "squeeze": lambda x: x.squeeze(),
    "diagonal": lambda x: x.diagonal(),
    "expand": lambda x: x.expand(2, *x.shape)[1],
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data,
}
RESULTS = {
    "clone": lambda x, y: x.contiguous().clone(),
    "sine": lambda x, y: x.sin(),
    "tanh": lambda x, y: x.tanh(),
    "product": lambda x, y: x * y.sum().cos(),
    "converted": lambda x, y: x.float().double(),
}
WRITES = {
    "scale": lambda x, y: x.mul_(-0.5),
    "zero": lambda x, y: x.zero_(),
    "add": lambda x, y: x.add_(y, alpha=0.5),
    "copy": lambda x, y: x.copy_(y),
    "fill": lambda x, y: x.fill_(y.sum().sin()),
    "clamp": lambda x, y: x.clamp_(-0.31, 0.77),
    "assign": lambda x, y: x.__setitem__(-1, y.mean()),
    "assign by list": lambda x, y: x.__setitem__([0, -1][: len(x)], y.mean()),
    "assign by mask": lambda x, y: x.__setitem__(x > 0.123, -0.25),
}
choices = st.integers(0, 11)


class Aliases(RuleBasedStateMachine):
    @initialize(watched=st.booleans())
    def start(self, watched):
        """Under a watcher every write goes through primitives, which is other code."""
        self.watchers = (Watcher(),) * watched
        self.pairs, self.snapshots = [], []
        for seed, tracked in enumerate((True, True, False)):
            values = np.random.default_rng(seed).normal(size=(3, 3))
            self.pairs.append([each.tensor(values, requires_grad=tracked) for each in (tl, torch)])
        self.leaves = self.pairs[:2]
        self.pairs.append([x * 1 for x in self.pairs[0]])

    def pick(self, choice):
        pair = self.pairs[-1 - choice % len(self.pairs)]
        _ = pair[1].grad_fn  # until asked, PyTorch takes a view whose base got a history for a leaf
        return pair

    @rule(choice=choices, name=st.sampled_from(list(VIEWS)))
    def view(self, choice, name):
        ours, theirs = self.pick(choice)
        try:
            theirs = VIEWS[name](theirs)
        except (IndexError, RuntimeError):
            return
        if theirs.numel():
            with watched_by(self.watchers):
                self.pairs.append([VIEWS[name](ours), theirs])

    @rule(first=choices, second=choices, name=st.sampled_from(list(RESULTS)))
    def compute(self, first, second, name):
        (x, theirs), (y, other) = self.pick(first), self.pick(second)
        with watched_by(self.watchers):
            ours = RESULTS[name](x, y)
        self.pairs.append([ours, RESULTS[name](theirs.clone(), other.clone()).clone()])

    @rule(first=choices, second=choices, name=st.sampled_from(list(WRITES)), record=st.booleans())
    def write(self, first, second, name, record):
        (x, theirs), (y, other) = self.pick(first), self.pick(second)
        if name.startswith("assign") and x.ndim == 0:
            return
        if name in ("add", "copy") and x.shape != y.shape:
            y, other = y.mean(), other.mean()
        with torch.set_grad_enabled(record), tl.set_grad_enabled(record), watched_by(self.watchers):
            try:
                WRITES[name](theirs, other.clone())
            except RuntimeError as error:
                assert "leaf" in str(error)
                with pytest.raises(RuntimeError, match="leaf"):
                    WRITES[name](x, y)
            else:
                WRITES[name](x, y)

    @rule(choice=choices)
    def move_a_leaf(self, choice):
        for leaf in self.leaves[choice % 2]:
            leaf.data = leaf.data.cos()
        # PyTorch goes on treating the views that are left behind as part of the leaf.
        self.pairs = [pair for pair in self.pairs if pair[1]._base is not leaf]

    @rule(choice=choices)
    def take_a_snapshot(self, choice):
        array = self.pick(choice)[0].detach().numpy()
        self.snapshots.append((array, array.copy()))

    @rule(choice=choices)
    def differentiate(self, choice):
        found = []
        for side, library in enumerate((tl, torch)):
            x, leaves = self.pick(choice)[side], [pair[side] for pair in self.leaves]
            weights = library.arange(1.0, x.numel() + 1).view(x.shape)
            loss = (x * weights).sum() + sum(leaves).sum()
            with watched_by(self.watchers):
                gradients = library.autograd.grad(loss, leaves, retain_graph=True)
            found.append([each.numpy() for each in gradients])
        np.testing.assert_allclose(*found, atol=1e-5)

    @invariant()
    def values_agree(self):
        for ours, theirs in self.pairs:
            assert ours.shape == theirs.shape
            assert np.allclose(ours.tolist(), theirs.tolist(), atol=1e-6)
        assert all(np.array_equal(*pair) for pair in self.snapshots)

    def teardown(self):
        for choice in range(len(getattr(self, "pairs", ()))):
            self.differentiate(choice)


TestAliases = Aliases.TestCase
TestAliases.settings = settings(stateful_step_count=30)
