"""The CPU is the one device. Others can be named, as scripts do, but hold no tensor."""

from __future__ import annotations

from typing import Any, NoReturn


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
        check_device("device", self)
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to put back."""


CPU = device("cpu")


def check_device(name: str, given: Any) -> None:
    """Refuse every device but the CPU. None stands for the CPU too."""
    if given is not None and given is not CPU and device(given).type != "cpu":
        refuse(name, f"got device '{given}', but devices other than 'cpu' are")


def get_default_device() -> device:
    """The CPU."""
    return CPU


def set_default_device(device: Any) -> None:
    """Accepts the CPU, which is the default already."""
    check_device("set_default_device", device)
