"""The launcher of the ranks: what it tells each, and how one of them makes it end all."""

from __future__ import annotations

import faulthandler
import functools
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

LAST_WORDS = 0.5  # seconds for the launcher to pass tracebacks on, before it ends the job
VARIABLES = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
# Each launcher's names for those. Slurm comes last, as an mpiexec may run inside one of its steps.
_LAUNCHERS = (
    "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE "
    "OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE",
    "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",  # MPICH, Intel MPI and their kin
    "SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_LOCALID",
)


def adopt_launcher() -> None:
    """Set those of torchrun's variables that the launcher tells, and that are not set yet."""
    for names in map(str.split, _LAUNCHERS):
        values = [os.environ.get(name) for name in names]
        # Slurm runs an interactive shell as a step of one task, which nobody means as a job.
        if values[0] and values[1] and (values[1] != "1" or "SLURM" not in names[0]):
            for ours, value in zip(VARIABLES, values, strict=False):
                if value is not None:
                    os.environ.setdefault(ours, value)
    # MPICH's launcher takes no notice of a rank that exits before it has started MPI.
    if os.environ.get("MPI_LOCALRANKID") and os.environ.get("PMI_SIZE", "1") != "1":
        fail_together()


def hang_up() -> None:
    """In a forked child, give up the rank's line to MPICH's launcher.

    The launcher learns of `os._exit` only if that line closes along with the rank.
    """
    if line := os.environ.pop("PMI_FD", ""):
        with open(os.devnull) as nothing:  # not just closed, or a later file could get its number
            os.dup2(nothing.fileno(), int(line))


@functools.cache
def fail_together() -> None:
    """From now on, an exception that nobody catches ends all ranks."""
    show, process = sys.excepthook, os.getpid()

    def fail(*exception: Any) -> None:
        if os.getpid() != process:  # a forked child
            show(*exception)
            return
        try:
            print(f"Rank {os.environ.get('RANK')} has failed, which ends the job:", file=sys.stderr)
            show(*exception)
        finally:
            end_job()

    sys.excepthook = fail


def end_job() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):
            stream.flush()
    time.sleep(LAST_WORDS)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)  # of which every launcher does take notice


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """End this rank, with its traceback, if the block takes so long. It may be stuck in C."""
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield
        return
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
