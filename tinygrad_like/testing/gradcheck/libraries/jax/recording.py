"""Notes one run of a JAX function: its custom rules, and where it stops the gradient.

The run is made without `jit`, so that Python sees each call. The result of a custom rule goes
through a *tap*, whose backward pass tells the arguments and the gradient, also under `vmap`.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from .....core.dtypes import Array
from .....core.source import Line, user_line
from ... import work
from ...naming import function_name
from ...operations import Operation
from ...recording import Cut, Recording
from ...subject import BackwardFailed, Subject

if TYPE_CHECKING:
    from .subject import JaxSubject

_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_RECORDING = 1000  # counts as so many calls, as each operation is compiled and run by itself
_PATCHING = threading.RLock()
_RUNS = itertools.count()  # new metadata keeps JAX from reusing the traces of another run
_stop_gradient, _call_vjp = jax.lax.stop_gradient, jax.custom_vjp.__call__


def is_float(x: Any) -> bool:
    is_array = isinstance(x, jax.Array | np.ndarray | np.generic)
    return isinstance(x, float) or (is_array and jnp.issubdtype(x.dtype, jnp.inexact))


def _is_jaxs(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("jax.")


def _places_of_stop_gradient() -> list[tuple[Any, str]]:
    """`jax.lax`, and each module that has imported it from there, under any name."""
    outside = [x for name, x in list(sys.modules.items()) if not name.startswith("jax._src")]
    modules = [x for x in outside if type(x) is ModuleType]
    return [
        (x, name)
        for x in modules
        for name, y in list(vars(x).items())
        if y is _stop_gradient and x.__name__ != __name__
    ]


@contextmanager
def _intercepting(*wrappers: tuple[Any, str, Callable[..., Any]]) -> Iterator[None]:
    """In this thread each `owner.name(*args)` becomes `wrapper(original, *args)`."""
    thread = threading.get_ident()

    def replacement(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        return call

    with _PATCHING, ExitStack() as stack, jax.disable_jit(), set_xla_metadata(run=next(_RUNS)):
        for owner, name, wrapper in wrappers:
            new = replacement(getattr(owner, name), wrapper)
            stack.enter_context(mock.patch.object(owner, name, new))
        yield


class JaxRecording(Recording):
    subject: JaxSubject

    def __init__(self, subject: JaxSubject, cotangent: Array) -> None:
        super().__init__(subject, cotangent)
        self.sites: list[_Site] = []
        self.depth = 0  # of custom rules inside each other; the backward pass counts as one
        self.heard: list[_Call] = []
        self.injected: tuple[_Call, list[Array]] | None = None

    def run(self) -> Recording:
        try:
            self.gradient = self._tapped(self.cotangent)
        except BackwardFailed:
            # Forward mode cannot go through a tap. But the fault may be the function's own.
            custom = [site for site in self.sites if not site.is_nested]
            self.running = _Call(self, custom[0], [], []) if len(custom) == 1 else None
            self.running = next((x for x in self.heard[-1:] if not x.site.is_nested), self.running)
            self.unseen, self.heard = [site.name for site in self.sites], []
            self.gradient = self.subject.pull_back(self.cotangent)
        calls = self.heard[::-1]
        self.operations = [call for call in calls if not call.site.is_nested]
        self.nested = [call for call in calls if call.site.is_nested]
        self.is_one_operation = [x.site.function for x in calls] == [self.subject.direct]
        return self

    def _tapped(self, cotangent: Array) -> Array:
        subject = self.subject
        work.spend(_RECORDING)

        def forward(arrays: list[Any]) -> list[Any]:
            self.depth = 0
            outputs = list(subject.call(arrays).values())
            self.depth = 1
            return outputs

        def backward() -> list[Array]:
            ys, pull = jax.vjp(forward, jax.device_put(arrays))
            parts = zip(subject.outputs.split(cotangent), ys, strict=True)
            return list(map(subject.to_numpy, pull([u.astype(y.dtype) for u, y in parts])[0]))

        wrappers: list[tuple[Any, str, Any]] = [
            *[(kind, "__call__", self._on_rule) for kind in (jax.custom_vjp, jax.custom_jvp)],
            *[(jax.core.Tracer, name, self._on_comparison) for name in ("__eq__", "__ne__")],
            *[(*place, self._on_stop) for place in _places_of_stop_gradient()],
        ]
        with subject.held(subject.point) as arrays, subject.precision(), _intercepting(*wrappers):
            return subject.pulled(backward)

    def _on_rule(self, call: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
        site = _Site(function, args, kwargs, self.depth > 0)
        self.depth += 1
        try:
            result = call(function, *args, **kwargs)
        finally:
            self.depth -= 1
        if _is_jaxs(site.fun) or not site.traced:
            return result
        self.sites.append(site)
        site.number = len(self.sites)
        outputs, structure = jax.tree.flatten(result)
        floats = [i for i, y in enumerate(outputs) if is_float(y)]
        arrays = [site.leaves[i] for i in site.traced]
        tapped = _tap(functools.partial(self._hear, site), [outputs[i] for i in floats], arrays)
        changed = dict(enumerate(outputs)) | dict(zip(floats, tapped, strict=True))
        return jax.tree.unflatten(structure, changed.values())

    def _hear(self, site: _Site, live: list[int], arrays: Any, gradients: Any) -> list[Array]:
        """Returns what is to be added to the gradients of the `live` arrays."""
        call = _Call(self, site, list(map(np.array, arrays)), list(map(np.array, gradients)), live)
        self.heard.append(call)
        if self.injected and self.injected[0].is_same(call):
            return [g.astype(arrays[i].dtype) for g, i in zip(self.injected[1], live, strict=True)]
        return [np.zeros(arrays[i].shape, arrays[i].dtype) for i in live]

    def _on_stop(self, stop: Callable[..., Any], x: Any) -> Any:
        if not self.depth and any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(x)):
            self.cuts[Cut("stop_gradient", user_line())] = {True}
        return stop(x)

    def _on_comparison(self, compare: Callable[..., Any], x: Any, other: Any) -> Any:
        result, caller = compare(x, other), sys._getframe(2)
        if (
            not self.depth
            and is_float(x)
            and (caller.f_code.co_filename, caller.f_lineno) == user_line()
        ):
            with suppress(jax.errors.JAXTypeError):  # under `vmap` the values are not known
                if np.any(np.asarray(_stop_gradient(x)) == np.asarray(_stop_gradient(other))):
                    self.equalities.append(user_line())
        return result

    def nudge(self, cut: Cut, share: float) -> Any:
        def nudged(x: Any) -> Any:
            shares = share * np.random.default_rng(0).uniform(0.5, 1, np.shape(x))
            return (x + shares * jnp.where(x == 0, 1, abs(x))).astype(jnp.result_type(x))

        def stop(original: Callable[..., Any], tree: Any) -> Any:
            is_here = user_line() == cut.line
            return original(
                jax.tree.map(lambda x: nudged(x) if is_here and is_float(x) else x, tree)
            )

        return _intercepting(*[(*place, stop) for place in _places_of_stop_gradient()])

    def line_of_nan(self) -> Line | None:
        """Each step of the backward pass knows the line that it comes from."""
        subject = self.subject
        with subject.held(subject.point) as arrays, subject.precision(), _intercepting():
            ys, pull = jax.vjp(lambda xs: list(subject.call(xs).values()), jax.device_put(arrays))
            parts = zip(subject.outputs.split(self.cotangent), ys, strict=True)
            given = [u.astype(y.dtype) for u, y in parts]
            graph = jax.make_jaxpr(pull)(given)
            steps = graph.jaxpr.eqns
            every = graph.jaxpr.replace(outvars=[x for step in steps for x in step.outvars])
            values = iter(jax.core.eval_jaxpr(every, graph.consts, *given))
        for step in steps:
            if not all([np.isfinite(next(values)).all() for _ in step.outvars]):  # noqa: C419
                frames = step.source_info.traceback.frames
                outside = (x for x in frames if not x.file_name.startswith(_JAX_FOLDER))
                return next(((x.file_name, x.line_num) for x in outside), None)
        return None


def _tap(hear: Callable[..., list[Array]], outputs: list[Any], arrays: list[Any]) -> Any:
    """The outputs. Their backward pass calls `hear(live, arrays, gradients)` with plain values."""
    live: list[int] = []  # the arrays that depend on the inputs

    def forward(outputs: list[Any], arrays: list[Any]) -> Any:
        live[:] = [i for i, x in enumerate(arrays) if x.perturbed and is_float(x.value)]
        return [y.value for y in outputs], [x.value for x in arrays]

    def backward(arrays: list[Any], gradients: list[Any]) -> Any:
        zero = jax.custom_derivatives.SymbolicZero
        dense = [jnp.zeros(g.shape, g.dtype) if isinstance(g, zero) else g for g in gradients]
        told, tell = _stop_gradient((arrays, dense)), functools.partial(hear, list(live))
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(told)):
            shapes = [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in live]
            with jax.disable_jit(False):
                added = jax.pure_callback(tell, shapes, *told, vmap_method="sequential")
        else:
            added = tell(*told)
        by_place = dict(zip(live, added, strict=True))
        return dense, [by_place.get(i) for i in range(len(arrays))]

    tap = jax.custom_vjp(lambda outputs, _: outputs)
    tap.defvjp(forward, backward, symbolic_zeros=True)
    return _call_vjp(tap, outputs, arrays)


class _Site:
    """A call of a custom rule as Python saw it. Under `vmap` it stands for several."""

    def __init__(self, function: Any, args: Any, kwargs: Any, is_nested: bool) -> None:
        self.function, self.is_nested, self.line, self.number = function, is_nested, user_line(), 0
        self.fun = function.fun
        if "custom_gradient" in getattr(self.fun, "__qualname__", ""):
            self.fun = inspect.getclosurevars(self.fun).nonlocals.get("fun", self.fun)
        self.name = function_name(self.fun)
        self.leaves, self.structure = jax.tree.flatten((args, kwargs))
        self.traced = [i for i, x in enumerate(self.leaves) if isinstance(x, jax.core.Tracer)]


class _Call(Operation):
    recording: JaxRecording

    def __init__(
        self,
        recording: JaxRecording,
        site: _Site,
        arrays: list[Array],
        gradients: list[Array],
        live: list[int] | None = None,
    ) -> None:
        is_vjp = isinstance(site.function, jax.custom_vjp)
        rule = site.function.bwd if is_vjp else site.function.jvp
        if _is_jaxs(rule):  # as with `defjvps` and `custom_gradient`
            rule = site.fun
        super().__init__(recording, site.name, site.line, True, rule)
        self.site, self.arrays, self.gradients, self.live = site, arrays, gradients, live or []

    def is_same(self, other: _Call) -> bool:
        pairs = zip(self.arrays, other.arrays, strict=False)
        return self.site.number == other.site.number and all(np.array_equal(*x) for x in pairs)

    def _alone(self) -> Subject:
        site, whole = self.site, self.recording.subject
        with whole.precision():
            known = dict(zip(site.traced, jax.device_put(self.arrays), strict=True))
        args, kwargs = jax.tree.unflatten(
            site.structure, (dict(enumerate(site.leaves)) | known).values()
        )
        bound = inspect.signature(site.function.fun).bind(*args, **kwargs).args if kwargs else args
        checked = {id(known[site.traced[i]]) for i in self.live}
        return whole.by(site.function, bound, lambda x: id(x) in checked)

    def _received(self) -> list[Array | None]:
        return list(self.gradients)

    def send_back(self, gradients: list[Array]) -> Array:
        again = JaxRecording(self.recording.subject, self.recording.cotangent)
        again.injected = self, gradients
        return again._tapped(np.zeros_like(again.cotangent))
