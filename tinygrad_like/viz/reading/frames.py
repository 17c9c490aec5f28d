"""One call of a module, this library's or PyTorch's: the two answer to the same names."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any


class Frame:
    """It holds the module weakly, as what is recorded must not keep a model alive."""

    def __init__(self, module: Any, path: str) -> None:
        self.module, self.identity = weakref.ref(module), identity(module)
        self.path = path
        self.kind = type(module).__name__
        self.sizes = {id(parameter): parameter.numel() for parameter in module.parameters()}
        self.settings: str = module.extra_repr()
        self.window = window(self.kind, vars(module))


class Frames:
    """The modules that are running, outermost first."""

    def __init__(self) -> None:
        self.running: tuple[Frame, ...] = ()
        self.paths: dict[int, str] = {}  # of the submodules of the outermost

    def enter(self, module: Any) -> None:
        if not self.running:
            self.paths = paths_in(module)
        self.running += (Frame(module, self.paths.get(identity(module), "")),)

    def leave(self) -> None:
        self.running = self.running[:-1]


def identity(module: Any) -> int:
    """The same for a module and its compiled twin, which has the very same attributes."""
    return id(vars(module))


def paths_in(model: Any) -> dict[int, str]:
    """The dotted name of each module, by its identity."""
    return {identity(module): path for path, module in model.named_modules()}


def short_name(path: str) -> str:
    """`qkv` for `blocks.0.qkv`, but `blocks.0` for itself: a number alone says little."""
    parts = path.split(".")
    last_word = max((n for n, part in enumerate(parts) if not part.isdigit()), default=0)
    return ".".join(parts[last_word:])


def window(name: str, settings: Mapping[str, Any]) -> str:
    """`3×3, stride 2` for the settings of a convolution or a pooling, and "" for any others."""
    kernel = _sizes(settings.get("kernel_size"))
    if not kernel or "stride" not in settings:
        return ""
    if len(kernel) == 1 and name.endswith(("2d", "3d")):
        kernel *= int(name[-2])
    words = ["×".join(map(str, kernel)) if len(kernel) > 1 else f"kernel {kernel[0]}"]
    for name, usual in ("stride", None), ("dilation", 1), ("groups", 1):
        sizes = _sizes(settings.get(name)) or (kernel if name == "stride" else ())
        if sizes and set(sizes) != {usual}:
            words.append(
                f"{name} {'×'.join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))}"
            )
    return ", ".join(words)


def _sizes(setting: object) -> tuple[int, ...]:
    sizes = tuple(setting) if isinstance(setting, tuple | list) else (setting,)
    return sizes if all(isinstance(each, int) for each in sizes) else ()
