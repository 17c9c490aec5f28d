"""What each line of a function reads, from its bytecode.

    y = self.blocks[0].norm(x).mean()      chains: self .blocks [0] .norm;  x      loose: mean
    getattr(config, name, None)            a lookup, with the owner `config` and the name `name`

A loose attribute is one whose owner is not known before the line runs.
"""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

# What an instruction does. One that has a name in it and is not listed here is not understood.
_ROLES = {
    "global": "LOAD_GLOBAL LOAD_NAME",
    "assign global": "STORE_GLOBAL DELETE_GLOBAL",
    "local": "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_DEREF",
    "assign local": "STORE_FAST STORE_DEREF STORE_NAME DELETE_FAST DELETE_DEREF DELETE_NAME",
    "attribute": "LOAD_ATTR LOAD_METHOD",
    "assign attribute": "STORE_ATTR DELETE_ATTR",
    "loose": "LOAD_SUPER_ATTR IMPORT_FROM",
    "item": "BINARY_SUBSCR",
    "assign item": "STORE_SUBSCR DELETE_SUBSCR",
    "constant": "LOAD_CONST LOAD_SMALL_INT",
    "call": "CALL_FUNCTION CALL_METHOD PRECALL CALL",
    "import": "IMPORT_NAME",
    "match": "MATCH_CLASS",
    "is": "IS_OP",
    "filler": "EXTENDED_ARG NOP NOT_TAKEN",
    "other": "LOAD_CLOSURE MAKE_CELL LOAD_FAST_AND_CLEAR",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("local", "local"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("local", "local"),
    "STORE_FAST_LOAD_FAST": ("assign local", "local"),
    "STORE_FAST_STORE_FAST": ("assign local", "assign local"),
}
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_LOOKUPS = ("getattr", "hasattr", "setattr", "delattr", "vars")


class Link(NamedTuple):
    is_item: bool
    key: Any


@dataclass(eq=False)
class Chain:
    is_global: bool
    name: str
    links: list[Link] = field(default_factory=list)
    is_target: bool = False  # if so, its last link is assigned to, and the old value is not used
    is_settled: bool = True  # False if its own line may change what it leads to


class Lookup(NamedTuple):
    """A call of `getattr` or its kin. None stands for an argument that has to be computed."""

    function: Chain
    owner: Chain | None
    name: Chain | str | None


@dataclass
class Line:
    chains: list[Chain] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)
    loose: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)  # loose attributes that may not exist yet
    imports: list[str] = field(default_factory=list)
    matches: bool = False  # a class pattern reads attributes that are named elsewhere
    compares_identity: bool = False  # with anything but a constant such as None
    unknown: str | None = None  # an instruction that is not understood


@dataclass
class _Step:
    """An instruction, or all those of a chain."""

    role: str
    value: Any
    effect: int  # on the depth of the stack
    number: int | None  # of its line


def lines_of(code: CodeType) -> dict[int | None, Line]:
    """By line number. A chain that goes on over several lines belongs to its first."""
    return _lines_of(code, id(code))  # equal code objects may number their lines differently


