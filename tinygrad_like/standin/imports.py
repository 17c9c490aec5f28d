"""Makes `import torch` and `import torchvision` find this library, in this process only."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, cast

from .. import distributions, nn, optim
from ..utils import data

PACKAGES = {"torch": "tinygrad_like", "torchvision": "tinygrad_like.standin.torchvision"}
# What is imported only when a script names it.
LATE = PACKAGES | {
    "torch.save": "tinygrad_like.standin.objects:save",
    "torch.load": "tinygrad_like.standin.objects:load",
    "torch.serialization": "tinygrad_like.standin.objects",
}
INNER = {"torch.core", "torch.ops", "torch.saving", "torch.standin"}  # no step names these
# Names that scripts see differently from programs that import tinygrad_like.
REPLACED: dict[str, Any] = {
    "torch.__version__": "2.13.0+tinygrad_like",  # scripts choose their branches by it
    "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": nn.Linear,
}
# Scripts also name a class by the file in which PyTorch defines it. Here each such file stands
# for the whole of its package.
FILES = {
    "torch.nn.modules": (
        nn,
        "activation batchnorm container conv distance dropout flatten instancenorm linear loss "
        "module normalization padding pixelshuffle pooling rnn sparse transformer upsampling",
    ),
    "torch.optim": (optim, "adadelta adagrad adam adamw lbfgs optimizer rmsprop sgd"),
    "torch.utils.data": (data, "dataloader dataset distributed sampler"),
    "torch.distributions": (distributions, "categorical distribution kl normal"),
}
REPLACED |= {
    f"{path}.{file}": ours for path, (ours, files) in FILES.items() for file in files.split()
}
REPLACED["torch.nn.modules"] = nn


def install() -> None:
    """From now on, the names in `PACKAGES` lead here, even if the real ones are installed."""
    sys.meta_path.insert(0, _Finder())


def _look_up(name: str) -> Any:
    """What stands for a dotted name such as "torch.nn.Linear"."""
    if name in LATE:
        return pkgutil.resolve_name(LATE[name])
    if name in REPLACED:
        return REPLACED[name]
    parent, _, attribute = name.rpartition(".")
    try:
        return getattr(_look_up(parent), attribute)
    except AttributeError:
        raise AttributeError(f"{name} is not in tinygrad_like") from None


class _StandIn(ModuleType):
    """One of our modules under PyTorch's name. The module itself stays as it is."""

    def __getattr__(self, attribute: str) -> Any:
        name = f"{self.__name__}.{attribute}"
        found = _look_up(name)
        if isinstance(found, ModuleType | SimpleNamespace):
            found = importlib.import_module(name)
        setattr(self, attribute, found)
        return found

    def __dir__(self) -> list[str]:
        return dir(_look_up(self.__name__))


class _Finder:
    """A finder and a loader. Their base classes in `importlib.abc` are slow to import."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in PACKAGES:
            return None
        try:
            _look_up(name)
        except AttributeError as error:
            # With no `name=`, `from torch import missing` passes this message on too.
            raise ModuleNotFoundError(str(error)) from None
        return ModuleSpec(name, cast(Any, self), is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Fill it now: a compiled step would take a name filled in on first use for a change."""
        ours = _look_up(module.__name__)
        public = [name for name in vars(ours) if not name.startswith("_")]
        vars(module)["__all__"] = getattr(ours, "__all__", public)
        for name in public:
            found, path = vars(ours)[name], f"{module.__name__}.{name}"
            stray = isinstance(found, ModuleType) and found.__name__ != f"{ours.__name__}.{name}"
            if stray or path in REPLACED or path in LATE or path in INNER:
                continue
            is_space = isinstance(found, ModuleType | SimpleNamespace)
            setattr(module, name, importlib.import_module(path) if is_space else found)
