"""An adapter for each library: how to run a function, pull a gradient back, and record a run.

own/       this library
pytorch/   PyTorch
jax/       JAX
numpy.py   NumPy, with a backward pass that the user hands over

PyTorch's and JAX's are imported only when the user's own objects come from there.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ....autograd.trees import leaves
from ....core.tensor import Tensor
from ..report import NothingToCompare
from ..subject import Subject

OWN = "tinygrad_like"
_ADAPTERS = {
    OWN: "own.subject:OwnSubject",
    "torch": "pytorch.subject:TorchSubject",
    "jax": "jax.subject:JaxSubject",
    "numpy": "numpy:NumpySubject",
}


def named(library: str) -> type[Subject]:
    if library not in _ADAPTERS:
        raise ValueError(f"got library {library!r}, needs one of {list(_ADAPTERS)}")
    if library == "torch" and importlib.import_module("torch").Tensor is Tensor:
        library = OWN  # under `python -m tinygrad_like`
    adapter: type[Subject] = pkgutil.resolve_name(f"{__name__}.{_ADAPTERS[library]}")
    return adapter


def library_of(x: Any) -> str | None:
    """The name of the library whose array this is."""
    if isinstance(x, Tensor):
        return OWN
    if isinstance(x, np.ndarray | np.generic):
        return "numpy"
    for library, kind in (("torch", "Tensor"), ("jax", "Array")):
        if isinstance(x, getattr(sys.modules.get(library), kind, ())):
            return library
    return None


def libraries_in(tree: Any) -> Iterator[str]:
    """That of each array, also inside the classes that JAX knows as containers."""
    for leaf in leaves(tree):
        is_opaque = library_of(leaf) is None and "jax" in sys.modules
        for each in sys.modules["jax"].tree.leaves(leaf) if is_opaque else [leaf]:
            if library := library_of(each):
                yield library


def library_of_function(func: Callable[..., Any]) -> str | None:
    """That of a Module, a Function's `apply`, or a function that JAX has wrapped."""
    owner = getattr(func, "__self__", func)
    kind = owner if isinstance(owner, type) else type(owner)
    packages = {each.__module__.partition(".")[0].replace("jaxlib", "jax") for each in kind.__mro__}
    found = [*(each for each in (OWN, "torch", "jax") if each in packages), *libraries_in(owner)]
    return next((each for each in found if each != "numpy"), None)


def of_call(func: Callable[..., Any], args: Sequence[Any]) -> type[Subject]:
    """The library that made the inputs, or else the function."""
    found = list(libraries_in(args))
    library = next((each for each in found if each != "numpy"), None) or library_of_function(func)
    if library is None and found:
        raise NothingToCompare(
            "the inputs are NumPy arrays, which have no gradient: pass the backward pass as vjp= "
            "or grad=, or pass the arrays of the library that is to compute it"
        )
    return named(library or OWN)


def require_numpy(args: Sequence[Any]) -> None:
    for library in set(libraries_in(args)) - {"numpy"}:
        raise TypeError(
            f"gradcheck: vjp= and grad= are for NumPy arrays, and an input is of {library}, which "
            "computes the gradient itself"
        )
