"""Whole models, trained for some steps."""

import gc
import tracemalloc

import numpy as np
import pytest

import tinygrad_like as tl
from tests.nn.beside import assert_same, labels, normal, twin_modules


def convolutional(lib):
    nn = lib.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
            self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
            self.head = nn.Linear(4 * 3 * 3, 5)

        def forward(self, x):
            x = self.stem(x)
            y = self.block(x)
            y += x
            return self.head(y.view(len(y), -1).relu_())

    return Net()


def sequential(lib):
    nn = lib.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm = nn.Embedding(5, 4), nn.LSTM(4, 4, batch_first=True)
            self.mix = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
            self.head = nn.Linear(4, 5)
            self.head.weight = self.embed.weight

        def forward(self, tokens):
            return self.head(self.mix(self.lstm(self.embed(tokens))[0])[:, -1])

    return Net()


MODELS = pytest.mark.parametrize(
    ("make", "batch"), [(convolutional, normal(6, 3, 8, 8)), (sequential, labels(5, 6, 3))]
)


def trainer(lib, model, batch):
    optimizer = lib.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    x, y = lib.tensor(batch), lib.tensor(labels(5, 6))

    def step():
        optimizer.zero_grad()
        lib.nn.functional.cross_entropy(model(x), y).backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()

    return step


@MODELS
def test_weights_follow_those_of_pytorch(torch, make, batch):
    states = []
    for lib, model in zip((tl, torch), twin_modules(torch, make, np.float64), strict=True):
        step = trainer(lib, model, batch)
        for _ in range(8):
            step()
        states.append({name: x.numpy() for name, x in model.state_dict().items()})
    assert_same(*states, np.float64)


@MODELS
@tl.eager
def test_steps_leave_no_arrays_behind(make, batch):
    def arrays_after(steps):
        for _ in range(steps):
            step()
        of_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return len(tracemalloc.take_snapshot().filter_traces([of_numpy]).traces)

    step = trainer(tl, make(tl).double(), batch)
    gc.disable()
    tracemalloc.start()
    try:
        assert arrays_after(3) == arrays_after(5) > 0
    finally:
        tracemalloc.stop()
        gc.enable()
