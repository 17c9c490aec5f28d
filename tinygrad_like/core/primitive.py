"""How an operation and its derivative are declared.

    mul = elementwise("mul", np.multiply, lambda g, _, _a, b: g * b, lambda g, _, a, _b: g * a)

After the NumPy function comes one rule for each argument. `rule(g, out, *args, **params)` turns
g, the gradient of the output, into the gradient of that argument. A rule names with an
underscore whatever it needs at most the shape of, and the graph then does not keep that array.

Rules are written in primitives and operators. So the same rule runs on plain arrays, which is
fast, and on `Value`s, which records it: that is all there is to higher derivatives.

A declaration holds all that `vmap`, the compiler and the other readers know of a primitive.
`elementwise` and its kin, in `primitives/kinds.py`, fill in what is usual for a kind.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .dtypes import FLOATS, Array, Shape
from .modes import HEAVY, graph_is_kept, quiet, state
from .node import Node

Rule = Callable[..., Any]
Outcome = tuple[Array, Node | None]
PRIMITIVES: dict[str, Primitive] = {}
# Each takes the arguments of `run`, and gives its outcome or None. There are none until a program
# uses half precision (`halves.py`) or the meta device (`meta.py`).
DETOURS: list[Callable[..., Outcome | None]] = []
SMALL = 16  # results of up to this many elements stay in the graph, for diagrams to show
C_CALL = 60  # the cost of calling the C library for each lane of a vector


class Kind(enum.Enum):
    """How the elements of a result come from those of the arguments."""

    ELEMENTWISE = enum.auto()  # each from those at its own position, after broadcasting
    REDUCTION = enum.auto()  # each sums up many
    VIEW = enum.auto()  # they are those of the first argument, where they lie in memory
    MOVE = enum.auto()  # they are copied to other positions, with no arithmetic
    PRODUCT = enum.auto()  # each is a sum of products
    OTHER = enum.auto()


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Any]:
    if reflected:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


class Value:
    """An array with its history, if it has one. Unlike a Tensor, it never changes."""

    __slots__ = ("array", "node")
    __array_ufunc__ = None  # makes `array * value` come to `__rmul__`

    def __init__(self, array: Array, node: Node | None = None) -> None:
        self.array = array
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def __neg__(self) -> Any:
        return PRIMITIVES["neg"](self)

    def __invert__(self) -> Any:
        return PRIMITIVES["invert"](self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)


class Primitive:
    """An operation on arrays and Python numbers, with a rule (or None) for each argument.

    Arguments already have the dtype to compute in. `forward` must not write to them. A rule may
    return a gradient of the broadcast shape: `backward` sums it down.

    twin        computes the same from other primitives, and is what a tape records. `forward` is
                then a shortcut, or, if it is written in primitives, its own twin.
    batching    its rule for `vmap`: see `batching.py`. Without one, the twin runs, or a loop.
    cost        roughly the vector instructions for an element, or for a term of a sum
    c_function  its name in the C library, which machine code calls if it has no vector code
    may_raise   whether `forward` raises for some of the values that its arrays can hold
    jumps       whether it gives floats that a rounding error in an argument can change by a step
    terms       of a product, its multiply-adds: a function of its output and its two factors
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Rule | None,
        kind: Kind = Kind.OTHER,
        twin: Callable[..., Any] | None = None,
        batching: Rule | None = None,
        cost: int | None = None,
        c_function: str | None = None,
        may_raise: bool = False,
        jumps: bool = False,
        terms: Callable[[Any, Any, Any], int] | None = None,
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = list(rules)
        self.kind = kind
        self.twin = twin
        self.batching = batching
        self.cost = cost if cost is not None else C_CALL if c_function else 1
        self.c_function = c_function
        self.may_raise = may_raise
        self.jumps = jumps
        self.terms = terms
        self._reads = [_values_read(rule) for rule in rules]
        self.reads_values = any(self._reads)
        self.reads_output = any(-1 in read for read in self._reads)
        self._plans: dict[tuple[bool, ...], tuple[bool, list[int]] | None] = {}
        PRIMITIVES[name] = self

    def __call__(self, *args: Any, **params: Any) -> Any:
        """Arrays give an array. If any argument is a `Value`, so is the result."""
        for arg in args:
            if type(arg) is Value:
                break
        else:
            return self.forward(*args, **params)
        arrays, parents = [], []
        for arg in args:
            if type(arg) is Value:
                arrays.append(arg.array)
                parents.append(arg.node)
            else:
                arrays.append(arg)
                parents.append(None)
        return Value(*self.run(arrays, parents, params))

    def run(
        self,
        args: list[Any],
        parents: list[Node | None],
        params: dict[str, Any],
        detours: Sequence[Callable[..., Outcome | None]] = DETOURS,
    ) -> Outcome:
        """Compute the result, and its history if it needs one."""
        if detours:
            for detour in detours:
                if outcome := detour(self, args, parents, params):
                    return outcome
        state.ran += 1
        watchers = state.watchers
        if len(watchers) != 1 or (out := watchers[0].foresee(self, args, params)) is None:
            out = quiet().run(self.forward, *args, **params)
        if type(out) is not np.ndarray:  # NumPy turns results without dimensions into scalars
            out = np.asarray(out)
        if out.size > HEAVY and state.engine is None:
            state.alarm -= out.size // HEAVY
        if watchers:
            return out, self._announce(args, parents, params, out)
        if state.grad_enabled and any(parents):
            return out, self.record(args, parents, params, out)
        return out, None

    def record(
        self, args: list[Any], parents: list[Node | None], params: dict[str, Any], out: Array
    ) -> Node | None:
        """The node for a result, holding no more arrays than the rules that will run need."""
        tracked = tuple(map(bool, parents)) if None in parents else (True,) * len(parents)
        try:
            plan = self._plans[tracked]
        except KeyError:
            plan = self._plans[tracked] = self.plan(tracked)
        if plan is None or out.dtype.kind not in FLOATS:
            return None
        node = Node(self, args, parents, params, out)
        reads_out, unread = plan
        for position in unread:
            args[position] = parents[position]
        if not reads_out:
            if out.size > SMALL:
                node.out = None
            elif out.base is not None:  # a small view would hold on to a large array
                node.out = out.copy()
        return node

    def plan(self, tracked: tuple[bool, ...]) -> tuple[bool, list[int]] | None:
        """Whether the output is read, and which arguments are not. None if no rule will run."""
        if not any(rule is not None and tracked[i] for i, rule in enumerate(self.rules)):
            return None
        read = self.read_for(tracked)
        return -1 in read, [i for i, each in enumerate(tracked) if each and i not in read]

    def read_for(self, tracked: Sequence[object]) -> set[int]:
        """The arguments, and -1 for the output, that the gradients of these arguments take."""
        return set().union(
            *(read for read, each in zip(self._reads, tracked, strict=False) if each)
        )

    def _announce(
        self, args: list[Any], parents: list[Node | None], params: dict[str, Any], out: Array
    ) -> Node | None:
        """Record a result while watchers look on."""
        for watcher in state.watchers:
            watcher.on_primitive(self, args, parents, params, out)
        if not (state.grad_enabled and any(parents)):
            return None
        node = self.record(list(args), parents, params, out)
        if node is not None:
            if graph_is_kept():
                node.args, node.out = args, out
            for watcher in state.watchers:
                watcher.on_node(node)
        return node

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        out, args = _lift(node) if lifted else (node.out, node.args)
        args, params, gradients = (gradient, out, *args), node.params, []
        for rule, parent in zip(self.rules, wanted):  # noqa: B905 (trailing rules may be left out)
            gradients.append(None if parent is None or rule is None else rule(*args, **params))
        return gradients

    def release(self, node: Node) -> None:
        """A node whose rules read only shapes stays usable, as in PyTorch.

        So `x.float()` may be made once and serve every step.
        """
        if self.reads_values:
            node.free()
            return
        for arg in node.args:
            if type(arg) is np.ndarray:
                node.args = [outline_of(x) if type(x) is np.ndarray else x for x in node.args]
                break
        if node.out is not None:
            node.out = outline_of(node.out)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


