import pytest

import tinygrad_like as tl
from tinygrad_like.compiler.paths import drafts
from tinygrad_like.compiler.runtime import threads
from tinygrad_like.compiler.runtime.program import Program
from tinygrad_like.compiler.stretching import spans

pytest.importorskip("llvmlite")


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    """A known seed, and two threads whatever the machine has."""
    tl.manual_seed(0)
    monkeypatch.setattr(threads, "chosen", 2)


@pytest.fixture
def programs(monkeypatch):
    """The graphs that deferral has compiled."""
    made, make = [], drafts.program_for
    for module in (drafts, spans):
        monkeypatch.setattr(module, "program_for", lambda *x: made.append(x[0]) or make(*x))
    return made


@pytest.fixture
def made(monkeypatch):
    """The programs themselves."""
    found, build = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *args: found.append(args[0]) or build(*args))
    return found
