"""The CPU, and the meta device. Others can be named, as scripts do, but hold no tensor."""

from __future__ import annotations

import threading
from typing import Any, NoReturn

from .modes import Call, state


def refuse(name: str, what: str) -> NoReturn:
    """Say that `name` needs something that is left out on purpose."""
    raise NotImplementedError(f"{name}: {what} not in tinygrad_like, by design")


class device:
    """A place for tensors, such as `device("cpu")`."""

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        kind, _, number = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if kind not in ("cpu", "cuda", "mps", "xpu", "xla", "hip", "meta"):
            raise RuntimeError(f"device: got {type!r}, needs a name such as 'cpu'")
        self.type = kind
        self.index = int(number) if number else index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __enter__(self) -> device:
        """Inside the block, this is the default device."""
        wanted = means_meta("device", self)
        _outer.defaults.append(state.makes_meta)
        state.makes_meta = wanted
        return self

    def __exit__(self, *exception: object) -> None:
        state.makes_meta = _outer.defaults.pop()


class _Outer(threading.local):
    def __init__(self) -> None:
        self.defaults: list[bool] = []


_outer = _Outer()
CPU, META = device("cpu"), device("meta")
NAMES_OF_CPU = {"cpu"}  # `standin/ranks.py` may add one


def check_device(name: str, given: Any) -> None:
    """Refuse every device but the CPU. None stands for the CPU too."""
    if given is not None and given is not CPU and device(given).type not in NAMES_OF_CPU:
        refuse(name, f"got device '{given}', but devices other than 'cpu' are")


def means_meta(name: str, given: Any) -> bool:
    """Whether a `device=` argument stands for the meta device, and not the CPU.

    None is the default device, which does not reach the tensors that an operation makes for itself.
    """
    if given is None:
        return state.makes_meta and type(state.call) is not Call
    kind = (given if type(given) is device else device(given)).type
    if kind not in ("cpu", "meta"):
        check_device(name, given)
    return kind == "meta"


def get_default_device() -> device:
    """Where this thread's new tensors go."""
    return META if state.makes_meta else CPU


def set_default_device(device: Any) -> None:
    """Make "cpu" (or None) or "meta" the place for this thread's new tensors."""
    state.makes_meta = means_meta("set_default_device", CPU if device is None else device)
