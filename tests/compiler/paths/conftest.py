import pytest

from tests.compiler.paths.support import Trainer, deferring


@pytest.fixture
def hot():
    """A training loop that runs as machine code, and an eager twin at the same step."""
    with deferring():
        trainer = Trainer()
        trainer.steps(8)
        assert trainer.is_native()
        yield trainer
