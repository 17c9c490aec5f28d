"""`draw` and `explore`: from tensors to a picture, or to a page."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..autograd.trees import leaves, named_leaves
from ..core.modes import watched_by
from ..core.tensor import Tensor
from ..nn import Module
from . import pytorch
from .explorer import Explorer, page
from .layout.fitting import MOST_BOXES, fit
from .pictures.kernels import KERNELS, Compiled, kernel_picture
from .pictures.labels import Labeller
from .pictures.picture import picture
from .pictures.render import SUFFIXES, Destination, check_suffix, write
from .reading.faults import Faults, find_faults
from .reading.focus import focus_on
from .reading.frames import paths_in
from .reading.graph import Graph
from .reading.naming import label
from .reading.nodes import read_graph

if TYPE_CHECKING:
    from graphviz import Digraph

DIRECTIONS = "TB", "LR"


def draw(
    root: Tensor | Iterable[Any] | Mapping[str, Any] | Compiled,
    path: Destination = None,
    *,
    model: Any = None,
    names: Mapping[str, Any] | None = None,
    depth: int | None = None,
    focus: str | None = None,
    direction: str | None = None,
) -> Digraph | Explorer:
    """Draw the graph behind a tensor or several, and write it to `path` if one is given.

    Run the forward and backward pass inside `with debug():` to see modules, gradients and source
    lines too. The tensors and the model may then be PyTorch's. The result shows inline in a
    notebook.

    Args:
        root: a tensor, or lists, tuples and dicts of them; or a compiled step, to see its kernels.
        path: a name that ends in .svg, .png, .pdf or .dot; or in .html, for the page of `explore`.
        model: the module whose parameters and submodules give their names.
        names: names for other tensors, as in `{"x": x}`.
        depth: how many levels of modules to open; by default as many as fit a screen. A depth
            beyond the innermost module also unrolls repeats.
        focus: the name of the one module to draw, as in "decoder.layers.7".
        direction: "TB" for top to bottom, or "LR" for left to right.
    """
    check_suffix("draw", path, (*SUFFIXES, ".html"))
    if depth is not None and operator.index(depth) < 0:
        raise ValueError(f"draw: depth is {depth}, needs to be 0 or more")
    is_page = path is not None and Path(path).suffix.lower() == ".html"
    if isinstance(root, Compiled):
        if is_page or any(each is not None for each in (model, names, focus, direction)):
            raise TypeError(
                "draw: got a compiled step, which takes neither model nor names, focus, "
                "direction or .html; for those, draw the result of a call inside `tl.debug()`"
            )
        diagram = kernel_picture(root.report(), min(KERNELS * ((depth or 0) + 1), MOST_BOXES))
    elif path is not None and is_page:
        if depth is not None:
            raise TypeError("draw: a page takes no depth, as its modules open with a click")
        explorer = explore(root, model=model, names=names, focus=focus, direction=direction)
        explorer.save(path)
        return explorer
    else:
        _check_direction(direction)
        graph, faults = _read(root, model, names, focus)
        view = fit(graph, depth, _marked(graph, faults))
        diagram = picture(view, Labeller(graph, faults, focus or ""), direction)
    write(diagram, path)
    return diagram


def explore(
    root: Tensor | Iterable[Any] | Mapping[str, Any],
    *,
    model: Any = None,
    names: Mapping[str, Any] | None = None,
    focus: str | None = None,
    direction: str | None = None,
) -> Explorer:
    """A page on which the graph's modules open with a click. It shows inline in a notebook.

    The arguments are those of `draw`, which writes this page for a path that ends in .html.
    """
    _check_direction(direction)
    return page(*_read(root, model, names, focus), direction)


def _check_direction(direction: object) -> None:
    if direction is not None and direction not in DIRECTIONS:
        raise ValueError(f"draw: direction is {direction!r}, needs 'TB' or 'LR'")


def _read(
    root: Any, model: Any, names: Mapping[str, Any] | None, focus: str | None
) -> tuple[Graph, Faults]:
    if not isinstance(focus, str | None):
        raise TypeError(f"draw: focus is of type {type(focus).__name__}, needs a module's name")
    roots, names = _roots_and_names(root, {} if names is None else names)
    _check(roots, model, names)
    if pytorch.is_tensor(roots[0]):
        from .pytorch import reader

        graph = reader.read_graph(roots, model, names)
    else:
        for each in roots:
            each._escape("draw()")
        with watched_by(()):
            graph = read_graph(roots, names.values())
            label(graph, model, names)
    graph.paths = {} if model is None else paths_in(model)
    graph.settle_memory()
    faults = find_faults(graph)
    return focus_on(graph, faults, focus) if focus else (graph, faults)


def _roots_and_names(root: Any, names: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(names, Mapping):
        raise TypeError(f"draw: names is of type {type(names).__name__}, needs a dict of tensors")
    names = _by_name(names)
    if isinstance(root, Mapping):
        names = {name: x for name, x in _by_name(root).items() if x is not None} | names
    elif isinstance(root, Iterable) and not hasattr(root, "shape"):
        root = list(root)
    else:
        return [root], names
    return [each for each in leaves(root) if each is not None], names  # as weights not asked for


def _by_name(named: Mapping[str, Any]) -> dict[str, Any]:
    """`{"state": (h, c)}` names `state[0]` and `state[1]`."""
    return dict(pair for name, tree in named.items() for pair in named_leaves(tree, str(name)))


def _check(roots: list[Any], model: object, names: dict[str, Any]) -> None:
    if not roots:
        raise ValueError("draw: root is empty, needs at least one tensor")
    is_theirs = pytorch.is_tensor(roots[0])
    whose = " of PyTorch, like the first root" * is_theirs
    for what, each in [("root", x) for x in roots] + [
        (f"names[{k!r}]", x) for k, x in names.items()
    ]:
        if not (pytorch.is_tensor(each) if is_theirs else isinstance(each, Tensor)):
            raise TypeError(f"draw: {what} is of type {_type(each)}, needs a tensor{whose}")
    if not (
        model is None or (pytorch.is_module(model) if is_theirs else isinstance(model, Module))
    ):
        raise TypeError(f"draw: model is of type {_type(model)}, needs an nn.Module{whose}")


def _type(thing: object) -> str:
    is_theirs = pytorch.is_tensor(thing) or pytorch.is_module(thing)
    return type(thing).__name__ + " (PyTorch's)" * is_theirs


def _marked(graph: Graph, faults: Faults) -> list[int]:
    """The positions of the first few steps that are to blame, or read what is."""
    return [
        position
        for position, step in enumerate(graph.steps)
        if step in faults or not faults.keys().isdisjoint(step.inputs.values())
    ][:3]
