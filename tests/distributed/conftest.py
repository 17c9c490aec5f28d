"""Real ranks on this machine, which talk through shared memory and loopback alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import FOR_CHILDREN

HANG = 120  # seconds; only a job that would never end gets there
LOCAL = {
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo0" if sys.platform == "darwin" else "lo",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
}


@pytest.fixture
def mpiexec(tmp_path):
    """`mpiexec(2, "-m", "tinygrad_like", script)` runs so many Pythons, in a temporary folder."""
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("needs the mpich package")

    def run(count, *args, fails=False):
        environment = os.environ | FOR_CHILDREN | LOCAL | {"MPIEXEC_TIMEOUT": str(HANG)}
        for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
            environment.pop(name, None)
        done = subprocess.run(
            [*[launcher, "-n", str(count)] * bool(count), sys.executable, *map(str, args)],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=HANG + 10,
        )
        assert bool(done.returncode) == fails, done.stdout
        assert "TIMED OUT" not in done.stdout, done.stdout
        return done.stdout

    return run