@functools.lru_cache(maxsize=2048)
def _lines_of(code: CodeType, _identity: int) -> dict[int | None, Line]:
    steps = _with_chains(_steps(code))
    lines: dict[int | None, Line] = defaultdict(Line)
    for position, step in enumerate(steps):
        if lookup := _lookup(steps, position):
            lines[step.number].lookups.append(lookup)
        else:
            _add(step, steps[position - 1], lines[step.number])
    _mark_unsettled(steps)
    return dict(lines)


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, in terms that are the same in every version of Python."""
    numbers = {at: number for start, end, number in code.co_lines() for at in range(start, end, 2)}
    for each in dis.get_instructions(code):
        number, effect = numbers[each.offset], dis.stack_effect(each.opcode, each.arg)
        role = _ROLE_OF.get(each.opname, "unknown" if each.opcode in _NAMING else "other")
        if each.is_jump_target or each.opcode in _JUMPS:
            yield _Step("jump", None, 0, number)
        if each.opname in _PAIRS:
            for role, name in zip(_PAIRS[each.opname], each.argval, strict=True):
                yield _Step(role, name, 1 if role == "local" else -1, number)
        elif each.opname == "BINARY_OP" and each.argrepr == "[]":
            yield _Step("item", None, effect, number)
        elif role != "filler":
            yield _Step(role, each.opname if role == "unknown" else each.argval, effect, number)


def _with_chains(steps: Iterator[_Step]) -> list[_Step]:
    """Join each name and the attributes and constant keys that follow it into one step."""
    joined = [_Step("other", None, 0, None)] * 2
    for step in steps:
        before, last = joined[-2:]
        if step.role in ("global", "assign global", "local"):
            chain = Chain(step.role != "local", step.value, is_target=step.role == "assign global")
            role = "target" if chain.is_target else "chain"
            joined.append(_Step(role, chain, step.effect, step.number))
        elif step.role in ("attribute", "assign attribute") and last.role == "chain":
            last.value.links.append(Link(False, step.value))
            last.effect += step.effect
            if step.role == "assign attribute":
                last.role, last.value.is_target = "target", True
        elif (before.role, last.role, step.role) == ("chain", "constant", "item"):
            before.value.links.append(Link(True, joined.pop().value))
        else:
            joined.append(step)
    return joined


def _add(step: _Step, last: _Step, line: Line) -> None:
    if step.role in ("chain", "target"):
        line.chains.append(step.value)
    elif step.role == "attribute" and _is_plain_template(last):
        pass  # "layer{}".format reads no attribute
    elif step.role in ("attribute", "loose"):
        line.loose.add(step.value)
    elif step.role == "assign attribute":
        line.assigned.add(step.value)
    elif step.role == "import":
        line.imports.append(step.value)
    elif step.role == "unknown":
        line.unknown = step.value
    line.matches |= step.role == "match"
    line.compares_identity |= step.role == "is" and last.role != "constant"


def _is_plain_template(step: _Step) -> bool:
    return step.role == "constant" and type(step.value) is str and "." not in step.value


def _lookup(steps: list[_Step], position: int) -> Lookup | None:
    """If this step is the name `getattr` or the like, and is called: with what."""
    function = steps[position].value
    if steps[position].role != "chain" or not _may_look_up(function):
        return None
    arguments = _arguments(steps, position + 1)
    if not arguments:
        return None
    owner, name = (each[0].value if _is_simple(each) else None for each in [*arguments, []][:2])
    name = name if isinstance(name, Chain | str) else None
    return Lookup(function, owner if isinstance(owner, Chain) else None, name)


def _may_look_up(function: Chain) -> bool:
    if function.links:  # `object.__setattr__` is how a frozen dataclass fills itself
        return function.links[-1] == Link(False, "__setattr__") and function.is_settled
    return function.is_global and function.name in _LOOKUPS


def _is_simple(argument: list[_Step]) -> bool:
    return len(argument) == 1 and argument[0].role in ("chain", "constant")


def _arguments(steps: list[_Step], start: int) -> list[list[_Step]] | None:
    """The steps of each argument. The n-th ends where the stack last has n more items."""
    depth, ends = 0, {0: start}
    for position in range(start, len(steps)):
        step = steps[position]
        if step.role == "call" and step.value == depth and set(range(depth)) <= ends.keys():
            return [steps[ends[n] : ends[n + 1]] for n in range(depth)]
        depth += step.effect
        if step.role == "jump" or depth <= 0:
            break
        ends[depth] = position + 1
    return None


def _mark_unsettled(steps: list[_Step]) -> None:
    """In `a = b; a.x` or `[m.x for m in layers]`, the start of the line is too early to look."""
    names: set[tuple[int | None, str]] = set()
    written: set[int | None] = set()
    for step in steps:
        if step.role in ("chain", "target"):
            is_assigned = (step.number, step.value.name) in names
            step.value.is_settled = not (is_assigned or step.number in written)
        if step.role == "assign local":
            names.add((step.number, step.value))
        elif step.role in ("target", "assign attribute", "assign item"):
            written.add(step.number)
