"""A compiled step against its eager twin, while everything that it depends on is changed."""

import copy

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, state_of
from tinygrad_like import nn, optim
from tinygrad_like.compiler import ration

GLOBAL_WEIGHT = 1.0
numbers = st.sampled_from([0.5, 1.0, 2])


class Trainer:
    def __init__(self, compiled):
        tl.manual_seed(0)
        layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.25), nn.Linear(4, 3)
        self.model = model = nn.Sequential(*layers).double()
        self.optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
        self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, 1, 0.8)
        self.settings, self.scale, self.outputs, self.taken = {"shift": 0.0}, 1.0, [], []
        self.saved = copy.deepcopy(model.state_dict())
        factor = 1.0

        def set_factor(number):
            nonlocal factor
            factor = number

        def step(x, y):
            self.optimizer.zero_grad()
            scores = model(x * self.scale + self.settings["shift"])
            loss = F.mse_loss(scores, y) * factor * GLOBAL_WEIGHT
            loss.backward()
            self.optimizer.step()
            return loss, scores.detach()

        self.set_factor = set_factor
        self.step = tl.compile(step, fullgraph=True) if compiled else step


class Changes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.twins, self.rows, self.seed = (Trainer(False), Trainer(True)), 5, 0
        self.train(same=False)

    def teardown(self):
        globals()["GLOBAL_WEIGHT"] = 1.0

    @rule(same=st.booleans())
    def train(self, same):
        for _ in range(2):  # the second is a replay, if the first was a capture
            self.seed += 1
            for twin in self.twins:
                tl.manual_seed(self.seed)
                x, y = tl.randn(2, self.rows, 3, dtype=tl.float64)
                twin.outputs += twin.step(x, x if same else y)

    def change(self, change):
        for twin in self.twins:
            tl.manual_seed(self.seed)
            change(twin)
        self.train(same=False)

    @rule(number=numbers)
    def rate(self, number):
        self.change(lambda twin: twin.optimizer.param_groups[0].update(lr=number / 20))

    @rule(number=numbers)
    def momentum(self, number):
        self.change(lambda twin: twin.optimizer.param_groups[0].update(momentum=number / 4))

    @rule()
    def schedule(self):
        self.change(lambda twin: twin.scheduler.step())

    @rule(number=numbers)
    def closure(self, number):
        self.change(lambda twin: twin.set_factor(number))

    @rule(number=numbers)
    def global_name(self, number):
        self.change(lambda _: globals().update(GLOBAL_WEIGHT=number))

    @rule(number=numbers)
    def dict_item(self, number):
        self.change(lambda twin: twin.settings.update(shift=number))

    @rule(number=numbers)
    def attribute(self, number):
        self.change(lambda twin: setattr(twin, "scale", number))

    @rule(number=numbers)
    def layer_setting(self, number):
        self.change(lambda twin: setattr(twin.model[2], "p", number / 4))

    @rule()
    def mode(self):
        self.change(lambda twin: twin.model.train(not twin.model.training))

    @rule()
    def freeze(self):
        self.change(lambda twin: twin.model[0].requires_grad_(not twin.model[0].bias.requires_grad))

    @rule()
    def replace_layer(self):
        def replace(twin):
            twin.model[3] = nn.Linear(4, 3).double()
            twin.optimizer.param_groups[0]["params"][-2:] = twin.model[3].parameters()

        self.change(replace)

    @rule()
    def load(self):
        self.change(lambda twin: twin.model.load_state_dict(twin.saved))

    @rule()
    def reload_optimizer(self):
        self.change(lambda twin: twin.optimizer.load_state_dict(twin.optimizer.state_dict()))

    @rule()
    def write_through_data(self):
        self.change(lambda twin: twin.model[0].weight.data[1].mul_(0.5))

    @rule()
    def assign_data(self):
        self.change(lambda twin: setattr(twin.model[0].weight, "data", tl.randn(3, 4).double().T))

    @rule()
    def take_arrays(self):
        def take(twin):
            weight = twin.model[3].weight
            twin.taken += [weight.detach().numpy(), np.asarray(weight.detach())]
            twin.outputs += [weight.grad, weight.detach()[0]]

        self.change(take)

    @rule(rows=st.sampled_from([2, 5]))
    def batch_size(self, rows):
        self.rows = rows
        self.train(same=False)

    @invariant()
    def agree(self):
        eager, compiled = self.twins
        assert_same(compiled.outputs, eager.outputs, 1e-6)
        assert_same(state_of(compiled.model), state_of(eager.model), 1e-6)
        np.testing.assert_allclose(compiled.taken, eager.taken, rtol=1e-6, atol=1e-9)


@pytest.fixture(autouse=True)
def unrationed(monkeypatch):
    monkeypatch.setattr(ration, "CAPTURES", 1000)


TestChanges = Changes.TestCase
TestChanges.settings = settings(max_examples=settings().max_examples // 5, stateful_step_count=14)
