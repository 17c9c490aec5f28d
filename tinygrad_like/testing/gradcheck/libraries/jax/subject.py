"""A function of JAX's arrays and pytrees."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .....core.dtypes import Array
from ... import report, work
from ...naming import Input, named_inputs
from ...recording import Recording
from ...report import GradcheckError
from ...subject import Pull, Subject
from .recording import JaxRecording, is_float

Named = dict[str, Any]
# Public from JAX 0.8, which Python 3.10 cannot install.
_X64 = jax.enable_x64 if jax.__version_info__ >= (0, 8) else jax._src.config.enable_x64
_COMPILING = 100  # counts as so many calls


class JaxSubject(Subject):
    """`call(arrays)` gives the outputs by name. Calls with the same `key` compute the same."""

    needs = "is a floating-point array"
    slow_to_record = True  # as that runs without `jit`

    def __init__(
        self, call: Callable[[list[Any]], Named], inputs: Sequence[Input], key: Hashable
    ) -> None:
        self.call, self.key = call, key
        self.direct: Any = None  # the function, if that is all there is to the call
        super().__init__(inputs, zeros_for_unused=True)

    @classmethod
    def of(
        cls, func: Callable[..., Any], args: Sequence[Any], zeros_for_unused: bool = True
    ) -> JaxSubject:
        """Python's floats are inputs too, unless the function needs them as constants."""
        if any(type(x) is float for x in jax.tree.leaves(args)):
            with suppress(Exception):
                subject = cls.by(func, args, is_float)
                subject.pull_back(subject.any_cotangent(0))
                return subject
        return cls.by(func, args, lambda x: is_float(x) and type(x) is not float)

    @classmethod
    def by(
        cls, func: Callable[..., Any], args: Sequence[Any], checks: Callable[[Any], bool]
    ) -> JaxSubject:
        """As a function of the leaves for which `checks(leaf)`, its own included."""
        values, structure = jax.tree.flatten((tuple(args), func))
        own = [(name.lstrip("."), x) for name, x in _named_leaves(func, "")]
        found = named_inputs(func, args, own, _named_leaves)
        chosen = [i for i, x in enumerate(values) if checks(x) and np.size(x)]
        chosen = [i for i in chosen if found[i].role != "parameter" or type(values[i]) is not float]

        def call(arrays: list[Any]) -> Named:
            changed = dict(enumerate(values)) | dict(zip(chosen, arrays, strict=True))
            arguments, function = jax.tree.unflatten(structure, changed.values())
            return named_outputs(function(*arguments))

        others = [_identity(x) for i, x in enumerate(values) if i not in chosen]
        subject = cls(call, [found[i] for i in chosen], (structure, *chosen, *others))
        subject.direct = func
        return subject

    @staticmethod
    def to_numpy(x: Any) -> Array:
        array = np.asarray(x)
        return array.astype(np.float32) if array.dtype.kind == "V" else array  # such as bfloat16

    @staticmethod
    def from_numpy(array: Array, checked: bool, like: Any = None) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype if like is None else like.dtype)
        return jax.device_put(array.astype(dtype))

    @staticmethod
    def spell(x: Any, literal: Callable[[Array], str]) -> str:
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return f"jax.random.wrap_key_data({JaxSubject.spell(jax.random.key_data(x), literal)})"
        start = f"array({literal(JaxSubject.to_numpy(x))}" if x.size else f"empty({x.shape}"
        return f"jnp.{start}, dtype='{x.dtype}')"

    @staticmethod
    def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
        return jax.tree.map(function, tree)

    @contextmanager
    def precision(self) -> Iterator[None]:
        """The mode of every run. A step out of the function's domain is no anomaly."""
        with (
            jax.debug_nans(False),
            jax.debug_infs(False),
            _in_x64() if self.wide else nullcontext(),
        ):
            yield

    def _first_look(self) -> None:
        """A table that the function makes once and keeps must be no tracer, and not in float64."""
        known, key = work.current().compiled, self._key(self._first_look)
        if key not in known:
            known[key] = self._first_look, None
            with suppress(Exception), self.held(self.point) as arrays:
                jax.eval_shape(jax.ensure_compile_time_eval()(self.outputs_at), arrays)

    def _key(self, function: Callable[..., Any]) -> Hashable:
        return function.__name__, self.key, self.wide, *self.inputs.shapes, *self.dtypes

    def _compiled(self, function: Callable[..., Any], *arrays: list[Array]) -> Any:
        """`function(*arrays)`, under `jit` unless it needs to see values."""
        known, key = work.current().compiled, self._key(function)
        if key not in known:
            work.spend(_COMPILING)
            try:
                known[key] = function, jax.jit(function).lower(*arrays).compile()
            except Exception:  # without `jit` it may run, or it raises what the user would see
                known[key] = function, None
        compiled = known[key][1]
        return compiled(*arrays) if compiled else function(*jax.device_put(arrays))

    def _has_casts(self) -> bool:
        return self._is_in_the_code(r"(f32|f16)\[")

    def rounds_to_half(self) -> bool:
        return self._is_in_the_code(r"f16\[\S* convert\(")

    def _is_in_the_code(self, pattern: str) -> bool:
        compiled = work.current().compiled.get(self._key(self.outputs_at), (None, None))[1]
        return compiled is not None and bool(re.search(pattern, compiled.as_text()))

    def outputs_at(self, arrays: list[Any]) -> list[tuple[Name, Any]]:
        return [(Name(name), y) for name, y in self.call(arrays).items()]

    def _forward(self, arrays: list[Array], *watchers: Any) -> dict[str, Array]:
        with self.precision(), watchers[0] if watchers else nullcontext():
            if watchers:
                outputs = self.outputs_at(jax.device_put(arrays))
            else:
                outputs = self._compiled(self.outputs_at, arrays)
            return {str(name): self.to_numpy(y) for name, y in outputs}

    def vjp(self, arrays: list[Any], parts: list[Any]) -> tuple[list[Any], list[Any]]:
        """The outputs, as they are when it is differentiated, and the gradients."""
        ys, pull = jax.vjp(lambda xs: list(self.call(xs).values()), arrays)
        return ys, pull([u.astype(y.dtype) for u, y in zip(parts, ys, strict=True)])[0]

    @contextmanager
    def _linearised(self, arrays: list[Array]) -> Iterator[Pull]:
        with self.precision():
            yield lambda parts: list(map(self.to_numpy, self._compiled(self.vjp, arrays, parts)[1]))

    def derivative(self, cotangents: list[Input]) -> Subject:
        count = len(self.given)

        def backward(arrays: list[Any]) -> Named:
            gradients = self.vjp(arrays[:count], arrays[count:])[1]
            return {f"{name}.grad": g for name, g in zip(self.tensors, gradients, strict=True)}

        return JaxSubject(backward, [*self.given, *cotangents], (self.key, "derivative"))

    def recording(self, cotangent: Array) -> Recording:
        return JaxRecording(self, cotangent)

    def require_backward(self) -> None:
        """A custom rule computes the value too, and only that one is seen in training."""
        if self.gives_other_values():
            recording = self.recording(self.any_cotangent(0)).run()
            for operation in recording.operations:
                alone = operation.runs_alone and operation.subject
                if isinstance(alone, JaxSubject) and alone.gives_other_values():
                    operation.rule = getattr(alone.direct, "fwd", operation.rule)
                    heading = f"the rule of {operation.name} {report.OTHER_VALUE}"
                    raise GradcheckError(report.message(heading, *report.places(operation)))
            raise GradcheckError(f"under differentiation, JAX {report.OTHER_VALUE}")

    def gives_other_values(self) -> bool:
        with self.held(self.point) as arrays, self.precision():
            try:
                ys = self._compiled(self.vjp, arrays, self.outputs.split(self.any_cotangent(0)))[0]
            except Exception:  # which the check itself reports
                return False
        values = np.concatenate([self.to_numpy(y).ravel() for y in ys])
        size = max(1, abs(self.centre[np.isfinite(self.centre)]).max())
        return bool((abs(values - self.centre) > max(1e-6, 1e4 * self.epsilon) * size).any())


