"""The guards of a compiled step, as steps for machine code: they are half of a tiny step's time.

The lines are followed once, on a call that passes them, and the steps require the same way:

    v = cell.array if x._view is None else x._read()     ->     x._view is None; v = cell.array

So the steps may fail where the lines would pass, but never the other way round.
"""

from __future__ import annotations

import ast
import builtins
import re
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..guards.attributes import member_of
from ..guards.kinds import is_ours
from ..runtime.stepper import stepper
from ..runtime.steps import EQUAL, FEW, Steps, version_of

_LAYOUT = re.compile(r"(\w+)\.shape == \([-\d, ]*\) \1\.strides == \([-\d, ]*\)")


class Found(NamedTuple):
    held: Any  # a register, or a constant
    value: Any  # in the call that is being followed


def as_steps(source: str, constants: dict[str, Any], args: Any, kwargs: Any) -> Callable[..., Any]:
    """Of lines that are tests or assignments, but for the last, which gives the result."""
    lines: list[Any] = ast.parse(source).body
    follower = _Follower(constants, args, kwargs)
    for line in lines[:-1]:
        follower.follow(line)
    follower.give(follower.find(lines[-1].value).held)
    return types.MethodType(stepper(), follower.finished())


def _is_layout(*tests: ast.expr) -> bool:
    """Whether these are `x.shape == (...)` and `x.strides == (...)`."""
    return bool(_LAYOUT.fullmatch(" ".join(map(ast.unparse, tests))))


