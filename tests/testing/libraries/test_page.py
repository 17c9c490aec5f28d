"""The lines of docs/gradient-checks.md that need PyTorch and JAX run as they stand."""

import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_like as tl

PAGE = Path(__file__).resolve().parents[3] / "docs" / "gradient-checks.md"


@pytest.mark.slow
def test_the_lines_for_other_libraries_pass(torch):
    jax, optimize = pytest.importorskip("jax"), pytest.importorskip("scipy.optimize")

    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.sigmoid() * (1 + x * (-x).sigmoid())
            return x * x.sigmoid()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.slope

    names = {
        "np": np,
        "torch": torch,
        "jnp": jax.numpy,
        "Swish": Swish,
        "gradcheck": tl.autograd.gradcheck,
        "check_module": tl.testing.check_module,
        "scipy": type("scipy", (), {"optimize": optimize}),
        "model": torch.nn.Linear(3, 2),
        "softmin": lambda x: -jax.nn.logsumexp(-x),
        "loss": lambda params, x: (x @ params["w"]).sum(),
    }
    blocks = re.findall(r"^```py\n(.*?)^```$", PAGE.read_text("utf-8"), re.M | re.S)
    assert len(blocks) == 2
    for block in blocks:
        exec(block, names)
