"""A function of any library's arrays, seen as one from a flat float64 vector to another."""

from __future__ import annotations

import copy
import functools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ...autograd.trees import mapped
from ...core.dtypes import Array, Shape
from . import precision, work
from .differences import EPSILON, SINGLE_EPSILON, Line
from .domains import Domain
from .naming import Input
from .report import GradcheckError, NothingToCompare

if TYPE_CHECKING:
    from .recording import Recording

Pull = Callable[[list[Array]], Sequence[Array]]  # from the outputs' gradients to the inputs'
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_REMEMBERED = 1 << 20  # output elements that a line keeps, to spare evaluating a point twice


class BackwardFailed(Exception):
    """The backward pass raised the exception that this one is chained to."""


class Layout:
    """Where named arrays lie in a flat vector."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.names, self.shapes = list(shapes), list(shapes.values())
        edges = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.parts = list(map(slice, edges, edges[1:]))
        self.size: int = edges[-1]

    def split(self, flat: Array) -> list[Array]:
        return [
            flat[part].reshape(shape) for part, shape in zip(self.parts, self.shapes, strict=True)
        ]

    def owner(self, position: int) -> int:
        """The number of the array that has this element."""
        return next(i for i, part in enumerate(self.parts) if position < part.stop)

    def element(self, position: int) -> str:
        """Such as `x[2, 0]`."""
        owner = self.owner(position)
        index = np.unravel_index(position - self.parts[owner].start, self.shapes[owner])
        return self.names[owner] + (str([int(i) for i in index]) if index else "")


def joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.empty(0), *[array.ravel() for array in arrays]])


def random_signs(rng: np.random.Generator, count: int) -> Array:
    """Random numbers of either sign, from 0.5 to 1 in size."""
    draws = rng.uniform(-0.5, 0.5, count)
    return draws + np.copysign(0.5, draws)


class Generators:
    """The states of `random` and `numpy.random`, which are too slow to set for nothing."""

    def __init__(self) -> None:
        self.python, self.numpy = random.getstate(), np.random.get_state()

    def have_moved(self) -> bool:
        now = Generators()
        return now.python != self.python or not all(map(np.array_equal, now.numpy, self.numpy))

    def rewind(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)


class Subject(ABC):
    """A function at a point. A subclass for each library runs it, and leaves no trace of that.

    With `zeros_for_unused`, an output whose part of a cotangent is zero gets zeros, and not None.
    """

    needs = "requires a gradient (requires_grad=True)"  # what makes an input one to check
    may_misread = False  # whether a kernel may take the bytes of float64 for float32, silently
    slow_to_record = False

    def __init__(self, inputs: Sequence[Input], zeros_for_unused: bool) -> None:
        if not inputs:
            raise NothingToCompare(f"no input with any elements {self.needs}")
        self.given = list(inputs)
        self.tensors = {each.name: each.value for each in inputs}
        self.roles = {each.name: each.role for each in inputs}
        self.zeros_for_unused = zeros_for_unused
        given = [self.to_numpy(each.value) for each in inputs]
        for name, array in zip(self.tensors, given, strict=True):
            if array.dtype.kind == "c":
                raise NotImplementedError(
                    f"gradcheck: {name} is complex; pass its real and imaginary parts as inputs"
                )
        self.inputs = Layout({name: x.shape for name, x in zip(self.tensors, given, strict=True)})
        self.point = joined(given)
        self.scale = self._scales()
        self.domains: dict[int, Domain] = {}  # by the number of the input
        self.outputs = Layout({})
        self.wide, self.dtypes = False, [x.dtype for x in given]
        self.draws, self._generators = False, Generators()
        self._starting = True
        self._choose_dtypes()
        self._starting = False

    # What a library has to provide

    @classmethod
    @abstractmethod
    def of(cls, func: Callable[..., Any], args: Sequence[Any], zeros_for_unused: bool) -> Subject:
        """`func(*args)`."""

    @staticmethod
    @abstractmethod
    def to_numpy(x: Any) -> Array:
        """The values of one of the library's arrays."""

    @staticmethod
    @abstractmethod
    def from_numpy(array: Array, checked: bool, like: Any = None) -> Any:
        """An array of the library, with the dtype of `like` if that is given."""

    @staticmethod
    @abstractmethod
    def spell(x: Any, literal: Callable[[Array], str]) -> str:
        """An expression that makes the array again. `literal` spells its nested lists."""

    @staticmethod
    def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
        """Containers like those of `tree`, with `function(leaf)` in place of each leaf."""
        return mapped(function, tree)

    @abstractmethod
    def _forward(self, arrays: list[Array], *watchers: Any) -> dict[str, Array]:
        """The floating-point outputs by name. If `wide`, all is to be computed in float64."""

    @abstractmethod
    def _linearised(self, arrays: list[Array]) -> AbstractContextManager[Pull]:
        """Runs the forward pass, and gives the backward pass."""

    @abstractmethod
    def derivative(self, cotangents: list[Input]) -> Subject:
        """The backward pass, as a function of the inputs and of these NumPy arrays."""

    @abstractmethod
    def recording(self, cotangent: Array) -> Recording:
        """One that has not run yet."""

    def reached(self) -> set[str]:
        """The inputs in the graph of the outputs. All, if nothing tells which are to be trained."""
        return set(self.tensors)

    def require_backward(self) -> None:  # noqa: B027
        """Raises if a backward pass that the user wrote would not be the one that is checked."""

    def require_histories(self, recording: Recording) -> None:  # noqa: B027
        """Raises if an output has left the graph, which no slope shows where it is flat."""

    # Choosing the precision

    def _scales(self) -> Array:
        """How far it is natural to move each input: by its size, or a 0 by that of its tensor."""
        sizes = abs(self.point)
        for part in self.inputs.parts:
            ordinary = (sizes[part] > 1e-290) & np.isfinite(sizes[part])
            if not ordinary.all():
                sizes[part][~ordinary] = np.median(sizes[part][ordinary]) if ordinary.any() else 1
        return sizes

    def _choose_dtypes(self) -> None:
        """float64 throughout if the function allows it, or else as given, or else float32."""
        given, count = self.dtypes, len(self.dtypes)
        as_given = self._first_look()
        choices = [(True, [DOUBLE] * count), (False, [max(each, SINGLE) for each in given])]
        if DOUBLE in given:
            choices.append((False, [SINGLE] * count))
        errors, forward_only = [], []
        for self.wide, self.dtypes in choices:
            try:
                self._settle()
                if not (self.wide and SINGLE in given and self._is_misread(as_given)):
                    self._gradient = self.pull_back(self.any_cotangent(5))
                    return
            except BackwardFailed:  # which is for the check to report, if no dtype cures it
                forward_only.append((self.wide, self.dtypes))
            except GradcheckError:
                raise
            except Exception as error:
                errors.append(error)
        if not forward_only:
            raise errors[min(1, len(errors) - 1)]
        (self.wide, self.dtypes), self._gradient = forward_only[0], np.empty(0)
        self._settle()

    def _first_look(self) -> Array | None:
        """Run in the dtypes that the function expects, to learn which tensors it reads."""
        for dtypes in (self.dtypes, [SINGLE] * len(self.dtypes)):
            self.dtypes = dtypes
            with suppress(Exception), self.held(self.point) as arrays:
                return joined(list(self._forward(arrays).values()))
        return None

    def _is_misread(self, as_given: Array | None) -> bool:
        """Whether the outputs in float64 have little to do with those in float32."""
        if as_given is None or not self.may_misread or self.draws:
            return False
        if as_given.shape != self.centre.shape or not np.isfinite(as_given).all():
            return False
        limit = 0.05 * abs(as_given).max(initial=0) + 1e-4 * max(1, self.scale.max())
        return not (abs(as_given - self.centre) <= limit).all()

    def _settle(self) -> None:
        """Find the outputs at the point."""
        with self.held(self.point) as arrays:
            outputs = self._forward(arrays)
        self.outputs = Layout({name: x.shape for name, x in outputs.items()})
        self.centre = joined(list(outputs.values()))
        self._narrowest = min([*self.dtypes, *(x.dtype for x in outputs.values())])

    @functools.cached_property
    def epsilon(self) -> float:
        """The relative rounding error of the function's arithmetic."""
        single = (
            self._narrowest != DOUBLE
            or precision.is_rounded(self._gradient, 16)
            or precision.rounds_at_its_ends(self.evaluate, self.point, self._anywhere)
            or (self._has_casts() and self.is_noisy())
        )
        return SINGLE_EPSILON if single else EPSILON

    def _has_casts(self) -> bool:
        """Whether the library tells that something is rounded to float32 inside."""
        return False

    def rounds_to_half(self) -> bool:
        """Whether the library tells that a result is rounded to 16 bits."""
        return bool(self._narrowest.name in ("float16", "bfloat16"))

    def is_noisy(self) -> bool:
        return precision.is_noisy(self.evaluate, self.point, self._anywhere)

    @property
    def _anywhere(self) -> Array:
        return np.asarray(self.scale * random_signs(np.random.default_rng(6), self.inputs.size))

    # Running it

    @contextmanager
    def held(self, point: Array) -> Iterator[list[Array]]:
        """The inputs for one run, after which the generators of Python and NumPy are put back."""
        work.spend(1 + (self.inputs.size + self.outputs.size) / work.ELEMENTS_PER_CALL)
        parts = zip(self.inputs.split(point), self.dtypes, strict=True)
        try:
            yield [part.astype(dtype) for part, dtype in parts]
        finally:
            self.draws = self.draws or (self._starting and self._generators.have_moved())
            if self.draws:
                self._generators.rewind()

    def evaluate(self, point: Array, *watchers: Any) -> Array:
        """The outputs. They are NaN where the function raises, or gives results of other shapes."""
        # A step may leave the function's domain, which it may refuse in any way.
        with suppress(Exception), self.held(self._placed(point)) as arrays:
            if all(domain.allows(arrays[i]) for i, domain in self.domains.items()):
                outputs = list(self._forward(arrays, *watchers).values())
                if [each.shape for each in outputs] == self.outputs.shapes:
                    return joined(outputs)
        return np.full(self.outputs.size, np.nan)

    @contextmanager
    def linearised(self) -> Iterator[Callable[[Array], Array]]:
        """cotangent -> cotangent·J, by backpropagation from one forward pass."""
        with self.held(self.point) as arrays, self._linearised(arrays) as pull:
            yield lambda cotangent: self.pulled(lambda: pull(self.outputs.split(cotangent)))

    def pulled(self, backward: Callable[[], Sequence[Array]]) -> Array:
        """The gradients that a backward pass gives, as one vector within the domains."""
        work.spend(1 + (self.inputs.size + self.outputs.size) / work.ELEMENTS_PER_CALL)
        try:
            gradient = joined(backward())
        except Exception as error:
            raise BackwardFailed from error
        for i, domain in self.domains.items():
            x, g = self.inputs.split(self.point)[i], self.inputs.split(gradient)[i]
            g[...] = domain.gradient(x, g)
        return gradient

    def pull_back(self, cotangent: Array) -> Array:
        """cotangent·J. The function runs afresh, in case it keeps any state."""
        with self.linearised() as pull:
            return pull(cotangent)

    def jacobian(self, wanted: Array) -> Array:
        """A row for each output, from one forward pass. Rows that are not wanted are zero."""
        rows = np.zeros((self.outputs.size, self.inputs.size))
        with self.linearised() as pull:
            for output in np.flatnonzero(wanted).tolist():
                rows[output] = pull(self.only(output))
        return rows

    def row(self, output: int) -> tuple[Array, float]:
        """The gradient of one output, and how far rounding inside the function may move it."""
        row = self.pull_back(self.only(output))
        effects = row * self.point
        return row, self.epsilon * math.sqrt(np.square(effects[np.isfinite(effects)]).sum())

    def only(self, output: int) -> Array:
        """The cotangent that picks one output."""
        return np.eye(1, self.outputs.size, output).ravel()

    def any_cotangent(self, seed: int) -> Array:
        signs = random_signs(np.random.default_rng(seed), self.outputs.size)
        return np.asarray(signs * np.isfinite(self.centre))

    # Moving its inputs

    def within(self, domains: Mapping[int, Domain]) -> Subject:
        """The same function, with these inputs kept in their domains."""
        kept = copy.copy(self)
        kept.domains = self.domains | dict(domains)
        return kept

    def _placed(self, point: Array) -> Array:
        """Where a free move to `point` ends within the domains."""
        placed = point.copy() if self.domains else point
        for i, domain in self.domains.items():
            x, y = self.inputs.split(self.point)[i], self.inputs.split(placed)[i]
            y[...] = x + domain.change(x, y - x)
        return placed

    def at(self, point: Array) -> Subject:
        """The same function, at a point nearby."""
        moved = copy.copy(self)
        moved.point, moved.centre = self._placed(point), self.evaluate(point)
        return moved

    def moves(self, name: str) -> bool:
        """Whether an output is different at some point far away."""
        part = self.outputs.parts[self.outputs.names.index(name)]
        step = random_signs(np.random.default_rng(3), self.inputs.size) * (1 + self.scale)
        others = (self.evaluate(self.point + size * step)[part] for size in (-10, -1, 1, 10))
        return any((abs(other - self.centre[part]) > 0).any() for other in others)

    def moving(self, inputs: Array | list[int]) -> Array:
        """The direction in which these inputs grow together: a power of two, for exact steps."""
        direction = np.zeros(self.inputs.size)
        direction[inputs] = 2 ** np.floor(np.log2(self.scale[inputs].max()))
        return direction

    def line(self, direction: Array) -> Line:
        """The outputs along `point + t·direction`."""
        moved = direction != 0
        sizes = abs(direction[moved])

        @functools.lru_cache(maxsize=_REMEMBERED // max(1, self.outputs.size))
        def at(t: float) -> Array:
            return self.evaluate(self.point + t * direction)

        return Line(
            at,
            self.centre,
            np.zeros(self.outputs.size),
            float(np.sort(sizes)[len(sizes) // 2]),
            float((abs(self.point[moved]) / sizes).max()),
            self.epsilon,
        )
