"""Jobs of real ranks. Each script in `ranks/` checks many things, as starting one takes time."""

import re
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("ranks")
RUNNER = "-m", "tinygrad_like"
# The ranks are new processes, on which `--deferred` has no effect.
pytestmark = pytest.mark.not_at_once


def test_collectives(mpiexec):
    assert "all 3 passed" in mpiexec(3, *RUNNER, SCRIPTS / "collectives.py")


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_training_equals_one_process(mpiexec, count):
    assert f"all {count} passed" in mpiexec(count, *RUNNER, SCRIPTS / "training.py")


@pytest.mark.slow
def test_native_and_eager_ranks_keep_the_same_bits(mpiexec):
    pytest.importorskip("llvmlite")
    assert "all 2 passed" in mpiexec(2, *RUNNER, SCRIPTS / "same_bits.py")


FAILING = """
import datetime, os, signal, sys, time
import tinygrad_like as tl
dist = tl.distributed
if os.environ["RANK"] == "1":
    {before}
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds={patience}))
model = tl.nn.parallel.DistributedDataParallel(tl.nn.Linear(2, 2))
for step in range(5):
    if step == 2 and dist.get_rank() == 1:
        {during}
    model(tl.ones(2)).sum().backward()
print("came to the end")
"""


FAILURES = {
    "error": ("pass", "{}['key']", "Rank 1 has failed|line 11, in <module>|KeyError: 'key'"),
    "exit": ("pass", "sys.exit()", "the gradient exchange|rank 1 has finished|number of batches"),
    "killed": ("pass", "os.kill(os.getpid(), signal.SIGKILL)", "Killed"),
    "gone before its child": ("pass", "os.fork() or time.sleep(1000); os._exit(3)", ""),
    "fewer batches": ("pass", "dist.destroy_process_group(); break", "rank 1 has finished"),
    "early error": ("1 / 0", "pass", "Rank 1 has failed|ZeroDivisionError"),
    "early exit": ("sys.exit()", "pass", "Timeout|in init_process_group"),
    "stuck": ("pass", "time.sleep(1000)", "have not come to it in 5 s"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (n > 1)) for n, x in enumerate(FAILURES)]
)
def test_a_rank_that_fails_ends_the_job(mpiexec, name):
    before, during, expected = FAILURES[name]
    patience = 5 if name in ("early exit", "stuck") else 1000
    code = FAILING.format(before=before, during=during, patience=patience)
    output = mpiexec(2, "-c", code, fails=True)
    assert [part for part in expected.split("|") if part not in output] == []


def test_without_a_launcher_it_is_a_world_of_one(mpiexec):
    code = """if True:
        import os, sys
        import tinygrad_like as tl
        dist = tl.distributed
        print(dist.is_available(), dist.is_initialized(), "mpi4py" in sys.modules)
        try:
            dist.init_process_group("gloo", world_size=2, rank=0)
        except RuntimeError as error:
            print("mpiexec -n 2" in str(error))
        dist.init_process_group("gloo")
        model = tl.nn.parallel.DistributedDataParallel(tl.nn.Linear(2, 1))
        model(tl.ones(2)).sum().backward()
        dist.all_reduce(model.module.bias.grad)
        print(dist.get_rank(), os.environ["WORLD_SIZE"], model.module.bias.grad.item())
    """
    assert mpiexec(0, "-c", code).split() == ["True", "False", "False", "True", "0", "1", "1.0"]


@pytest.mark.slow
def test_the_example(mpiexec):
    script = Path(__file__).parents[2] / "examples" / "mnist.py"
    output = mpiexec(2, script, "--distributed", "--epochs", 2)
    (accuracy,) = re.findall(r"test accuracy: (\S+)", output)
    assert float(accuracy) > 0.85
