"""Ranks that make collective calls together.

In MPI, ranks that make different calls hang, or read each other's bytes as something else. So each
call here starts with the same small one, in which the ranks compare what they are about to do. A
rank that has finished takes part once more, to say so.
"""

from __future__ import annotations

import enum
import math
import time
import zlib
from typing import Any, NoReturn

import numpy as np

from ..core.dtypes import Array

EAGER_WAIT = 0.005  # seconds, after which a rank that is waiting leaves its core to others
_UNEVEN = (
    "All ranks must make the same calls in the same order, and so take the same number of "
    "batches; DistributedSampler sees to that."
)


class DistError(RuntimeError):
    """The ranks are out of step."""


class ReduceOp(enum.Enum):
    """How `all_reduce` combines the ranks' values."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"
    BAND = "BAND"
    BOR = "BOR"
    BXOR = "BXOR"


class ProcessGroup:
    """The world, or what `new_group` gave."""

    def __init__(self, mpi: Any, comm: Any, ranks: list[int], me: int, timeout: float) -> None:
        self.mpi, self.comm, self.ranks, self.timeout = mpi, comm, ranks, timeout
        self._rank = ranks.index(me) if me in ranks else -1
        self.closed = ""  # why it takes no more calls
        self.unfinished: tuple[Any, Array] | None = None  # a request, and the memory that it uses
        self.has_left = False
        self.models = 0  # that have been replicated over it

    def rank(self) -> int:
        """This process's number within the group, or -1 if it is no member."""
        return self._rank

    def size(self) -> int:
        """The number of members."""
        return len(self.ranks)

    def __deepcopy__(self, memo: Any) -> ProcessGroup:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a process group cannot be saved; save model.module, or its state_dict()")

    def agree(self, call: str) -> None:
        """Wait until all members have come to a call of this description."""
        if self.closed:
            raise DistError(f"{call}: {self.closed}")
        code = zlib.crc32(call.encode())
        words = self._propose(code, gone=0)
        try:
            self.wait(self.timeout)
        except TimeoutError:
            raise DistError(
                f"{call}: other ranks have not come to it in {self.timeout:g} s, which is the "
                f"timeout of init_process_group. {_UNEVEN}"
            ) from None
        largest, negated_smallest, gone = words.tolist()
        if gone:
            self.closed = f"rank {gone - 1} has finished, and will never come to it. {_UNEVEN}"
            raise DistError(f"{call}: {self.closed}")
        if largest != -negated_smallest:
            calls = self.comm.allgather(call)
            lines = [f"  rank {self.ranks[calls.index(x)]}: {x}" for x in dict.fromkeys(calls)]
            raise DistError("\n".join(["the ranks are at different calls:", *lines, _UNEVEN]))

    def leave(self) -> None:
        """Say that this rank makes no more calls. That does not wait for the others."""
        if not self.closed and self._rank >= 0:
            self._propose(0, gone=1 + self.ranks[self._rank])
            self.closed, self.has_left = "the process group has been destroyed", True

    def _propose(self, code: int, gone: int) -> Array:
        words = np.array([code, -code, gone], np.int64)
        self.closed = "an earlier call was cut short"
        self.unfinished = self.comm.Iallreduce(self.mpi.IN_PLACE, words, self.mpi.MAX), words
        return words

    def wait(self, timeout: float = math.inf) -> None:
        # MPI's own waiting has no time limit, is deaf to signals, and keeps a core busy.
        start = time.monotonic()
        while self.unfinished is not None and not self.unfinished[0].Test():
            waited = time.monotonic() - start
            if waited > timeout:
                raise TimeoutError
            if waited > EAGER_WAIT:
                time.sleep(min(waited / 100, 0.005))
        self.unfinished = None
        if not self.has_left:
            self.closed = ""

    # The rest is for ranks that agree. Arrays are contiguous, and are changed in place.

    def combine(self, array: Array, op: ReduceOp = ReduceOp.SUM) -> None:
        # Allreduce may add in another order on each rank. Where that can show in the last bits,
        # one rank computes each element and sends it to the others, which moves as many bytes.
        flat, size, operation = array.reshape(-1), self.size(), getattr(self.mpi, op.value)
        if flat.dtype.kind in "iu" or (size <= 2 and op is ReduceOp.SUM):
            self.comm.Allreduce(self.mpi.IN_PLACE, flat, operation)
            return
        counts = [flat.size // size + (rank < flat.size % size) for rank in range(size)]
        own = np.empty(counts[self._rank], flat.dtype)
        self.comm.Reduce_scatter(flat, own, counts, operation)
        self.comm.Allgatherv(own, [flat, counts])

    def broadcast(self, array: Array, root: int) -> None:
        self.comm.Bcast(as_bytes(array), root)

    def gathered(self, array: Array) -> Array:
        """Every member's array, as (ranks, ...)."""
        whole = np.empty((self.size(), *array.shape), array.dtype)
        self.comm.Allgather(as_bytes(array), as_bytes(whole))
        return whole


def as_bytes(array: Array) -> Array:
    """The memory of a contiguous array. MPI has no type for some dtypes."""
    return array.reshape(-1).view(np.uint8)


def for_arithmetic(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which MPI combines such values: it adds no bools, and no 16-bit floats."""
    if dtype.kind == "b":
        return np.dtype(np.int32)
    return np.dtype(np.float32) if dtype.kind not in "iu" and dtype.itemsize < 4 else dtype
