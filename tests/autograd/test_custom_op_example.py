"""examples/custom_op.py."""

import runpy
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "custom_op.py"


def test_the_bug_is_found_named_and_fixed(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    innocent, search, model, fixed = capsys.readouterr().out.strip().split("\n\n")
    assert innocent.endswith("True") and fixed.endswith("True")
    assert "of Huber is wrong" in search and "tl.autograd.gradcheck(Huber.apply" in search
    assert "Huber.apply(prediction, y).mean()" in model
