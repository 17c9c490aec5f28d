"""What each line of a function reads, from its bytecode.

    y = self.blocks[0].norm(x).mean()      chains: self .blocks [0] .norm;  x      loose: mean

A loose attribute is one whose owner is not known before the line runs.
"""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")


class Link(NamedTuple):
    is_item: bool
    key: Any


@dataclass
class Chain:
    is_global: bool
    name: str
    links: list[Link] = field(default_factory=list)
    is_target: bool = False  # if so, its last link is assigned to, and the old value is not used


@dataclass
class Line:
    chains: list[Chain] = field(default_factory=list)
    loose: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)  # loose attributes that may not exist yet
    strings: set[str] = field(default_factory=set)  # constants, which `getattr` may be given
    matches: bool = False  # a class pattern reads attributes that are named elsewhere
    imports: list[str] = field(default_factory=list)
    stored: set[str] = field(default_factory=set)  # local names


@functools.lru_cache(maxsize=2048)
def lines_of(code: CodeType) -> dict[int | None, Line]:
    """By line number. A chain that goes on over several lines belongs to its first."""
    numbers = {at: number for start, end, number in code.co_lines() for at in range(start, end, 2)}
    lines: dict[int | None, Line] = defaultdict(Line)
    instructions, chain = list(dis.get_instructions(code)), None
    for position, each in enumerate(instructions):
        if each.is_jump_target:
            chain = None
        if each.opname in _FILLERS or (
            chain is not None and _is_subscript(each) and _keyed(instructions, position - 1)
        ):
            continue
        if chain is not None and _keyed(instructions, position):
            chain.links.append(Link(True, each.argval))
        else:
            chain = _read(each, chain, lines[numbers[each.offset]])
    for line in lines.values():
        for chain in line.chains:
            if not chain.is_global and chain.name in line.stored:  # its value is not there yet
                names = {link.key for link in chain.links if not link.is_item}
                line.loose |= names
                line.assigned |= names if chain.is_target else set()
    return dict(lines)


def _is_subscript(each: dis.Instruction) -> bool:
    return each.opname == "BINARY_SUBSCR" or (each.opname == "BINARY_OP" and each.argrepr == "[]")


def _keyed(instructions: list[dis.Instruction], position: int) -> bool:
    """Whether a constant is loaded here, only to be used as a key by the next instruction."""
    if instructions[position].opname not in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return False
    following = instructions[position + 1]
    return _is_subscript(following) and not following.is_jump_target


def _read(each: dis.Instruction, chain: Chain | None, line: Line) -> Chain | None:
    """Add one instruction to its line. Returns the chain whose value is now on top of the stack."""
    name, argument = each.opname, each.argval
    if name in _ATTRIBUTES and chain is not None:
        chain.links.append(Link(False, argument))
        chain.is_target = not name.startswith("LOAD")
        return None if chain.is_target else chain
    if name in _ATTRIBUTES or name in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
        (line.loose if name.startswith(("LOAD", "IMPORT")) else line.assigned).add(argument)
    elif name == "IMPORT_NAME":
        line.imports.append(argument)
    elif name == "MATCH_CLASS":
        line.matches = True
    elif name == "LOAD_CONST" and isinstance(argument, str | tuple):
        texts = argument if isinstance(argument, tuple) else (argument,)
        line.strings.update(text for text in texts if isinstance(text, str))
    names = argument if isinstance(argument, tuple) else (argument,)  # some take two at once
    if name.startswith(("STORE_FAST", "STORE_DEREF")):
        line.stored.update(names)
    if name in _GLOBALS or "LOAD_FAST" in name or name == "LOAD_DEREF":
        chain = Chain(name in _GLOBALS, names[-1], is_target="LOAD" not in name)
        line.chains.append(chain)
        return None if chain.is_target else chain
    return None
