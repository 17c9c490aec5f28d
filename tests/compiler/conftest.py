import pytest

import tinygrad_like as tl
from tinygrad_like.compiler.runtime import threads

pytest.importorskip("llvmlite")


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    """A known seed, and two threads whatever the machine has."""
    tl.manual_seed(0)
    monkeypatch.setattr(threads, "chosen", 2)
