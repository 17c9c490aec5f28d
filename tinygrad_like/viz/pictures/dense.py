"""Reads the layers of a dense network, by watching it run once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...core.dtypes import Array
from ...core.grad_mode import GradMode
from ...core.modes import watched_by
from ...nn import Module, Parameter
from ...ops.creation import zeros
from ...ops.random import get_rng_state, set_rng_state
from ..reading.graph import Graph, Step
from ..reading.naming import label
from ..reading.nodes import read_graph
from ..reading.recording import recording

_RESHAPING = {"flatten", "unflatten", "reshape", "view", "squeeze", "unsqueeze", "contiguous"}
_ADVICE = "needs a chain of Linear layers and activations; tl.draw shows any other model"


@dataclass
class Layer:
    """A column of neurons. `weight` is (size, size of the layer before)."""

    size: int
    weight: Array | None = None
    bias: Array | None = None
    activations: list[str] = field(default_factory=list)


def read_layers(model: Module) -> list[Layer]:
    """The input layer and all the others. Running the model finds activations such as `F.relu`."""
    kind = type(model).__name__
    graph = _trace(model)
    layers: list[Layer] = []
    latest = 0  # the position of the last product
    for position, step in enumerate(graph.steps):
        if any(datum.step is not None and datum.step < latest for datum in step.inputs.values()):
            raise ValueError(f"draw_network: {kind} branches at {step.name}, and {_ADVICE}")
        held = [d.tensor._read() for d in step.inputs.values() if isinstance(d.tensor, Parameter)]
        weight = next((each for each in held if each.ndim > 1), None)
        bias = next((each for each in held if each.ndim == 1), None)
        if weight is not None:
            if step.name not in ("linear", "matmul"):
                raise ValueError(f"draw_network: {kind} uses {step.name}, and {_ADVICE}")
            weight = weight if step.name == "linear" else weight.T
            layers = layers or [Layer(weight.shape[1])]
            layers.append(Layer(weight.shape[0], weight, bias))
            latest = position
        elif layers and bias is not None and step.name == "add" and position == latest + 1:
            layers[-1].bias = bias
        elif layers and step.name not in _RESHAPING:
            layers[-1].activations.append(_activation(step))
    if not layers:
        raise ValueError(f"draw_network: {kind} runs no dense layer, and {_ADVICE}")
    return layers


def _activation(step: Step) -> str:
    """The class, as in ReLU, of a module that holds no other; or the name of a function."""
    module = step.frames[-1].module() if len(step.frames) > 1 else None
    is_layer = module is not None and not any(True for _ in module.children())
    return step.frames[-1].kind if is_layer else step.name


def _trace(model: Module) -> Graph:
    """The input is as wide as one side of some weight, most likely the first."""
    kind, weights = type(model).__name__, [p for p in model.parameters() if p.ndim > 1]
    if not weights or any(weight.ndim > 2 for weight in weights):
        what = "a weight that is no matrix" if weights else "no weights"
        raise ValueError(f"draw_network: {kind} has {what}, and {_ADVICE}")
    failures = []
    for width in dict.fromkeys(size for weight in weights for size in reversed(weight.shape)):
        try:
            with _leaving_no_trace(model), recording():
                x = zeros(2, width, dtype=weights[0].dtype, requires_grad=True)
                graph = read_graph([model(x.clone())], ())  # so that the input is a step's result
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
            failures.append(error)
        else:
            label(graph, model, {})
            return graph
    raise ValueError(
        f"draw_network: {kind} does not turn a batch of vectors into one tensor, and {_ADVICE}"
    ) from failures[0]


@contextmanager
def _leaving_no_trace(model: Module) -> Iterator[None]:
    """Running statistics, training modes and the random state stay as they are."""
    modes = [(module, module.training) for module in model.modules()]
    with watched_by(()), GradMode(True):
        random_state = get_rng_state()
        model.eval()
        try:
            yield
        finally:
            set_rng_state(random_state)
            for module, training in modes:
                module.training = training
