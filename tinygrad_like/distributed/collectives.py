"""Calls that all ranks of a group make together. They are not differentiable.

`src` and `dst` are ranks of the world. With `async_op=True` a call gives a `Work`, but is done
all the same by the time that it returns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import Array
from ..core.grad_mode import GradMode
from ..core.modes import quiet
from ..core.tensor import Tensor, wrap
from ..core.writes import write
from .groups import ProcessGroup, ReduceOp, for_arithmetic
from .world import group_of

Group = ProcessGroup | None


class Work:
    """A call that is complete."""

    def wait(self, timeout: Any = None) -> bool:
        """True."""
        return True

    def is_completed(self) -> bool:
        """True."""
        return True


def barrier(group: Group = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait until all ranks are here."""
    _meeting("barrier", group)
    return _done(async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Replace the tensor by the sum, or another `op`, of all ranks'. All get the same bits."""
    if members := _meeting("all_reduce", group, tensor, _checked("all_reduce", op, tensor)):
        fill("all_reduce", tensor, _combined(members, tensor, op))
    return _done(async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_reduce`, whose result only `dst` gets."""
    if members := _meeting("reduce", group, tensor, _checked("reduce", op, tensor), root=dst):
        result = _combined(members, tensor, op)
        if _is_me(members, dst):
            fill("reduce", tensor, result)
    return _done(async_op)


def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    """Give the tensor the values that it has on `src`."""
    if members := _meeting("broadcast", group, tensor, root=src):
        array = np.array(tensor._escape("broadcast"), order="C")
        members.broadcast(array, members.ranks.index(src))
        if not _is_me(members, src):
            fill("broadcast", tensor, array)
    return _done(async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list[r]` with the tensor of rank r. Their shapes may differ."""
    if members := _meeting("all_gather", group):
        _fill_each("all_gather", tensor_list, members.comm.allgather(tensor._escape("all_gather")))
    return _done(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill one tensor with those of all ranks, joined or stacked along the first dimension."""
    name = "all_gather_into_tensor"
    if members := _meeting(name, group, input_tensor):
        whole = members.gathered(np.asarray(input_tensor._escape(name), order="C"))
        fits = whole.size == output_tensor.numel()
        fill(name, output_tensor, whole.reshape(output_tensor._shape) if fits else whole)
    return _done(async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_gather`, for `dst` alone."""
    if members := _meeting("gather", group, root=dst):
        arrays = members.comm.gather(tensor._escape("gather"), members.ranks.index(dst))
        if arrays is not None:
            _fill_each("gather", gather_list, arrays)
    return _done(async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Fill the tensor of rank r with `scatter_list[r]` of `src`."""
    arrays = [each._escape("scatter") for each in scatter_list or ()]
    for array in _scattered("scatter", arrays, src, group):
        fill("scatter", tensor, array)
    return _done(async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Set `object_list[r]` to a copy, by pickle, of the object of rank r."""
    if members := _meeting("all_gather_object", group):
        _replace("all_gather_object", object_list, members.comm.allgather(obj))


def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: Group = None
) -> None:
    """`all_gather_object`, for `dst` alone."""
    if members := _meeting("gather_object", group, root=dst):
        objects = members.comm.gather(obj, members.ranks.index(dst))
        if objects is not None:
            _replace("gather_object", object_gather_list or [], objects)


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Group = None, device: Any = None
) -> None:
    """Replace the list's items by copies, by pickle, of those on `src`."""
    if members := _meeting("broadcast_object_list", group, root=src):
        objects = members.comm.bcast(object_list, members.ranks.index(src))
        if not _is_me(members, src):
            _replace("broadcast_object_list", object_list, objects)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int = 0,
    group: Group = None,
) -> None:
    """On rank r, set the first item of the output to item r of the input on `src`."""
    for item in _scattered("scatter_object_list", scatter_object_input_list or [], src, group):
        scatter_object_output_list[0] = item


def _meeting(
    name: str, group: Group, tensor: Any = ..., detail: str = "", root: int | None = None
) -> Group:
    """The group, once all its members are at this same call. None if this rank is not one."""
    members = group_of(name, group)
    if members.rank() < 0:
        return None
    if root is not None and root not in members.ranks:
        raise ValueError(f"{name}: got rank {root!r}, which is not among the group's ranks")
    details = [] if tensor is ... else [f"{_tensor(name, tensor).dtype.name} {tensor._shape}"]
    details += [detail] * bool(detail) + [f"rank {root}"] * (root is not None)
    members.agree(f"{name}({', '.join(details)})")
    return members


def _tensor(name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        raise TypeError(f"{name}: got {type(given).__name__}, needs a tensor")
    return given


def _checked(name: str, op: ReduceOp, tensor: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: got op={op!r}, needs a ReduceOp")
    is_whole = _tensor(name, tensor)._dtype.kind in "biu"
    if op is ReduceOp.AVG if is_whole else op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR):
        raise TypeError(f"{name}: {op.name} is not for {tensor.dtype.name} tensors")
    return op.name


def _combined(members: ProcessGroup, tensor: Tensor, op: ReduceOp) -> Array:
    array = np.array(tensor._escape("all_reduce"), for_arithmetic(tensor._dtype), order="C")
    members.combine(array, ReduceOp.SUM if op is ReduceOp.AVG else op)
    if op is ReduceOp.AVG:
        array /= members.size()
    return quiet().run(array.astype, tensor._dtype, copy=False)  # a sum of halves may overflow


def _scattered(name: str, items: list[Any], src: int, group: Group) -> list[Any]:
    """This rank's item, if it is a member."""
    members = group_of(name, group)
    if members.rank() >= 0 and _is_me(members, src):
        _check_length(name, items, members.size())
    if _meeting(name, members, root=src) is None:
        return []
    return [members.comm.scatter(items, members.ranks.index(src))]


def _is_me(members: ProcessGroup, rank: int) -> bool:
    return members.ranks[members.rank()] == rank


def _done(async_op: bool) -> Work | None:
    return Work() if async_op else None


def fill(name: str, tensor: Tensor, array: Array) -> None:
    """Write values that have come from other ranks."""
    if (_tensor(name, tensor)._shape, tensor._dtype) != (array.shape, array.dtype):
        raise ValueError(
            f"{name}: got a {tensor.dtype.name} {tensor._shape} to fill, "
            f"needs {array.dtype} {array.shape}"
        )
    with GradMode(False):
        write(tensor, wrap(array), name)


def _fill_each(name: str, tensors: Sequence[Tensor] | None, arrays: list[Array]) -> None:
    _check_length(name, tensors or (), len(arrays))
    for tensor, array in zip(tensors or (), arrays, strict=True):
        fill(name, tensor, array)


def _replace(name: str, items: list[Any], new: list[Any]) -> None:
    _check_length(name, items, len(new))
    items[:] = new


def _check_length(name: str, items: Sequence[Any], needed: int) -> None:
    if len(items) != needed:
        raise ValueError(f"{name}: got a list of {len(items)}, needs one of {needed}")
