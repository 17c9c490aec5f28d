"""`torch.utils._pytree`: takes nested containers apart and builds them again, also new kinds."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

Context = Any  # what it takes to build a container again, besides its items
IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[list[Any], Context], Any]


class TreeSpec(NamedTuple):
    """A tree without its leaves. A leaf has the type None."""

    type: Any
    context: Context
    children_specs: tuple[TreeSpec, ...]

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(each.num_leaves for each in self.children_specs)


def _dict_flatten(items: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(items.values()), list(items)


def _dict_flatten_with_keys(items: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(items.items()), list(items)


def _dict_unflatten(values: Iterable[Any], keys: Context) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda x: (x, None), lambda items, _: tuple(items)),
    list: NodeDef(lambda x: (x, None), lambda items, _: items),
    NamedTuple: NodeDef(lambda x: (x, type(x)), lambda items, kind: kind(*items)),
    deque: NodeDef(lambda x: (x, x.maxlen), deque),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    OrderedDict: NodeDef(_dict_flatten, lambda *parts: OrderedDict(_dict_unflatten(*parts))),
    defaultdict: NodeDef(
        lambda x: (x.values(), (x.default_factory, list(x))),
        lambda items, context: defaultdict(context[0], _dict_unflatten(items, context[1])),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _spec_of(tree, leaves, is_leaf)


def _spec_of(item: Any, leaves: list[Any], is_leaf: IsLeaf) -> TreeSpec:
    is_named = isinstance(item, tuple) and hasattr(item, "_fields")
    kind = NamedTuple if is_named and type(item) not in SUPPORTED_NODES else type(item)
    if kind not in SUPPORTED_NODES or (is_leaf is not None and is_leaf(item)):
        leaves.append(item)
        return TreeSpec(None, None, ())
    children, context = SUPPORTED_NODES[kind].flatten_fn(item)
    return TreeSpec(kind, context, tuple(_spec_of(child, leaves, is_leaf) for child in children))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    given = list(leaves)
    if len(given) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: got {len(given)} leaves, needs {treespec.num_leaves}")
    return _built(treespec, iter(given))


def _built(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    if spec.type is None:
        return next(leaves)
    children = [_built(child, leaves) for child in spec.children_specs]
    return SUPPORTED_NODES[spec.type].unflatten_fn(children, spec.context)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    columns, specs = zip(*[tree_flatten(each, is_leaf) for each in (tree, *rests)], strict=True)
    if any(spec != specs[0] for spec in specs):
        raise ValueError("tree_map: the trees differ in their containers, or in the order of keys")
    return tree_unflatten(map(func, *columns), specs[0])


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map(lambda x: func(x) if isinstance(x, kind) else x, tree, is_leaf=is_leaf)
