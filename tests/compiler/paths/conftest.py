import pytest

from tests.compiler.paths.support import Trainer, deferring
from tinygrad_like.compiler.paths import shortcuts


@pytest.fixture(params=["few tensors", "a crowd"])
def hot(request, monkeypatch):
    """A training loop that runs as machine code, and an eager twin at the same step."""
    if request.param == "a crowd":
        monkeypatch.setattr(shortcuts, "MANY", 2)
    with deferring():
        trainer = Trainer()
        trainer.steps(8)
        assert trainer.is_native()
        yield trainer
