import pytest

import tinygrad_like as tl
from tinygrad_like.compiler.paths.drafts import Draft
from tinygrad_like.compiler.runtime import threads

pytest.importorskip("llvmlite")


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    """A known seed, and two threads whatever the machine has."""
    tl.manual_seed(0)
    monkeypatch.setattr(threads, "chosen", 2)


@pytest.fixture
def programs(monkeypatch):
    """The graphs that deferral has compiled."""
    made, compile = [], Draft._compile
    monkeypatch.setattr(Draft, "_compile", lambda *args: made.append(args[1]) or compile(*args))
    return made
