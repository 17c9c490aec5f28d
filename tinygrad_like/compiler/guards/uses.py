"""Deep checks: of a value that the step does not just step through, and may do anything with.

a container    all its items are used
an array       is compared with a copy
a function     its cells and defaults are read, if it runs
an object      its attributes are read as the step's code names them
anything else  is refused, unless `safe.py` lists it
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from ...nn.parameter import is_lazy
from ...optim.rule import RuleOptimizer
from ..verdict import Verdict
from . import safe
from .attributes import has_attribute, is_opaque, own_attributes
from .kinds import SEQUENCES, WRAPPERS, is_compiled_class, is_ours, is_untraced, package_of
from .reflection import Reflection
from .script import Check
from .slots import Reached, TensorSlot

LARGEST_ARRAY = 1 << 20  # bytes, all of which are compared at every call

# What compiled code reads of an object, other than its items.
_HIDDEN = {
    functools.partial: ("func", "args", "keywords"),
    defaultdict: ("default_factory",),
    deque: ("maxlen",),
}


class Guards(Reflection):
    """`adopt` is told of each tensor, with the name of its variable."""

    def __init__(self, verdict: Verdict, adopt: Callable[[Tensor, str], None]) -> None:
        super().__init__(verdict)
        self.adopt = adopt
        self.arrays: list[Reached] = []  # NumPy's, in use
        self.of_gradients: set[int] = set()  # positions of checks that the step is free to break
        self.given: tuple[Any, Any] = (), {}  # the arguments of the call

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.given = args, kwargs
        names = f"tuple(kwargs) == {tuple(kwargs)!r}" if kwargs else "not kwargs"
        self.add(f"len(args) == {len(args)} and {names}", "the arguments")
        self.use_class(Tensor)
        for position, value in enumerate(args):
            self.use(self.read(f"args[{position}]", value, f"argument {position}"))
        for name, value in kwargs.items():
            self.use(self.read(f"kwargs[{name!r}]", value, f"argument {name}"))

    def change_finder(self, ours_too: bool = True) -> Callable[[], Check | None]:
        """A function that gives the first check of Python state that no longer holds, if any."""
        checks, constant = [], self.names.constant
        for position, check in enumerate(self.checks):
            if isinstance(check, TensorSlot):
                (tensor, name, subject), place, is_ours = check
                check = Check(f"{name} is {constant(tensor)}", True, subject, place, is_ours)
            is_wanted = ours_too or not (check.is_ours and check.is_test)
            if is_wanted and position not in self.of_gradients:
                checks.append(check)
        # An equal container will do for the next call, but to put one there is an effect.
        for (value, name, _), check in self.replaceable:
            if type(value) not in (types.MethodType, tuple):
                checks.append(check._replace(text=f"{name} is {constant(value)}"))
        return functools.partial(self.names.first_failure, checks, *self.given)

    # Tensors

    def found_tensor(self, reached: Reached) -> None:
        tensor, name, subject = reached
        if is_lazy(tensor):  # this call gives it a shape, and the next can be captured
            self.verdict.is_setting_up = True
            return
        self.adopt(tensor, name)
        node = tensor._history()
        if node is not None and node.op is None:
            source = f"{name}._node and {name}._node.hooks"
            self.use(self.read(source, node.hooks, f"the hooks of {subject}"))

    def gradient(self, tensor: Tensor) -> None:
        start, (_, name, subject) = len(self.checks), self.reached[id(tensor)]
        self.read(f"{name}.grad", tensor._grad, f"{subject}.grad")
        self.of_gradients.update(range(start, len(self.checks)))

    # Any value

    def use(self, value: Any, as_receiver: bool = False) -> None:
        """`as_receiver` says that the value is only given to a method of the library, as `self`."""
        reached = self.reached.get(id(value))
        if reached is None or not self.verdict.is_open:
            return
        if not as_receiver and id(value) in self.receivers:
            self.receivers.remove(id(value))
            if self.is_reflective:
                self.open(value)
        if not self.first_time("use", id(value)):
            return
        if as_receiver:
            self.receivers.add(id(value))
        if isinstance(value, np.ndarray):
            self._use_array(reached)
        elif isinstance(value, types.ModuleType):
            self.use_object(value)
        elif type(value) in WRAPPERS:
            self.use_fields(value, *WRAPPERS[type(value)])
        elif is_untraced(value):
            self.use_untraced(value)
            if package_of(value) == "numpy":  # `np.sum(x)` calls `x.sum()`, if there is one
                for name in (*safe.ASKED_BY_NUMPY, value.__name__):
                    self.use_loose(name)
        elif isinstance(value, types.FunctionType):
            self.use_function(value)
        elif isinstance(value, type):
            self.use_class(value)
        else:
            self._use_instance(reached)

    def _use_array(self, reached: Reached) -> None:
        array, name, subject = reached
        if array.nbytes > LARGEST_ARRAY or array.dtype.hasobject:
            cause = "is too large to compare at every call; pass a tensor"
            self.verdict.refuse(f"the NumPy array {subject} {cause}")
        elif type(array) is not np.ndarray:
            self.verdict.refuse(f"it uses {subject}, a {type(array).__name__}; pass a tensor")
        else:
            self.add(f"same_array({name}, {self.names.constant(array.copy())})", subject)
            self.add(f"{name}.strides == {array.strides}", subject)
            self.arrays.append(reached)
            self.use_object(array)

    def _use_instance(self, reached: Reached) -> None:
        value, kind = reached.value, type(reached.value)
        has_memory = any(has_attribute(value, name) for name in safe.RAW_MEMORY)
        if is_opaque(kind) or (has_memory and not isinstance(value, Tensor)):
            what = f"{reached.subject}, a {kind.__name__}"
            self.verdict.refuse(f"it uses {what}, whose state cannot be checked")
            return
        if isinstance(value, RuleOptimizer) and is_ours(kind) and _lacks_its_state(value):
            self.verdict.put_off()
        self.use_class(kind)
        for base in kind.__mro__:
            self.use_fields(value, *_HIDDEN.get(base, ()))
        if is_ours(kind) and "__wrapped__" in own_attributes(value):  # a compiled function
            self.use_fields(value, "function")
        if hasattr(kind, "_orig_mod"):  # a compiled module
            self.use_fields(value, "_orig_mod")
        for item in self.items(reached) if isinstance(value, (dict, *SEQUENCES)) else ():
            self.use(item)
        if kind.__dictoffset__ or not is_compiled_class(kind):
            self.use_object(value)
        if isinstance(value, types.SimpleNamespace):  # `==` and `repr` read all of it
            self.open(value)


def _lacks_its_state(optimizer: RuleOptimizer) -> bool:
    return not optimizer.state and any(map(optimizer._buffers, optimizer.param_groups))
