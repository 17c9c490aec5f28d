"""A graph on padded arrays, which leaves the same values in their real places.

Nothing is assumed of the other places: they may hold NaN. So they are masked wherever places are
combined, and whatever tells the kin apart becomes an input, so that it is not in the machine code.

    x.mean(1)    ->    where(is_real, x, 0).sum(1) / count      with the inputs is_real and count
    x[:, 1:]     ->    take(x, places, axis=1)                  with the input places
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.primitive import Kind
from ...core.tape import Op, constant, input_like, without_repeats
from ..graph import Graph
from ..plan.elementwise import COMPARISONS
from . import extras
from .axes import SLIDING, Axes, Unpaddable, shape_at
from .builder import with_size
from .layouts import Additions, Layout
from .sliding import Sliding


class Rewriter(Sliding):
    """`graph` takes the real graph's inputs, padded by their `layouts`, and then the `extras`."""

    def __init__(self, real: Graph, others: Sequence[Graph], additions: Additions) -> None:
        super().__init__(Axes(real, others), additions)
        if self.layouts.keys() & real.writes:
            raise Unpaddable("it writes to an older tensor whose size changes")
        for op in real.ops:
            self.label = op.label
            self.new[op] = self._input(op, real) if op.name == "input" else self._rewrite(op)
        inputs = [*[self.new[op] for op in real.inputs], *[x.op for x in self.extras.values()]]
        roots = real.replaced(self.new)
        writes = {self.new[target]: op for target, op in roots.writes.items()}
        self.graph = Graph(inputs, roots.results, roots.kept, writes, roots.checks)

    def _input(self, op: Op, real: Graph) -> Op:
        """One whose strides change is copied too, though it needs no padding."""
        if op not in real.writes and any(x.params != op.params for x in self.axes.kin[op]):
            self.layouts.setdefault(op, self._layout(*self._factors(op)))
        if op in self.layouts:
            return input_like(np.empty(self._shape(op), op.dtype))
        return self._op("input", (), op.shape, op.dtype, **op.params)

    def _rewrite(self, op: Op) -> Op:
        if op.name == "constant":
            return self._constant(op)
        args, params = [self._argument(op, i) for i in range(len(op.args))], op.params
        if op.name == "check_index":  # the real ones were checked when the call was written down
            return self._op("copy", args, self._shape(op), op.dtype)
        if op.name in ("slice", "unslice") and self._differs(op):
            return self._slice(op) if op.name == "slice" else self._unslice(op)
        if op.name == "put_slice" and self._differs(op):
            return self._put_slice(op, *args)
        if op in self.axes.touched:
            if op.name in SLIDING:
                return self._slid(op)
            if op.name == "noise":
                return self._noise(op)
            if op.name == "concat" and self._changes(params["axis"], *op.args):
                return self._concat(op)
            args, params = self._guarded(op, args), self._resized(op)
        return self._op(op.name, args, self._shape(op), op.dtype, **params)

    def _differs(self, op: Op) -> bool:
        return op in self.axes.touched or any(x.params != op.params for x in self.axes.kin[op])

    def _resized(self, op: Op) -> dict[str, Any]:
        if op.name == "put_add":
            return op.params | {"size": self._shape(op)[op.params["axis"]]}
        return op.params | {"shape": self._shape(op)} if "shape" in op.params else op.params

    # What tells the kin apart

    def _argument(self, op: Op, position: int) -> Any:
        arg = op.args[position]
        if type(arg) is Op:
            return self.new[arg]
        texts = tuple([repr(x.args[position]) for x in self.axes.kin[op]])
        if op.kind is not Kind.ELEMENTWISE or len(set(texts)) == 1:
            return arg
        dtype = np.result_type(next(op.sources).dtype, arg) if op.name in COMPARISONS else op.dtype
        return self._extra(np.array, arg, dtype, key=(texts, dtype))

    def _constant(self, op: Op) -> Op:
        core, *others = [without_repeats(x.params["array"]) for x in self.axes.kin[op]]
        factors = [x if n > 1 else () for x, n in zip(self._factors(op), core.shape, strict=True)]
        layout, values = self._layout(*factors), core.tobytes()
        if layout.real == layout.padded and all(x.tobytes() == values for x in others):
            return constant(np.broadcast_to(core, self._shape(op)))
        made, shape = self._extra(Layout.pad, layout, core), self._shape(op)
        return self._op("broadcast", [made], shape, op.dtype, shape=shape)

    # Keeping the added places out

    def _guarded(self, op: Op, args: list[Any]) -> list[Any]:
        """The arguments of an operation that combines places, or goes to them by number."""
        if op.name == "matmul":
            a, b = op.args
            return [self._without(a, [len(a.shape) - 1]), self._without(b, [len(b.shape) - 2])]
        if op.kind is Kind.REDUCTION:
            axes = op.params.get("axes", [op.params.get("axis")])
            self._require_one_run(op, op.args[0], axes if "axis" in op.params else [])
            return [self._without(op.args[0], axes, _neutral(op.name, op.args[0].dtype))]
        if op.name == "cumsum":
            return [self._without(op.args[0], [op.params["axis"]])]
        if op.name == "argsort":  # which is stable, so that the added places stay last
            x, axes = op.args[0], [op.params["axis"]]
            self._require_one_run(op, x, axes)
            largest = np.nan if x.dtype.kind == "f" else _neutral("min", x.dtype)
            last = _neutral("max", x.dtype) if op.params["descending"] else largest
            return [self._without(x, axes, last)]
        if op.name == "put":
            if op.args[2] in self.layouts:
                raise Unpaddable(f"{op.label} writes to a number of places that changes")
            return [*args[:2], self._relocated(args[2], op, op.params["axis"])]
        if op.name in ("take", "put_add"):
            (x, index), axis = op.args, op.params["axis"]
            places = self._without(index, range(len(index.shape)))
            if op.name == "take":
                return [args[0], self._relocated(places, x, axis)]
            values = self._without(x, range(axis, axis + len(index.shape)))
            return [values, self._relocated(places, op, axis)]
        return args

    def _relocated(self, index: Op, table: Op, axis: int) -> Op:
        """Real positions along an axis of the table, as padded ones."""
        factors, shape, dtype = self._factors(table)[axis], index.shape, index.dtype
        layout, made = self._layout(factors), index
        for i in [i for i, size in enumerate(factors) if i and isinstance(size, tuple)]:
            # Each whole run of this factor that comes before a position pushes it further.
            added = layout.box[i] - layout.corner[i], *layout.box[i + 1 :]
            run = self._extra(extras.product, layout.corner[i:])
            runs = self._op("floor_divide", [index, run], shape, dtype)
            push = self._op("mul", [runs, self._extra(extras.product, added)], shape, dtype)
            made = self._op("add", [made, push], shape, dtype)
        return made

    # Moving places about

    def _slice(self, op: Op) -> Op:
        key, moved = self._fixed_cuts(op, op.args[0], op)
        x = self.new[op.args[0]]
        x = self._op("slice", [x], shape_at(x.shape, key), x.dtype, key=key)
        for axis, whole, part, run in moved:
            x = self._take(x, axis, self._extra(extras.sliced, whole, part, run))
        return self._reshaped(x, self._shape(op))

    def _unslice(self, op: Op) -> Op:
        """Also of what a `put_slice` writes."""
        (key, moved), piece = self._fixed_cuts(op, op, op.args[-1]), self.new[op.args[-1]]
        shape = self._shape(op)
        sizes = dict(enumerate(shape_at(shape, key)))
        sizes |= {axis: part.padded[0] for axis, _, part, _ in moved}
        x = self._reshaped(piece, tuple(sizes.values()))
        for axis, whole, part, run in moved:
            taken = self._take(x, axis, self._extra(extras.unsliced, whole, part, run))
            x = self._where(self._extra(extras.is_in, whole, run), taken, axis, 0)
        return self._op("unslice", [x], shape, x.dtype, key=key, shape=shape)

    def _put_slice(self, op: Op, x: Op, values: Any) -> Op:
        is_array = type(values) is Op
        key, moved = self._fixed_cuts(op, op, op.args[1] if is_array else None)
        if not moved:
            values = self._reshaped(values, shape_at(x.shape, key)) if is_array else values
            return self._op(op.name, [x, values], x.shape, op.dtype, key=key)
        (axis, whole, part, run), *others = moved
        has_one_size = len({len(each) for each in self.axes.cuts(op)[axis][1]}) == 1
        is_one_cut = not others and shape_at(x.shape, key) == x.shape
        if is_array and is_one_cut and has_one_size:  # a `put` can be made in place
            values = self._reshaped(values, with_size(x.shape, axis, part.real[0]))
            places = self._extra(extras.places, whole, run)
            return self._op("put", [x, values, places], x.shape, op.dtype, axis=axis)
        made: Any = self._unslice(op) if is_array else values
        for axis, (_, each) in enumerate(self.axes.cuts(op)):
            layout = self._layout(self._factors(op)[axis])
            mask = self._extra(extras.is_in, layout, extras.run_of(each[0]))
            is_written = self._reshaped(mask, mask.shape + (1,) * (len(x.shape) - axis - 1))
            made = self._op("where", [is_written, made, x], x.shape, op.dtype)
        result: Op = made
        return result

    def _fixed_cuts(self, op: Op, whole: Op, part: Op | None) -> tuple[Any, list[Any]]:
        """A key for the cuts that all the kin make alike, which drops no axis; and the others."""
        key, moved = [], []
        for axis, (kept, each) in enumerate(self.axes.cuts(op)):
            taken = each[0]
            if not self._changes(axis, whole) and each.count(taken) == len(each):
                key.append(slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step))
                continue
            key.append(slice(None))
            if kept is None or not self.axes.is_uncut(op, axis, each):
                own = () if kept is None or part is None else self._factors(part)[kept]
                layouts = self._layout(self._factors(whole)[axis]), self._layout(own)
                moved.append((axis, *layouts, extras.run_of(taken)))
        return (*key, ...), moved

    def _concat(self, op: Op) -> Op:
        """Join the padded pieces, and then close the gaps between them."""
        axis = op.params["axis"]
        factors = tuple([self._factors(x)[axis] for x in (op, *op.args)])
        whole, *pieces = map(self._layout, factors)
        shape = with_size(self._shape(op), axis, sum(piece.padded[0] for piece in pieces))
        joined = self._op("concat", [self.new[x] for x in op.args], shape, op.dtype, axis=axis)
        places = self._extra(extras.joined, whole, *pieces, key=("joined", factors))
        return self._take(joined, axis, places)

    def _noise(self, op: Op) -> Op:
        """Each real element gets the number that its position in the real array would draw."""
        shape = self._shape(op)
        index = constant(np.zeros(shape, np.int64))
        for axis in reversed(range(len(shape))):
            layout, later = self._layout(self._factors(op)[axis]), op.shape[axis + 1 :]
            line = self._extra(extras.offsets, layout, later)
            index = self._op("add", [index, line], shape, index.dtype)
        flat = (index.size,)
        drawn = self._op("noise", [self.new[op.args[0]]], flat, op.dtype, shape=flat)
        return self._op("take", [drawn, index], shape, op.dtype, axis=0)


def _neutral(reduction: str, dtype: np.dtype[Any]) -> Any:
    """The value that changes nothing in a sum, or that never wins against a real one."""
    if reduction == "sum":
        return 0
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return low if reduction.endswith("max") else high
