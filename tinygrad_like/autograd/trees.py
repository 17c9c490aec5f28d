"""Tensors in nested tuples, lists and dicts, as models take and return them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..core.tensor import Tensor


def named_leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """All that the containers hold, each with the subscripts that lead to it after `name`."""
    if isinstance(tree, Mapping | tuple | list):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(branch, f"{name}[{key!r}]")
    else:
        yield name, tree


def leaves(tree: Any) -> list[Any]:
    """All that the containers hold, in order."""
    if not isinstance(tree, (tuple, list, Mapping)):
        return [tree]
    branches = tree if isinstance(tree, (tuple, list)) else tree.values()
    return [leaf for branch in branches for leaf in leaves(branch)]


def tensors_in(tree: Any) -> list[Tensor]:
    """The leaves that are tensors."""
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Containers like those of `tree`, with `function(leaf)` in place of each leaf."""
    if isinstance(tree, Mapping):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [mapped(function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)  # a named tuple is built by `_make`
    return function(tree)


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """Containers like those of `tree`, with these leaves."""
    remaining = iter(new_leaves)
    return mapped(lambda _: next(remaining), tree)
