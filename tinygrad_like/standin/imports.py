"""Makes `import torch` find this library, in this process only."""

from __future__ import annotations

import importlib
import operator
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, cast

from ..utils.data.worker import PREPARATIONS
from .adapting import adapted, has_real_torchvision
from .names import ELSEWHERE, FILES_NAMED_AS_FUNCTIONS, VALUES

LIBRARY = __name__.partition(".")[0]
INNER = {"torch.core", "torch.ops", "torch.saving", "torch.standin", "torch.compiler"}

# For each namespace that the tables name: what they put in it.
_MEMBERS: dict[str, dict[str, None]] = {}
for _name in (*VALUES, *ELSEWHERE):
    while "." in _name:
        _name, _, _last = _name.rpartition(".")
        _MEMBERS.setdefault(_name, {})[_last] = None


def stand_in_for_torch() -> None:
    """From now on `import torch` finds this library, even if PyTorch is installed.

    This is `python -m tinygrad_like` for a notebook. Call it before importing anything that
    imports `torch`.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    for name in ("torch", "transformers"):  # the second decides at once if there is a `torch`
        if name in sys.modules:
            raise RuntimeError(
                f"stand_in_for_torch: {name} has been imported; restart, and call this first"
            )
    sys.meta_path.insert(0, _Finder())
    PREPARATIONS.append(stand_in_for_torch)


def _ours(path: str) -> Any:
    """What a path such as "nn.modules.state:EXTRA" leads to in this library."""
    module, _, attribute = path.partition(":")
    top = sys.modules[LIBRARY]
    found = vars(top).get(module) or importlib.import_module(f"{LIBRARY}.{module}".rstrip("."))
    return operator.attrgetter(attribute)(found) if attribute else found


def look_up(name: str) -> Any:
    """What stands for a dotted name such as "torch.nn.Linear"."""
    if name in VALUES:
        return VALUES[name]
    parent, _, attribute = name.rpartition(".")
    try:
        if not parent:
            return _ours("" if name == "torch" else f"standin.{name}")
        if name in ELSEWHERE:
            return _ours(ELSEWHERE[name])
        if name not in INNER:
            return getattr(_imported(parent), attribute)
    except AttributeError:
        pass
    if name in _MEMBERS:
        return SimpleNamespace()
    raise AttributeError(f"{name} is not in tinygrad_like") from None


def _imported(name: str) -> Any:
    """What stands for a name in an import."""
    file = FILES_NAMED_AS_FUNCTIONS.get(name)
    return _ours(file) if file else look_up(name)


def _seen_as(name: str) -> Any:
    found = look_up(name)
    return (
        importlib.import_module(name) if isinstance(found, ModuleType | SimpleNamespace) else found
    )


class _StandIn(ModuleType):
    """One of our modules under PyTorch's name, with what the tables add to it."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and f"{self.__name__}.{attribute}" not in VALUES:
            raise AttributeError(attribute)
        found = vars(self)[attribute] = _seen_as(f"{self.__name__}.{attribute}")
        return found

    def __setattr__(self, attribute: str, value: Any) -> None:
        """A function that is replaced here is replaced for our layers too, as in PyTorch."""
        old = vars(self).get(attribute)
        if callable(old) and vars(ours := _imported(self.__name__)).get(attribute) is old:
            setattr(ours, attribute, value)
        if not (isinstance(value, _StandIn) and value.__name__ in FILES_NAMED_AS_FUNCTIONS):
            vars(self)[attribute] = value

    def __dir__(self) -> list[str]:
        return [*{*dir(_imported(self.__name__)), *_MEMBERS.get(self.__name__, ())}]


class _Finder:
    """A finder and a loader. Their base classes in `importlib.abc` are slow to import."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package = name.partition(".")[0]
        if package != "torch" and (package != "torchvision" or has_real_torchvision()):
            return adapted(name, path)
        try:
            found = _imported(name)
        except AttributeError as error:
            # With no `name=`, `from torch import missing` passes this message on too.
            raise ModuleNotFoundError(str(error)) from None
        if not isinstance(found, ModuleType | SimpleNamespace):
            raise ModuleNotFoundError(f"{name} is not a module")
        return ModuleSpec(name, cast(Any, self), is_package=True)

    def find_distributions(self, context: Any) -> list[Any]:
        """For `importlib.metadata.version("torch")`, by which libraries choose their branches."""
        from .distribution import Torch

        return [Torch()] if context.name in ("torch", None) else []

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Fill it now: a compiled step would take a name filled in on first use for a change."""
        ours, space = _imported(module.__name__), module.__name__
        public = [name for name in vars(ours) if not name.startswith("_")]
        vars(module)["__all__"] = getattr(ours, "__all__", public)
        for name in public:
            found, path = vars(ours)[name], f"{space}.{name}"
            stray = isinstance(found, ModuleType) and found.__name__ != f"{ours.__name__}.{name}"
            if not (stray or path in VALUES or path in ELSEWHERE or path in INNER):
                vars(module)[name] = _seen_as(path)
        for name in _MEMBERS.get(space, ()):
            if f"{space}.{name}" in VALUES:
                vars(module)[name] = VALUES[f"{space}.{name}"]