class Variadic(Primitive):
    """A primitive of any number of arguments. Its one rule reads only shapes, and gives a list."""

    def record(
        self, args: list[Any], parents: list[Node | None], params: dict[str, Any], out: Array
    ) -> Node | None:
        outlines = [parent or arg for arg, parent in zip(args, parents, strict=True)]
        node = Node(self, outlines, parents, params, out)
        if out.size > SMALL:
            node.out = None
        return node

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        (rule,) = self.rules
        assert rule is not None
        gradients: Sequence[Any] = rule(gradient, node.out, *node.args, **node.params)
        return gradients


class Joint(Primitive):
    """A primitive whose gradients share their work. Its one rule gives a list of those `wanted`."""

    def __init__(self, name: str, forward: Callable[..., Any], rule: Rule, **fields: Any) -> None:
        super().__init__(name, forward, *[rule] * (rule.__code__.co_argcount - 2), **fields)

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        (out, args), rule = _lift(node) if lifted else (node.out, node.args), self.rules[0]
        assert rule is not None
        gradients: Sequence[Any] = rule(gradient, out, *args, wanted=wanted, **node.params)
        return gradients


def _values_read(rule: Rule | None) -> set[int]:
    """The positions of the arguments whose values a rule reads; the output counts as -1."""
    if rule is None:
        return set()
    names = rule.__code__.co_varnames[1 : rule.__code__.co_argcount]
    return {position for position, name in enumerate(names, -1) if not name.startswith("_")}


def outline_of(array: Array) -> Array:
    """An array of the same shape and dtype that holds next to no memory."""
    if array.size <= SMALL:
        return array if array.base is None else array.copy()
    return blank(array.shape, array.dtype)


def blank(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """An outline that has no values, which is known by the bytes that it lies in."""
    return np.ndarray(shape, dtype, bytes(8), strides=(0,) * len(shape))


def _lift(node: Node) -> tuple[Any, list[Any]]:
    """The output and arguments of a node, as Values with their histories."""
    out = None if node.out is None else Value(node.out, node)
    pairs = zip(node.args, node.parents, strict=True)
    return out, [Value(arg, parent) if type(arg) is np.ndarray else arg for arg, parent in pairs]
