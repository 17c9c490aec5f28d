"""A NumPy function with a hand-written backward pass, which together are one custom operation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....autograd.trees import leaves, mapped, named_leaves, rebuilt
from ....core.dtypes import Array
from ..naming import Input, function_name, named_inputs, positional_parameters
from ..operations import Operation
from ..recording import Recording
from ..report import GradcheckError
from ..subject import Pull, Subject
from ..trial import Mismatch


class NumpySubject(Subject):
    """`vjp(g, *args)` or `grad(*args)` gives a gradient for each argument, or None to skip it.

    With `grad=True` the function returns its value and its gradient, as for SciPy's `jac=True`.
    """

    needs = "is a floating-point array that the backward pass gives a gradient for"
    may_misread = True

    def __init__(
        self,
        func: Callable[..., Any],
        args: Sequence[Any],
        vjp: Callable[..., Any] | None,
        grad: Callable[..., Any] | bool | None,
    ) -> None:
        self.func, self.vjp, self.grad = func, vjp, grad
        required = [each for each in positional_parameters(func) if each.default is each.empty]
        if len(required) == 1 < len(args) and all(isinstance(x, int | float) for x in args):
            args = [np.array(args, float)]  # a point that is given as a list, as SciPy takes it
        self.args, self.found = args, named_inputs(func, args)
        self.places = [i for i, each in enumerate(self.found) if _is_float(each.value)]
        self._leave_out_the_skipped()
        super().__init__([self.found[i] for i in self.places], zeros_for_unused=True)

    @staticmethod
    def require_one_rule(vjp: Any, grad: Any, order: int) -> None:
        if vjp is not None and grad is not None:
            raise TypeError("gradcheck: got both vjp and grad, needs one of them")
        if not (callable(vjp or grad) or grad is True):
            raise TypeError("gradcheck: vjp and grad need a function, which computes the gradient")
        if order == 2:
            raise TypeError(
                "NumPy cannot differentiate a backward pass: for the second order, check the "
                "gradient as the function, with its own vjp"
            )

    @classmethod
    def of(cls, func: Callable[..., Any], args: Sequence[Any], zeros_for_unused: bool) -> Subject:
        raise TypeError("a NumPy function needs its backward pass, as vjp= or grad=")

    @staticmethod
    def to_numpy(x: Any) -> Array:
        return np.asarray(x)

    @staticmethod
    def from_numpy(array: Array, checked: bool, like: Any = None) -> Array:
        return array if like is None else array.astype(like.dtype)

    @staticmethod
    def spell(x: Any, literal: Callable[[Array], str]) -> str:
        start = f"array({literal(x)}" if x.size else f"empty({x.shape}"
        return f"np.{start}, dtype='{x.dtype}')"

    def _arguments(self, arrays: Sequence[Array]) -> Any:
        """Copies, as the function may write to them. Each has the kind and layout that it had."""
        values = [_copy(each.value) for each in self.found]
        for place, array in zip(self.places, arrays, strict=True):
            old = values[place]
            if isinstance(old, np.ndarray):
                values[place] = np.empty_like(old, array.dtype)
                values[place][...] = array
            else:
                values[place] = array[()] if isinstance(old, np.generic) else float(array)
        return rebuilt(tuple(self.args), values)

    def _forward(self, arrays: list[Array], *watchers: Any) -> dict[str, Array]:
        result = self.func(*self._arguments(arrays))
        named = named_leaves(result[0] if self.grad is True else result, "output")
        outputs = {name: np.array(x) for name, x in named if _is_float(x)}
        if any(x.dtype.kind == "c" for x in outputs.values()):
            raise NotImplementedError("gradcheck: with vjp= or grad=, outputs cannot be complex")
        if self.grad and (size := sum(x.size for x in outputs.values())) != 1:
            raise ValueError(
                f"gradcheck: grad= is for a function that returns one number, and this one returns "
                f"{size}; pass vjp=lambda g, *inputs: ... instead"
            )
        return outputs

    def _backward(self, arrays: Sequence[Array], parts: Sequence[Array] | None) -> Any:
        """The forward pass runs first, as a layer may keep what its backward pass needs."""
        result = self.func(*self._arguments(arrays))
        if self.vjp is None:
            return self.grad(*self._arguments(arrays)) if callable(self.grad) else result[1]
        remaining = iter(parts or ())

        def cotangent(y: Any) -> Any:
            if not _is_float(y):
                return None
            g = np.array(next(remaining, np.ones_like(y)), np.asarray(y).dtype)
            return g if isinstance(y, np.ndarray) else g[()]

        return self.vjp(mapped(cotangent, result), *self._arguments(arrays))

    def _by_place(self, returned: Any) -> list[Any]:
        """The gradient, or None, for each leaf of the arguments."""
        args, floats = self.args, [any(map(_is_float, leaves(arg))) for arg in self.args]
        arrays = [i for i, arg in enumerate(args) if floats[i] and not isinstance(arg, float)]
        is_several = isinstance(returned, tuple | list) and not (
            len(args) == 1 and isinstance(args[0], tuple | list) and len(returned) == len(args[0])
        )
        if is_several and self.grad and np.ndim(args[0]) == 1 and all(map(np.isscalar, returned)):
            is_several = False  # a vector, written as a list
        given = list(returned) if is_several else [returned]
        choices = [list(range(len(args))), np.flatnonzero(floats).tolist(), arrays]
        choices += [[0]] if self.grad else []  # the others are constants, as SciPy's `args`
        positions = next((each for each in choices if len(each) == len(given)), None)
        if positions is None:
            raise GradcheckError(
                f"gives {len(given)} gradient{'s' * (len(given) != 1)} for {len(args)} arguments: "
                "it needs one for each, or None for one that is not to be checked"
            )
        by_position = dict(zip(positions, given, strict=True))
        return [g for i, arg in enumerate(args) for g in _matched(arg, by_position.get(i))]

    def _leave_out_the_skipped(self) -> None:
        arrays = [np.asarray(self.found[place].value) for place in self.places]
        for dtype in (None, np.float32):
            try:
                given = self._by_place(self._backward([np.array(x, dtype) for x in arrays], None))
            except Exception:  # the check itself meets this again, and reports it
                continue
            self.places = [place for place in self.places if given[place] is not None]
            return

    @contextmanager
    def _linearised(self, arrays: list[Array]) -> Iterator[Pull]:
        def pull(parts: list[Array]) -> list[Array]:
            with self.held(self.point):  # so that each forward pass has the same draws
                given = self._by_place(self._backward(arrays, parts))
            gradients = [_shaped(self.found[place], given[place]) for place in self.places]
            return [each * parts[0].item() for each in gradients] if self.grad else gradients

        yield pull

    def derivative(self, cotangents: list[Input]) -> Subject:
        raise NotImplementedError("NumPy cannot differentiate a backward pass")

    def recording(self, cotangent: Array) -> Recording:
        return _Recording(self, cotangent)


def _is_float(x: Any) -> bool:
    return isinstance(x, float | np.inexact) or (isinstance(x, np.ndarray) and x.dtype.kind in "fc")


def _copy(x: Any) -> Any:
    return x.copy("K") if isinstance(x, np.ndarray) else x


def _matched(arg: Any, gradient: Any) -> list[Any]:
    """The gradient of each leaf of an argument, which may be a dict or a list of arrays."""
    if gradient is None:
        return [None] * len(leaves(arg))
    if isinstance(arg, dict):
        return [g for key, each in arg.items() for g in _matched(each, gradient[key])]
    if isinstance(arg, tuple | list):
        return [g for pair in zip(arg, gradient, strict=True) for g in _matched(*pair)]
    return [gradient]


def _shaped(of: Input, gradient: Any) -> Array:
    """Axes of length 1 may come and go."""
    shape = np.shape(of.value)
    array = np.zeros(shape) if gradient is None else np.real_if_close(gradient, 1e6)
    if np.iscomplexobj(array):
        raise GradcheckError(f"gives a complex gradient for {of.name}, which is real")
    array = array.astype(float)
    if array.squeeze().shape == tuple(side for side in shape if side != 1):
        return array
    fault = f"returns for {of.name} the shape {array.shape}, and needs {shape}"
    pairs = zip(shape[::-1], array.shape[::-1], strict=False)
    if array.ndim >= len(shape) and all(side in (1, got) for side, got in pairs):
        fault += ": a sum over the broadcast is missing"
    elif array.ndim > 1 and array.mT.shape == shape:
        fault += ": it is transposed"
    raise GradcheckError(fault)


class _Recording(Recording):
    """The function is its only operation."""

    subject: NumpySubject

    def run(self) -> Recording:
        subject = self.subject
        rule = subject.vjp or (subject.grad if callable(subject.grad) else subject.func)
        self.running = _Whole(self, function_name(subject.func), None, True, rule)
        self.operations, self.is_one_operation = [self.running], True
        self.gradient = subject.pull_back(self.cotangent)
        return self


class _Whole(Operation):
    def _alone(self) -> Subject:
        return self.recording.subject

    def _received(self) -> list[Array | None]:
        return list(self.subject.outputs.split(self.recording.cotangent))

    def is_made_up_for(self, mismatch: Mismatch) -> bool:
        return False

    def send_back(self, gradients: list[Array]) -> Array:
        return self.subject.pulled(lambda: gradients)
