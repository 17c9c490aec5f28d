"""Joining the job, and leaving it."""

from __future__ import annotations

import atexit
import importlib.util
import os
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ..core import cpus
from ..core.deferral import Ranks, start_afresh
from ..core.devices import check_device
from .groups import ProcessGroup
from .launch import VARIABLES, deadline, end_job, fail_together, hang_up

TIMEOUT = timedelta(minutes=30)
_groups: list[ProcessGroup] = []  # all that have been made


class group:
    """`group.WORLD` is the group of all ranks, or None before `init_process_group`."""

    WORLD: ProcessGroup | None = None


_world = group  # as functions below have a parameter of that name


class Backend:
    """The names of backends. Whichever is asked for, the ranks talk through MPI."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


def is_available() -> bool:
    """Whether the `mpi` extra is installed."""
    return importlib.util.find_spec("mpi4py") is not None


is_gloo_available = is_mpi_available = is_available


def is_nccl_available() -> bool:
    """False, as NCCL is for GPUs."""
    return False


def is_torchelastic_launched() -> bool:
    """False, as MPI's launchers start the ranks."""
    return False


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and not undone."""
    return _world.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: Any = None,
) -> None:
    """Join the ranks that `mpiexec` or `srun` has started. Without one, this is a world of one.

    The backends "gloo" and "mpi" both mean MPI, which needs no `init_method`. A rank waits for the
    others for at most `timeout`, by default 30 minutes. From now on, an exception that nobody
    catches ends all ranks, and the ranks of a host share out its cores.
    """
    if is_initialized():
        raise ValueError("init_process_group: it has been called already")
    if backend is not None and not {"gloo", "mpi"} & {
        *backend.lower().replace(",", ":").split(":")
    }:
        raise ValueError(f"init_process_group: got the backend {backend!r}, needs 'gloo' or 'mpi'")
    check_device("init_process_group", device_id)
    seconds = (timeout or TIMEOUT).total_seconds()
    os.environ.setdefault("RDMAV_FORK_SAFE", "1")  # or a loader's fork could upset InfiniBand
    try:
        import threadpoolctl

        with deadline(seconds):  # this starts MPI, which waits for all ranks
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if mpi4py finds no MPI library
        raise ImportError(
            "init_process_group: needs the mpi extra and an MPI: pip install 'tinygrad_like[mpi]' "
            "mpich (on a cluster, load its own MPI in place of mpich)"
        ) from error
    me, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    if size > 1:
        fail_together()
        atexit.unregister(_finish)
        atexit.register(_finish, os.getpid())
    _check_launcher(me, size, rank, world_size)
    _world.WORLD = ProcessGroup(MPI, MPI.COMM_WORLD.Dup(), list(range(size)), me, seconds)
    _groups.append(_world.WORLD)
    host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    os.environ.update(zip(VARIABLES, map(str, (me, size, host.rank, host.size)), strict=True))
    threads = share_of_cpus(
        host.allgather(cpus.allowed()), host.rank, min(cpus.quotas(), default=0)
    )
    if host.size > 1 and "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(threads)  # for machine code, and libraries yet to load
        for library in threadpoolctl.ThreadpoolController().lib_controllers:
            library.set_num_threads(min(threads, library.num_threads))
    host.Free()
    if size > 1:
        Ranks.are_many = True
        start_afresh()  # what is compiled already has the threads of before


def share_of_cpus(allowed: list[set[int]], rank: int, quota: int) -> int:
    """One rank's threads, from the CPUs that each rank of its host may run on."""
    users = Counter(cpu for each in allowed for cpu in each)
    share = sum(1 / users[cpu] for cpu in allowed[rank])
    return max(1, int(min(share, quota / len(allowed) if quota else share) + 1e-6))


def _check_launcher(me: int, size: int, rank: int, world_size: int) -> None:
    """Or processes that MPI has not started would each train alone, and believe otherwise."""
    expected = world_size if world_size >= 0 else int(os.environ.get("WORLD_SIZE") or size)
    if expected != size:
        raise RuntimeError(
            f"init_process_group: a world of {expected} is expected, but MPI's has {size}. Start "
            f"the script with `mpiexec -n {expected}`, of the MPI that mpi4py loads, or with srun "
            "and its --mpi option; torchrun and multiprocessing start no MPI ranks"
        )
    if rank not in (-1, me):
        raise RuntimeError(f"init_process_group: got rank={rank}, but this is MPI's rank {me}")


def _finish(process: int) -> None:
    """At exit. Left to itself, MPI would wait there for ranks that are waiting for this one."""
    if os.getpid() != process:  # a forked child
        return
    if any(each.unfinished and not each.has_left for each in _groups):
        end_job()
    for each in _groups:
        each.leave()
    for each in _groups:
        each.wait()


def _shut_out() -> None:
    """In a forked child, such as a loader's worker. It still knows its parent's rank."""
    for each in _groups:
        each.closed = "this process was forked from a rank, and is none itself"
    if _groups:
        hang_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shut_out)


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave a group, or by default all. Ranks that still wait for this one get an error."""
    chosen = group_of("destroy_process_group", group)
    for each in _groups if chosen is _world.WORLD else [chosen]:
        each.leave()
    if chosen is _world.WORLD:
        _world.WORLD = None


def group_of(name: str, group: ProcessGroup | None) -> ProcessGroup:
    """None stands for the world."""
    if _world.WORLD is None:
        raise ValueError(f"{name}: there is no process group; call init_process_group first")
    return group or _world.WORLD


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number, from 0. It is -1 for a group that it is not in."""
    return group_of("get_rank", group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks. It is -1 for a group that this one is not in."""
    chosen = group_of("get_world_size", group)
    return chosen.size() if chosen.rank() >= 0 else -1


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """Its members, as ranks of the world."""
    return list(group_of("get_process_group_ranks", group).ranks)


def get_backend(group: ProcessGroup | None = None) -> str:
    """Always "mpi"."""
    group_of("get_backend", group)
    return Backend.MPI


def new_group(
    ranks: Sequence[int] | None = None, timeout: timedelta | None = None, backend: str | None = None
) -> ProcessGroup:
    """A group of some ranks. All ranks must make it, and its calls do nothing on the others."""
    world = group_of("new_group", None)
    members = world.ranks if ranks is None else sorted(ranks)
    if len(set(members) & set(world.ranks)) < max(1, len(members)):
        raise ValueError(f"new_group: got {members}, needs different ranks below {world.size()}")
    world.agree(f"new_group({members})")
    comm = world.comm.Split(0 if world.rank() in members else world.mpi.UNDEFINED, world.rank())
    seconds = world.timeout if timeout is None else timeout.total_seconds()
    _groups.append(ProcessGroup(world.mpi, comm, members, world.rank(), seconds))
    return _groups[-1]
