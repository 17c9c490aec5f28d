"""A module as a tree: its parameters, buffers and submodules, and the walks over them.

All three are ordinary attributes, told apart by their types (and buffers by a list of names).
So reading one costs nothing, and there is no second register to fall out of step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ...core.tensor import Tensor
from ..parameter import Buffer, Parameter

if TYPE_CHECKING:
    from .module import Module

T = TypeVar("T")
_PLAIN_CONTAINERS = (list, tuple, set, dict)
_OWN_RECORDS = ("_buffer_is_saved", "_forward_hooks", "_state_hooks")
_SETTINGS = frozenset({bool, int, float, str, type(None)})


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class _Members(MutableMapping[str, T]):
    """One kind of a module's members as a dict. A write to it is a write to the module."""

    def __init__(self, module: Tree, found: dict[str, T], store: Callable[[str, T], None]) -> None:
        self._module, self._found, self._store = module, found, store

    def __getitem__(self, name: str) -> T:
        return self._found[name]

    def __setitem__(self, name: str, member: T) -> None:
        self._store(name, member)
        self._found[name] = member

    def __delitem__(self, name: str) -> None:
        del self._found[name]
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        return repr(self._found)

    def items(self) -> Any:
        return self._found.items()

    def values(self) -> Any:
        return self._found.values()

    def copy(self) -> dict[str, T]:
        return dict(self._found)


