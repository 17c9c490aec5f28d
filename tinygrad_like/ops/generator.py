"""A stream of random numbers: NumPy's PCG64, so a seed gives other numbers than in PyTorch.

Every draw goes through `host`, so that a compiled step draws afresh, and what eager code would.
"""

from __future__ import annotations

import functools
import hashlib
import os
import weakref
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

import numpy as np

from ..core.devices import CPU, check_device
from ..core.dtypes import Array
from ..core.modes import Undo, host
from ..core.tensor import Tensor, wrap

_FIELD = 16  # bytes for each of the five numbers of a saved state
_PYTORCH_STATES = 5048, 5056  # bytes
_STARTED: weakref.WeakSet[Generator] = weakref.WeakSet()


def _unlock_streams() -> None:
    """In a forked child, where the thread that was drawing will never finish."""
    for generator in _STARTED:
        if stream := vars(generator).get("_stream"):
            stream.bit_generator.lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_streams)


class Generator:
    """A stream of random numbers of its own, to pass as `generator=`. It starts from seed 0."""

    device = CPU
    _offshoots: tuple[str, int] | None = None  # the state at the last, and how many it has had

    def __init__(self, device: Any = None) -> None:
        check_device("Generator", device)
        self._seed = 0
        self.manual_seed(0)

    @functools.cached_property
    def _stream(self) -> np.random.Generator:
        _STARTED.add(self)
        return np.random.Generator(np.random.PCG64(self._seed))

    def _checkpoint(self) -> Undo:
        before = self._seed, self._stream.bit_generator.state
        return lambda: self._restore(*before)

    def _restore(self, seed: int, state: Any) -> None:
        self._seed, self._stream.bit_generator.state = seed, state

    def _draw(self, method: Callable[[np.random.Generator], Array]) -> Array:
        return host(lambda: method(self._stream), self._checkpoint)

    def _offshoot(self) -> int:
        """A seed for another stream, new at each call. This one goes on as if nobody had asked."""
        place = str(self._stream.bit_generator.state)
        last, count = self._offshoots or (place, 0)
        self._offshoots = place, count + 1 if last == place else 1
        digest = hashlib.sha256(str(self._offshoots).encode()).digest()
        return int.from_bytes(digest[:8], "little") >> 2

    def _start(self, seed: int) -> None:
        self._seed, self._offshoots = seed, None
        vars(self).pop("_stream", None)  # made on first use, as numpy.random is slow to import

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream that this seed stands for. Returns the generator."""
        number = int(seed) % 2**64
        host(lambda: self._start(number), self._checkpoint)
        return self

    def seed(self) -> int:
        """Start from a seed that the operating system draws, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed from which the stream started."""
        return self._seed

    def get_state(self) -> Tensor:
        """The place in the stream, as a uint8 tensor for `set_state`."""

        def packed(stream: np.random.Generator) -> Array:
            state: Any = stream.bit_generator.state
            numbers = self._seed, *state["state"].values(), state["has_uint32"], state["uinteger"]
            return np.array([*b"".join(n.to_bytes(_FIELD, "little") for n in numbers)], np.uint8)

        return wrap(self._draw(packed))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to where `get_state` was called. Returns the generator."""
        if not isinstance(new_state, Tensor) or new_state.dtype.name != "uint8":
            raise TypeError("set_state: needs the uint8 tensor that get_state() returned")
        data = new_state._escape("set_state()").tobytes()
        if len(data) in _PYTORCH_STATES:  # of another kind of stream, so it serves as a seed
            return self.manual_seed(int.from_bytes(hashlib.sha256(data).digest()[:8], "little"))
        numbers = [
            int.from_bytes(data[i : i + _FIELD], "little") for i in range(0, len(data), _FIELD)
        ]
        if len(data) != 5 * _FIELD or numbers[3] > 1 or numbers[4] >= 2**32:
            raise RuntimeError(f"set_state: these {len(data)} bytes are no state of this library")
        seed, position, increment, has_half, half = numbers
        state = {"state": {"state": position, "inc": increment}, "bit_generator": "PCG64"}
        self._offshoots = None
        self._restore(seed, {**state, "has_uint32": has_half, "uinteger": half})
        return self


class Fork(ContextDecorator):
    """Puts a generator back, at the end of a `with` block, to where it was at the start."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        self.ways_back: list[Undo] = []

    def __enter__(self) -> None:
        host(lambda: self.ways_back.append(self.generator._checkpoint()))

    def __exit__(self, *exception: object) -> None:
        host(self._go_back, self.generator._checkpoint)

    def _go_back(self) -> None:
        self.ways_back.pop()()