class _Follower(Steps):
    def __init__(self, constants: dict[str, Any], args: Any, kwargs: Any) -> None:
        super().__init__()
        self.names = {name: Found(x, x) for name, x in (vars(builtins) | constants).items()}
        self.names["args"], self.names["kwargs"] = map(Found, self.arguments, (args, kwargs))

    def follow(self, line: Any) -> None:
        match line:
            case ast.Assign([ast.Name(name)], value):
                self.names[name] = self.find(value)
            case ast.Assign([ast.List(targets) | ast.Tuple(targets)], value):
                names = [target.id for target in targets]  # type: ignore[attr-defined]
                self.names.update(zip(names, self.unpack(value), strict=True))
            case _ if not self.passes(line.value):
                raise ValueError(f"this no longer holds: {ast.unparse(line)}")

    def unpack(self, node: ast.expr) -> list[Found]:
        if type(node) is ast.Tuple:
            return [*map(self.find, node.elts)]
        held, whole = self.find(node)
        items = self.items(self.make("PySequence_List", held), len(values := list(whole)))
        return [*map(Found, items, values)]

    # Tests

    def passes(self, node: ast.expr) -> bool:
        """Whether it is true now. If so, the steps require that, and if not, none are written."""
        length = len(self.rows)
        if not (is_true := self.require_of_class(node)):
            del self.rows[length:]
        return is_true

    def require_of_class(self, node: ast.expr) -> bool:
        """A test that depends on one class alone holds for as long as that keeps its version."""
        kind, length = self.class_tested(node), len(self.rows)
        version = kind and version_of(kind)
        if (is_true := self.require(node)) and kind and version:
            del self.rows[length:]
            self.require_version(kind, version)
        return is_true

    def class_tested(self, node: ast.expr) -> type | None:
        """For `len(Module.__dict__) == 6`, and for `Linear.forward is k` if k is a method."""
        match node:
            case ast.Compare(ast.Attribute(ast.Name(owner), name), [ast.Is()], [ast.Name(wanted)]):
                kind, member = self.names[owner].held, self.names[wanted].held
                is_plain = type(kind) is type and type(member) in (types.FunctionType, property)
                return kind if is_plain and member_of(kind, name) is member else None
            case ast.Compare(
                ast.Call(ast.Name("len"), [ast.Attribute(ast.Name(owner), "__dict__")]),
                [ast.Eq()],
                [ast.Constant()],
            ) if type(kind := self.names[owner].held) is type:
                return kind
        return None

    def require(self, node: ast.expr) -> bool:
        match node:
            case ast.BoolOp(ast.And(), [first, second, *rest]) if _is_layout(first, second):
                return self.require_laid_out(first, second) and all(map(self.require, rest))
            case ast.BoolOp(ast.And(), parts):
                return all(map(self.require, parts))
            case ast.BoolOp(ast.Or(), parts):
                return any(map(self.passes, parts))
            case ast.UnaryOp(ast.Not(), operand):
                return not self.truth(self.find(operand))
            case ast.Compare(left, [ast.Is()], [right]):
                return self.require_same(left, self.find(right))
            case ast.Compare(
                ast.Call(ast.Name("len"), [whole]), [ast.Eq()], [ast.Constant(int(n))]
            ):
                if type(whole) is ast.Set and len(whole.elts) == n <= FEW:
                    return self.require_apart(whole.elts)
                self.require_size((found := self.find(whole)).held, n)
                return len(found.value) == n
            case ast.Compare(left, [relation], [right]):
                return self.require_related(self.find(left), relation, self.find(right))
        return self.truth(self.find(node))

    def require_same(self, node: ast.expr, wanted: Found) -> bool:
        match node:
            case ast.Call(ast.Name("type"), [item]):
                self.require_type((found := self.find(item)).held, wanted.held)
                return type(found.value) is wanted.value
            case ast.Attribute(item, name):
                if owner := self.slot_owner(found := self.find(item), name):
                    self.require_field(found.held, owner, name, wanted.held)
                else:
                    self.require_identical(self.attribute(found.held, name), wanted.held)
                return getattr(found.value, name) is wanted.value
        self.require_identical((found := self.find(node)).held, wanted.held)
        return found.value is wanted.value

    def require_laid_out(self, *tests: Any) -> bool:
        """Of an array, which would make new tuples if it were asked."""
        shape, strides = [ast.literal_eval(test.comparators[0]) for test in tests]
        held, array = self.find(tests[0].left.value)
        self.require_type(held, np.ndarray)
        self.require_layout(held, shape, strides)
        return type(array) is np.ndarray and (array.shape, array.strides) == (shape, strides)

    def require_apart(self, items: list[Any]) -> bool:
        """Tensors, which a set tells apart by their identity, or the `id` of other things."""
        helds, values = self.find_all([x.args[0] if type(x) is ast.Call else x for x in items])
        self.require_distinct(*helds)
        return len({*map(id, values)}) == len(values)

    def require_related(self, a: Found, relation: ast.cmpop, b: Found) -> bool:
        match relation:
            case ast.Eq():
                self.require_relation(a.held, EQUAL, b.held)
                return bool(a.value == b.value)
            case ast.IsNot():
                self.require_distinct(a.held, b.held)
                return a.value is not b.value
            case ast.NotIn():
                self.require_answer(False, "PySequence_Contains", b.held, a.held)
                return a.value not in b.value
        raise NotImplementedError(relation)

    def truth(self, found: Found) -> bool:
        """Requires that it stays as it is."""
        self.require_truth(found.held, is_true := bool(found.value))
        return is_true

    # Values

    def find(self, node: ast.expr) -> Found:
        match node:
            case ast.Name(name):
                return self.names[name]
            case ast.Constant(value):
                return Found(sys.intern(value) if type(value) is str else value, value)
            case ast.Attribute(owner, name):
                return self.member(self.find(owner), name)
            case ast.Subscript(owner, key):
                whole, index = self.find(owner), self.find(key)
                held = self.make("PyObject_GetItem", whole.held, index.held)
                return Found(held, whole.value[index.value])
            case ast.Call(callee, arguments, []):
                function, (helds, values) = self.find(callee), self.find_all(arguments)
                return Found(self.call(function.held, *helds), function.value(*values))
            case ast.Tuple(items) if not any(type(x) is ast.Name for x in ast.walk(node)):
                return Found(constant := ast.literal_eval(node), constant)
            case ast.Tuple(items):
                helds, values = self.find_all(items)
                return Found(self.tuple_of(helds), tuple(values))
            case ast.List(items):
                helds, values = self.find_all(items)
                return Found(self.list_of(helds), values)
            case ast.Set(items):
                helds, values = self.find_all(items)
                return Found(self.make("PySet_New", self.tuple_of(helds)), set(values))
            case ast.NamedExpr(ast.Name(name), inner):
                self.names[name] = self.find(inner)
                return self.names[name]
            case ast.BoolOp(ast.And(), [first, second]):
                return self.find(second) if self.truth(found := self.find(first)) else found
            case ast.IfExp(ast.Compare(left, [ast.Is()], [right]) as test, usual, other):
                if self.passes(test):
                    return self.find(usual)
                self.require_distinct(self.find(left).held, self.find(right).held)
                return self.find(other)
        raise NotImplementedError(ast.unparse(node))

    def find_all(self, nodes: list[ast.expr]) -> tuple[list[Any], list[Any]]:
        found = [*map(self.find, nodes)]
        return [x.held for x in found], [x.value for x in found]

    def member(self, item: Found, name: str) -> Found:
        owner = self.slot_owner(item, name)
        held = self.field(item.held, owner, name) if owner else self.attribute(item.held, name)
        return Found(held, getattr(item.value, name))

    def slot_owner(self, item: Found, name: str) -> type | None:
        """The class of ours that has this among its `__slots__`, which are read where they lie."""
        slot = member_of(kind := type(item.value), name)
        if not (is_ours(kind) and type(slot) is types.MemberDescriptorType):
            return None
        self.require_type(item.held, kind)
        return slot.__objclass__
