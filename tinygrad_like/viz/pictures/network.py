"""`draw_network`: the textbook picture of a dense network. Graphviz is told every position."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...nn import Module
from ..reading.graph import Role
from .dense import Layer, read_layers
from .render import Destination, check_suffix, new_diagram, write
from .style import ALARM, LINE, LOOKS, blend
from .text import cell, counted, minor, number, stack, table, text

if TYPE_CHECKING:
    from graphviz import Digraph

TALLEST = 10  # a layer of more neurons than this shows only its ends
END = 4
MOST_LAYERS = 200
WRITTEN = 12  # weights are written out if no layer has more than so many
COLUMN, ROW, DIAMETER = 2.1, 0.56, 0.38  # in inches
NEGATIVE, ZERO, POSITIVE = "#d1602f", "#dfe3e8", "#1d5fa8"


def draw_network(model_or_sizes: Module | Iterable[int], path: Destination = None) -> Digraph:
    """Draw a dense network with a circle for each neuron, and write it to `path` if one is given.

    Given a model, lines are as thick as their weights are large, blue if positive and orange if
    negative. The model is run once on zeros, in evaluation mode, to find its activations.

    Args:
        model_or_sizes: a chain of `Linear` layers and activations, or sizes as in `[784, 100, 10]`.
        path: a name that ends in .svg, .png, .pdf or .dot.
    """
    check_suffix("draw_network", path)
    if isinstance(model_or_sizes, Module):
        layers = read_layers(model_or_sizes)
    else:
        layers = _of_sizes(model_or_sizes)
    if len(layers) > MOST_LAYERS:
        raise ValueError(f"draw_network: got {len(layers)} layers, can draw {MOST_LAYERS}")
    diagram = _picture(layers)
    write(diagram, path)
    return diagram


def _of_sizes(given: Any) -> list[Layer]:
    sizes: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        raise TypeError(
            f"draw_network: got {given!r:.80}, needs an nn.Module or sizes as in [784, 100, 10]"
        )
    if len(sizes) < 2 or min(sizes) < 1:
        raise ValueError(f"draw_network: got sizes {sizes}, needs two or more, all positive")
    return [Layer(int(size)) for size in sizes]


def _shown(layer: Layer) -> list[int]:
    """The neurons that get a circle."""
    if layer.size <= TALLEST:
        return list(range(layer.size))
    return [*range(END), *range(layer.size - END, layer.size)]


def _picture(layers: list[Layer]) -> Digraph:
    diagram = new_diagram(layout="neato", splines="line", outputorder="edgesfirst")
    written = all(each.weight is not None and each.weight.size <= WRITTEN for each in layers[1:])
    row = ROW * (1.8 if written else 1)
    bottom = max(len(_shown(each)) + (each.size > TALLEST) for each in layers) * row / 2
    for column, layer in enumerate(layers):
        role = {0: Role.INPUT, len(layers) - 1: Role.RESULT}.get(column, Role.MODULE)
        _add_neurons(diagram, layer, column, role, row, written)
        caption = stack(_caption(layer, role))
        diagram.node(f"layer{column}", caption, shape="plain", pos=_at(column, -bottom - 0.3))
    for column, (before, layer) in enumerate(itertools.pairwise(layers), 1):
        _add_lines(diagram, before, layer, column, written)
    if layers[1].weight is not None:
        diagram.attr(label=stack([_legend(layers, written)], padding=6))
    return diagram


def _at(column: int, height: float) -> str:
    return f"{column * COLUMN:.3f},{height:.3f}!"


def _add_neurons(
    diagram: Digraph, layer: Layer, column: int, role: Role, row: float, written: bool
) -> None:
    places: list[int | None] = [*_shown(layer)]
    if layer.size > TALLEST:
        places.insert(END, None)
    circle = {"shape": "circle", "style": "filled", "fixedsize": "true"}
    circle |= {"color": LOOKS[role].line, "fillcolor": LOOKS[role].fill}
    circle["width"] = f"{DIAMETER * (1.3 if written else 1):.2f}"
    for place, neuron in enumerate(places):
        at = _at(column, ((len(places) - 1) / 2 - place) * row)
        if neuron is None:
            diagram.node(f"more{column}", stack([text("⋮", size=20)]), shape="plain", pos=at)
            continue
        bias = "" if layer.bias is None else number(float(layer.bias[neuron]), 2)
        tip = f"neuron {neuron}" + f", bias {bias}" * bool(bias)
        diagram.node(
            f"n{column}_{neuron}", bias * written, tooltip=tip, pos=at, fontsize="10", **circle
        )


def _caption(layer: Layer, role: Role) -> list[str]:
    title = {Role.INPUT: "input", Role.RESULT: "output"}.get(role, "hidden")
    activations = ", ".join(dict.fromkeys(layer.activations))
    return [text(title, bold=True), text(counted(layer.size, "neuron")), text(activations)]


def _add_lines(diagram: Digraph, before: Layer, layer: Layer, column: int, written: bool) -> None:
    pairs = list(itertools.product(_shown(before), _shown(layer)))
    looks = [{"color": LINE, "penwidth": "0.7"}] * len(pairs)
    if layer.weight is not None:
        weights = [float(layer.weight[head, tail]) for tail, head in pairs]
        largest = max((abs(weight) for weight in weights if math.isfinite(weight)), default=0)
        looks = [_line(weight, largest or 1, written) for weight in weights]
    for (tail, head), look in zip(pairs, looks, strict=True):
        diagram.edge(f"n{column - 1}_{tail}", f"n{column}_{head}", dir="none", **look)


def _line(weight: float, largest: float, written: bool) -> dict[str, str]:
    look = {"tooltip": number(weight), "color": ALARM, "style": "dashed"}
    if math.isfinite(weight):
        share = weight / largest
        color = blend(share, (-1, 0, 1), (NEGATIVE, ZERO, POSITIVE))
        look |= {"color": color, "style": "solid", "penwidth": f"{0.4 + 2.2 * abs(share):.2f}"}
    if written:
        words = table([[cell(minor(number(weight, 2)), bgcolor="white")]], padding=1)
        look |= {"headlabel": f"<{words}>", "labelangle": "0", "labeldistance": "2.2"}
    return look


def _legend(layers: list[Layer], written: bool) -> str:
    weights = [
        layer.weight[np.ix_(_shown(layer), _shown(before))]
        for before, layer in itertools.pairwise(layers)
        if layer.weight is not None
    ]
    shown = np.concatenate([each.ravel() for each in weights])
    keys = [
        text("— ", color=color, bold=True) + minor(f"{words}   ")
        for color, words, applies in (
            (POSITIVE, "positive weight", shown > 0),
            (NEGATIVE, "negative weight", shown < 0),
            (ALARM, "NaN or infinite", ~np.isfinite(shown)),
        )
        if applies.any()
    ]
    if written and any(layer.bias is not None for layer in layers):
        keys.append(minor("biases are in the circles"))
    return "".join(keys) or text(" ")