@contextmanager
def _in_x64() -> Iterator[None]:
    """The switch is set for the process too, as callbacks may run in other threads."""
    before = _X64.get_global()
    jax.config.update("jax_enable_x64", True)
    try:
        with _X64(True), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        jax.config.update("jax_enable_x64", before)


@jax.tree_util.register_static
class Name(str):
    """Comes out of `jit` as it went in. A dict's keys would be sorted."""


def _named_leaves(tree: Any, name: str) -> list[tuple[str, Any]]:
    pairs = jax.tree_util.tree_leaves_with_path(tree)
    return [(name + jax.tree_util.keystr(path), x) for path, x in pairs]


def named_outputs(result: Any) -> Named:
    """The floating-point values in what a function returned, each as a real array."""
    found: Named = {}
    for name, y in _named_leaves(result, "output"):
        if is_float(y) and jnp.iscomplexobj(y):
            found |= {f"{name}.real": y.real, f"{name}.imag": y.imag}
        elif is_float(y):
            found[name] = jnp.asarray(y)
    return found


def _identity(x: Any) -> Any:
    """Equal for constants that are alike. What is compiled keeps each alive, and so its id."""
    if isinstance(x, jax.Array | np.ndarray) and not jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return type(x), x.shape, str(x.dtype), np.asarray(x).tobytes()
    return (type(x), x) if isinstance(x, int | float | str) else id(x)
