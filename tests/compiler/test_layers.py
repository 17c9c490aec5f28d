"""Whole training steps, at odd sizes, compiled against eager."""

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_trains_alike, planned_for, training_step
from tinygrad_like import nn, optim
from tinygrad_like.compiler.machine import AVX2, AVX512, NEON
from tinygrad_like.optim import lr_scheduler


class First(nn.Module):
    """The first output of a layer that has several."""

    def __init__(self, layer, repeats=1):
        super().__init__()
        self.layer, self.repeats = layer, repeats

    def forward(self, x):
        return self.layer(*[x] * self.repeats)[0]


MODELS = {
    "dense": (lambda: [nn.Linear(301, 67), nn.GELU(), nn.Dropout(), nn.Linear(67, 3)], (53, 301)),
    "convolutions": (
        lambda: [
            *(nn.Conv2d(3, 10, 3, padding=1), nn.BatchNorm2d(10), nn.SiLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(10, 10, 3, groups=10), nn.Dropout2d(0.2), nn.Conv2d(10, 7, 2, stride=2)),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(7, 2)),
        ],
        (5, 3, 13, 15),
    ),
    "decoder": (
        lambda: [nn.ConvTranspose2d(4, 6, 4, 2, 1), nn.GroupNorm(2, 6), nn.AvgPool2d(3, 2)],
        (3, 4, 5, 3),
    ),
    "sequence": (
        lambda: [nn.Conv1d(3, 5, 3, dilation=2), nn.BatchNorm1d(5), nn.RMSNorm(7), nn.ELU()],
        (6, 3, 11),
    ),
    "recurrent": (
        lambda: [First(nn.LSTM(5, 9, bidirectional=True)), First(nn.GRU(18, 7))],
        (4, 3, 5),
    ),
    "transformer": (lambda: [nn.TransformerEncoderLayer(18, 3, 21, batch_first=True)], (3, 7, 18)),
}


@pytest.mark.parametrize(
    ("name", "machine", "dtype"),
    [
        *[(name, (AVX2, AVX512, NEON)[i % 3], tl.float32) for i, name in enumerate(MODELS)],
        ("dense", AVX512, tl.float64),
    ],
)
def test_model(name, machine, dtype):
    layers, shape = MODELS[name]

    def make():
        model = nn.Sequential(*layers()).to(dtype)
        return model, training_step(model, optim.SGD(model.parameters(), lr=0.1))

    with planned_for(machine, finely=True):
        step = assert_trains_alike(make, [[tl.randn(shape, dtype=dtype)] for _ in range(3)])
    assert all(kernel.kind != "numpy" for kernel in step.report().kernels)


def batches(count=5):
    return [(tl.randn(6, 5), tl.randint(3, (6,))) for _ in range(count)]


def classified(model, x, y):
    return F.cross_entropy(model(x), y)


OPTIMIZERS = {
    "nesterov": lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "momentum": lambda p: optim.Momentum(p, 0.1, bounds=(-0.2, 0.3)),
    "amsgrad": lambda p: optim.Adam(p, 0.01, amsgrad=True, weight_decay=0.1, maximize=True),
    "adamw": lambda p: optim.AdamW([{"params": p[:1], "lr": 0.1}, {"params": p[1:]}]),
    "rmsprop": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
    "adagrad": lambda p: optim.Adagrad(p, lr_decay=0.1),
    "adadelta": optim.Adadelta,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name):
    def make():
        model = nn.Linear(5, 3)
        return model, training_step(model, OPTIMIZERS[name](list(model.parameters())), classified)

    assert_trains_alike(make, batches())


@pytest.mark.parametrize(
    ("optimizer", "scheduler"),
    [
        ("adamw", lambda o: lr_scheduler.LambdaLR(o, lambda n: 1 / (1 + n))),
        ("adamw", lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=40)),
        ("nesterov", lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=40)),
        ("rmsprop", lambda o: lr_scheduler.OneCycleLR(o, 0.01, total_steps=40)),
    ],
)
def test_clipping_and_a_scheduler_inside_the_step(optimizer, scheduler):
    def make():
        model = nn.Linear(5, 3)
        stepper = OPTIMIZERS[optimizer](list(model.parameters()))
        schedule = scheduler(stepper)

        def step(x, y):
            stepper.zero_grad()
            classified(model, x, y).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            stepper.step()
            schedule.step()
            return norm

        return model, step

    assert assert_trains_alike(make, batches(30)).report().notes == []


def test_gradients_accumulate_over_calls_and_backward_passes():
    def make():
        model = nn.Sequential(nn.Embedding(3, 5), nn.Linear(5, 3))
        optimizer = optim.SGD(model.parameters(), lr=0.1)

        def step(y, update):
            for half in y.chunk(2):
                loss = classified(model, half, half)
                loss.backward()
            if update:
                optimizer.step()
                optimizer.zero_grad()
            return loss

        return model, step

    assert_trains_alike(make, [(y, i % 3 == 2) for i, (_, y) in enumerate(batches(8))])


def test_a_gradient_from_an_earlier_call_is_not_taken_for_a_temporary_that_has_gone():
    w = tl.ones(3, requires_grad=True)
    fill = tl.compile(lambda x: (w * x).sum().backward(), fullgraph=True)

    @tl.compile(fullgraph=True)
    def read(x):
        total = sum([x * i for i in range(200)])  # so the next tensor gets the address of one
        return total * 0 + w.grad

    for value in (1.0, 2.0, 3.0):
        w.grad = None
        fill(tl.full((3,), value))
        assert read(tl.ones(3)).tolist() == [value] * 3


def test_second_derivatives_of_a_new_input_at_each_call():
    def residual(model, x):
        x.requires_grad_()
        (slope,) = tl.autograd.grad(model(x).sum(), x, create_graph=True)
        return tl.autograd.grad(slope.sum(), x, create_graph=True)[0].square().mean()

    def make():
        model = nn.MLP([2, 9, 1], nn.Tanh)
        return model, training_step(model, optim.SGD(model.parameters(), lr=0.1), residual)

    inputs = [tl.randn(11, 2) for _ in range(3)]
    runs = iter([[(x.clone(),) for x in inputs] for _ in range(2)])

    class Fresh:
        def __iter__(self):
            return iter(next(runs))

    assert_trains_alike(make, Fresh())


@pytest.mark.parametrize("spelling", ["in place", "data", "assigned"])
def test_updates_written_by_hand(spelling):
    def make():
        model = nn.Linear(5, 3)

        def step(x, y):
            loss = classified(model, x, y)
            loss.backward()
            for p in model.parameters():
                if spelling == "in place":
                    with tl.no_grad():
                        p -= 0.1 * p.grad
                elif spelling == "data":
                    p.data.add_(p.grad.data, alpha=-0.1)
                else:
                    p.data = p.data - 0.1 * p.grad
                p.grad.zero_()
            return loss

        return model, step

    assert_trains_alike(make, batches())
