"""`draw`: from tensors to a picture."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..autograd.trees import leaves, named_leaves
from ..core.modes import watched_by
from ..core.tensor import Tensor
from ..nn import Module
from .layout.fitting import MOST_BOXES, fit
from .pictures.kernels import KERNELS, Compiled, kernel_picture
from .pictures.labels import Labeller
from .pictures.picture import picture
from .pictures.render import Destination, check_suffix, write
from .reading.faults import find_faults
from .reading.graph import read_graph
from .reading.naming import label

if TYPE_CHECKING:
    from graphviz import Digraph


def draw(
    root: Tensor | Iterable[Any] | Mapping[str, Any] | Compiled,
    path: Destination = None,
    *,
    model: Module | None = None,
    names: Mapping[str, Tensor] | None = None,
    depth: int | None = None,
) -> Digraph:
    """Draw the graph behind a tensor or several, and write it to `path` if one is given.

    Run the forward and backward pass inside `with debug():` to see modules, gradients and source
    lines too. The result shows inline in a notebook.

    Args:
        root: a tensor, or lists, tuples and dicts of them; or a compiled step, to see its kernels.
        path: a name that ends in .svg, .png, .pdf or .dot.
        model: the module whose parameters and submodules give their names.
        names: names for other tensors, as in `{"x": x}`.
        depth: how many levels of modules to open; by default as many as fit a screen. A depth
            beyond the innermost module also unrolls repeats.
    """
    check_suffix("draw", path)
    if depth is not None and operator.index(depth) < 0:
        raise ValueError(f"draw: depth is {depth}, needs to be 0 or more")
    if isinstance(root, Compiled):
        if model is not None or names is not None:
            raise TypeError("draw: got a compiled step, which takes neither model nor names")
        diagram = kernel_picture(root.report(), min(KERNELS * ((depth or 0) + 1), MOST_BOXES))
    else:
        diagram = _draw_tensors(root, model, names or {}, depth)
    write(diagram, path)
    return diagram


def _draw_tensors(
    root: Any, model: Module | None, names: Mapping[str, Tensor], depth: int | None
) -> Digraph:
    if not isinstance(names, Mapping):
        raise TypeError(f"draw: names is of type {type(names).__name__}, needs a dict of tensors")
    names = _by_name(names)
    if isinstance(root, Mapping):
        names = {name: x for name, x in _by_name(root).items() if x is not None} | names
    elif isinstance(root, Iterable) and not hasattr(root, "shape"):
        root = list(root)
    else:
        _check([root], model, names)
    roots = [each for each in leaves(root) if each is not None]  # such as weights not asked for
    _check(roots, model, names)
    for each in roots:
        each._escape("draw()")
    with watched_by(()):
        return _draw_graph(roots, model, names, depth)


def _by_name(named: Mapping[str, Any]) -> dict[str, Any]:
    """`{"state": (h, c)}` names `state[0]` and `state[1]`."""
    return dict(pair for name, tree in named.items() for pair in named_leaves(tree, str(name)))


def _check(roots: list[Any], model: object, names: dict[str, Any]) -> None:
    if not roots:
        raise ValueError("draw: root is empty, needs at least one tensor")
    for what, each in [("root", x) for x in roots] + [
        (f"names[{k!r}]", x) for k, x in names.items()
    ]:
        if not isinstance(each, Tensor):
            raise TypeError(f"draw: {what} is of type {type(each).__name__}, needs a tensor")
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"draw: model is of type {type(model).__name__}, needs an nn.Module")


def _draw_graph(
    roots: list[Tensor], model: Module | None, names: Mapping[str, Tensor], depth: int | None
) -> Digraph:
    graph = read_graph(roots, names.values())
    label(graph, model, names)
    faults = find_faults(graph)
    marked = {
        position
        for position, step in enumerate(graph.steps)
        if step in faults or not faults.keys().isdisjoint(step.inputs.values())
    }
    view = fit(graph, depth, set(sorted(marked)[:3]))
    paths = {} if model is None else {id(each): path for path, each in model.named_modules()}
    return picture(view, Labeller(graph, faults, paths))
