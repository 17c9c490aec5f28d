"""Several processes, or *ranks*, that train one model. They talk through MPI.

launch       what the launcher tells a rank, and how a rank ends the job
world        joining the job, and leaving it
groups       ranks that make collective calls together, on arrays
collectives  those calls on tensors and objects, as PyTorch spells them
buckets      averaging many gradients in a few messages
replicas     what `DistributedDataParallel` does: equal weights, and averaged gradients

Nothing here imports mpi4py before `init_process_group`.
"""

from .collectives import (
    Work,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    gather,
    gather_object,
    reduce,
    scatter,
    scatter_object_list,
)
from .groups import DistError, ProcessGroup, ReduceOp
from .launch import adopt_launcher
from .world import (
    Backend,
    destroy_process_group,
    get_backend,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_gloo_available,
    is_initialized,
    is_mpi_available,
    is_nccl_available,
    is_torchelastic_launched,
    new_group,
)

__all__ = [
    "Backend", "DistError", "ProcessGroup", "ReduceOp", "Work", "all_gather",
    "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier", "broadcast",
    "broadcast_object_list", "destroy_process_group", "gather", "gather_object", "get_backend",
    "get_process_group_ranks", "get_rank", "get_world_size", "group", "init_process_group",
    "is_available", "is_gloo_available", "is_initialized", "is_mpi_available",
    "is_nccl_available", "is_torchelastic_launched", "new_group", "reduce", "scatter",
    "scatter_object_list",
]  # fmt: skip

adopt_launcher()  # now, as scripts look at RANK to decide whether to call `init_process_group`
