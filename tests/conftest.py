"""What all tests share.

`pytest --hypothesis-profile=long` makes the property tests search further, with a new seed.
"""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tinygrad_like as tl
from tests.compiler.audit import auditing
from tests.compiler.paths.support import deferring
from tests.compiler.support import guards_as_steps
from tinygrad_like.core.deferral import start_afresh

ROOT = Path(__file__).resolve().parent.parent
FOR_CHILDREN = {
    "PYTHONPATH": str(ROOT),
    "PYTHONIOENCODING": "utf-8",
    "PYTHONDONTWRITEBYTECODE": "",  # if it is set, each of them compiles the package anew
}

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1000, derandomize=False, print_blob=True
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--deferred", action="store_true", help="defer every operation, at once")


@pytest.fixture(autouse=True)
def execution(request):
    """A test starts with nothing hot, whatever ran before it."""
    if request.config.getoption("--deferred") and not request.node.get_closest_marker(
        "not_at_once"
    ):
        with deferring(at_once=True, native=False), guards_as_steps():
            yield
    else:
        start_afresh()
        yield


def pytest_collection_finish():
    """All that is loaded by now stays, so the garbage collector need not search it again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def audited_plans():
    with auditing():
        yield


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """It starts empty, so every plan is made, and audited, at least once. Children inherit it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYGRAD_LIKE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def torch():
    """PyTorch, for a test that compares with it. Without it, the test is skipped."""
    return pytest.importorskip("torch")


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    """`mode(function)` is the function itself, and then the function compiled."""
    if request.param == "eager":
        return lambda function: function
    pytest.importorskip("llvmlite")
    return lambda function: tl.compile(function, fullgraph=True)


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in a temporary folder, with this checkout on its path."""

    def run(*args, fails=False):
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=tmp_path,
            env=os.environ | FOR_CHILDREN,
            capture_output=True,
            encoding="utf-8",
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done

    return run