class Tree:
    """The part of Module that keeps its members."""

    def __init__(self) -> None:
        self._buffer_is_saved: dict[str, bool] = {}

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name):
            """PyTorch programs call this for a member, directly or through `super()`.

            Python calls it when a lookup has failed. Failing again keeps a property's own error.
            """
            return object.__getattribute__(self, name)

    # Adding and removing

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        old = attributes.get(name)
        if isinstance(value, Parameter | Tree):
            self._check_initialised(name)
            self._buffer_is_saved.pop(name, None)
            if not isinstance(old, Parameter | Tree):
                attributes.pop(name, None)  # members are in the order in which they became such
        elif value is not None and (needs := self._kind_of_member(name)):
            fits = needs == "Tensor" and isinstance(value, Tensor)
            if not fits:  # anything else in a member's place would drop out of training unnoticed
                raise TypeError(
                    f"{type(self).__name__}.{name}: got {type(value).__name__}, "
                    f"needs a {needs} or None"
                )
        super().__setattr__(name, value)
        if isinstance(value, Buffer):
            self._buffer_is_saved[name] = value.persistent

    def _kind_of_member(self, name: str) -> str | None:
        if name in vars(self).get("_buffer_is_saved", ()):
            return "Tensor"
        value = vars(self).get(name)
        if isinstance(value, Parameter):
            return "Parameter"
        return "Module" if isinstance(value, Tree) else None

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._buffer_is_saved.pop(name, None)

    def _check_initialised(self, name: str) -> None:
        if "_buffer_is_saved" not in vars(self):
            raise AttributeError(
                f"{type(self).__name__}: call super().__init__() before assigning {name!r}"
            )

    def _register(self, call: str, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str):
            raise TypeError(f"{call}: the name is of type {type(name).__name__}, needs a string")
        self._check_initialised(name)
        if not name or "." in name:
            raise KeyError(f"{call}: got the name {name!r}, needs one that is not empty, with no .")
        needs = "Module" if issubclass(kind, Tree) else kind.__name__
        if not (value is None or isinstance(value, kind)):
            raise TypeError(f"{call}: got {type(value).__name__}, needs a {needs} or None")
        if getattr(self, name, None) is not None and self._kind_of_member(name) != needs:
            raise KeyError(f"{call}: {type(self).__name__} already has an attribute {name!r}")
        vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """The same as assigning the attribute."""
        self._register("register_parameter", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not learned, but is converted and, if `persistent`, saved."""
        self._register("register_buffer", name, tensor, Tensor)
        self._buffer_is_saved[name] = persistent

    def add_module(self, name: str, module: Module | None) -> None:
        """The same as assigning the attribute."""
        self._register("add_module", name, module, Tree)

    register_module = add_module

    # This module's own members, under the names that PyTorch programs know them by

    @property
    def _modules(self) -> _Members[Module]:
        found: dict[str, Any] = {n: v for n, v in vars(self).items() if isinstance(v, Tree)}
        return _Members(self, found, self.add_module)

    @property
    def _parameters(self) -> _Members[Parameter]:
        found = {n: v for n, v in vars(self).items() if isinstance(v, Parameter)}
        found = {n: v for n, v in found.items() if n not in self._buffer_is_saved}
        return _Members(self, found, self.register_parameter)

    @property
    def _buffers(self) -> _Members[Tensor]:
        found = {n: v for n in self._buffer_is_saved if (v := vars(self)[n]) is not None}
        return _Members(self, found, self._replace_buffer)

    def _replace_buffer(self, name: str, tensor: Tensor | None) -> None:
        self.register_buffer(name, tensor, self._buffer_is_saved.get(name, True))

    @property
    def _non_persistent_buffers_set(self) -> frozenset[str]:
        return frozenset(name for name, is_saved in self._buffer_is_saved.items() if not is_saved)

    def _own_tensors(self) -> dict[str, Tensor]:
        return self._parameters.copy() | self._buffers.copy()

    # Walks. Each gives a shared member once, under its first name, unless told otherwise.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules, with their names."""
        return _without_repeats(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The direct submodules."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with names such as "blocks.0.norm"."""
        seen = set() if memo is None else memo
        if self not in seen:
            if remove_duplicate:
                seen.add(self)
            yield prefix, cast("Module", self)
            for name, child in vars(self).copy().items():
                if type(child) not in _SETTINGS and isinstance(child, Tree):
                    yield from child.named_modules(seen, joined(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def _named_members(
        self,
        own: Callable[[Tree], Mapping[str, T]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, T]]:
        modules = (
            self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        )
        members = (
            (joined(path, name), member)
            for path, module in modules
            for name, member in own(module).items()
        )
        return _without_repeats(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their names. One held only in a plain list or dict is an error.

        That comes after the last, so `next(model.parameters())` costs little in any model.
        """
        containers: list[tuple[str, Any]] = []
        seen: dict[int, Parameter] = {}
        modules = self.named_modules(None, "", remove_duplicate) if recurse else [("", self)]
        for path, module in modules:  # in one walk, as many loops do this at every step
            for name, value in vars(module).copy().items():
                if type(value) in _SETTINGS or name in _OWN_RECORDS:
                    continue
                if not isinstance(value, Parameter):
                    if recurse and _may_hold_weights(value):
                        containers.append((joined(path or type(self).__name__, name), value))
                elif not (name in module._buffer_is_saved or id(value) in seen):
                    if remove_duplicate:
                        seen[id(value)] = value
                    yield joined(prefix, joined(path, name)), value
        self._refuse_strays(containers)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The tensors to give to an optimizer."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their names."""
        return self._named_members(
            lambda m: m._buffers if m._buffer_is_saved else {}, prefix, recurse, remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tensors that `register_buffer` added."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _refuse_strays(self, containers: list[tuple[str, Any]]) -> None:
        """A layer in a plain list would run, and never be trained or saved."""
        held = [(path, x, p) for path, x in containers for p in _parameters_in(x)]
        known = {id(p) for _, p in self._named_members(lambda m: m._parameters)} if held else set()
        for path, container, parameter in held:
            if parameter.requires_grad and id(parameter) not in known:
                raise TypeError(
                    f"parameters: {path} is a plain {type(container).__name__}, so the weights in "
                    "it would never be trained; "
                    "use nn.ModuleList, ModuleDict, ParameterList or ParameterDict"
                )

    # Looking up by name

    def get_submodule(self, target: str) -> Module:
        """The module at a path such as "blocks.0.norm"."""
        module = cast("Module", self)
        for name in target.split(".") if target else ():
            if not isinstance(child := getattr(module, name, None), Tree):
                raise AttributeError(f"{type(module).__name__} has no submodule {name!r}")
            module = cast("Module", child)
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a path such as "blocks.0.norm", where one must be if `strict`."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a path such as "blocks.0.norm.weight"."""
        path, _, name = target.rpartition(".")
        module = self.get_submodule(path)
        return _member(module, module._parameters, name, "parameter")

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a path such as "norm.running_mean"."""
        path, _, name = target.rpartition(".")
        module = self.get_submodule(path)
        return _member(module, module._buffers, name, "buffer")


def _member(module: Tree, members: Mapping[str, T], name: str, kind: str) -> T:
    if name not in members:
        raise AttributeError(f"{type(module).__name__} has no {kind} {name!r}")
    return members[name]


def _without_repeats(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen = set()
    for name, member in pairs:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _may_hold_weights(value: Any) -> bool:
    """Whether it is a plain container, and no tuple of settings such as a kernel's size."""
    if type(value) is tuple and len(value) < 8:
        return not _SETTINGS.issuperset(map(type, value))
    return isinstance(value, _PLAIN_CONTAINERS)


def _parameters_in(container: Any) -> Iterator[Parameter]:
    """What nested plain containers hold, by themselves or in modules.

    It looks at the first items only, so that a long log or a vocabulary costs nothing.
    """
    queue = [container]
    for item in queue:
        if isinstance(item, Parameter):
            yield item
        elif isinstance(item, Tree):
            yield from (p for _, p in item._named_members(lambda m: m._parameters))
        elif isinstance(item, _PLAIN_CONTAINERS) and len(queue) < 256:
            queue += itertools.islice(item.values() if isinstance(item, dict) else item, 64)
