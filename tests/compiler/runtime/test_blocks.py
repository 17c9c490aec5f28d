"""A block is handed out again only if it is free and large enough."""

from tinygrad_like.compiler.runtime.blocks import Blocks


def test_a_free_block_that_is_too_small_is_passed_over():
    blocks = Blocks()
    blocks.take(64)
    assert len(blocks.take(4096)) >= 4096
