"""An operation may start in the middle of another: in a signal handler, or in a finalizer."""

import signal
import sys
import warnings

import numpy as np

import tinygrad_like as tl
from tinygrad_like.core.primitive import PRIMITIVES
from tinygrad_like.core.tensor import apply


def test_a_signal_handler_may_compute(monkeypatch):
    def interrupted(x):
        signal.raise_signal(signal.SIGINT)
        return np.exp(x)

    seen, x = [], tl.tensor([3.0, 400.0])
    monkeypatch.setattr(PRIMITIVES["exp"], "forward", interrupted)
    before = signal.signal(signal.SIGINT, lambda *_: seen.append(x.clone().div_(0).tolist()))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert apply(PRIMITIVES["exp"], x)[1].item() == np.inf
    finally:
        signal.signal(signal.SIGINT, before)
    assert seen == [[np.inf, np.inf]]


def test_training_may_be_interrupted_at_every_call():
    def train():
        w = tl.nn.Parameter(tl.ones(2, 3))
        h = w * tl.arange(3.0)
        h[0].mul_(2)
        h.var().backward()
        tl.optim.Adam([w]).step()
        return w.tolist(), w.grad.tolist()

    expected, seen, before = train(), [], sys.getprofile()
    sys.setprofile(lambda *_: seen.append(tl.ones(2).add_(1).sum().item()))
    try:
        got = train()
    finally:
        sys.setprofile(before)
    assert (got, set(seen)) == (expected, {4})
