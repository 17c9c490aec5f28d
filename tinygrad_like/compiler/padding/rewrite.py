"""A graph on padded arrays, which leaves the same values in their real places.

Nothing is assumed of the other places: they may hold NaN. So they are masked wherever places are
combined, and whatever tells the kin apart becomes an input, so that it is not in the machine code.

    x.mean(1)    ->    where(is_real, x, 0).sum(1) / count      with the inputs is_real and count
    x[:, 1:]     ->    take(x, places, axis=1)                  with the input places
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.primitive import Kind
from ...core.tape import Op, constant, input_like, without_repeats
from ..graph import Graph
from ..plan.elementwise import COMPARISONS
from .axes import SLIDING, Axes, Unpaddable, shape_at
from .builder import with_size
from .sliding import Sliding


class Rewriter(Sliding):
    """`graph` takes the real graph's inputs, padded by their `layouts`, and then the `extras`."""

    def __init__(self, real: Graph, others: Sequence[Graph]) -> None:
        super().__init__(Axes(real, others))
        if self.layouts.keys() & real.writes:
            raise Unpaddable("it writes to an older tensor whose size changes")
        for op in real.ops:
            self.label = op.label
            self.new[op] = self._input(op, real) if op.name == "input" else self._rewrite(op)
        inputs = [*[self.new[op] for op in real.inputs], *[op for op, _ in self.extras.values()]]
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
        return self._extra(np.array(arg, dtype), (texts, dtype))

    def _constant(self, op: Op) -> Op:
        core, *others = [without_repeats(x.params["array"]) for x in self.axes.kin[op]]
        factors = [x if n > 1 else () for x, n in zip(self._factors(op), core.shape, strict=True)]
        layout, values = self._layout(*factors), core.tobytes()
        if layout.real == layout.padded and all(x.tobytes() == values for x in others):
            return constant(np.broadcast_to(core, self._shape(op)))
        made, shape = self._extra(layout.pad(core)), self._shape(op)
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
            added = (layout.box[i] - layout.corner[i]) * math.prod(layout.box[i + 1 :])
            run = self._extra(np.array(math.prod(layout.corner[i:]), dtype))
            runs = self._op("floor_divide", [index, run], shape, dtype)
            push = self._op("mul", [runs, self._extra(np.array(added, dtype))], shape, dtype)
            made = self._op("add", [made, push], shape, dtype)
        return made

    # Moving places about

    def _slice(self, op: Op) -> Op:
        key, moved = self._fixed_cuts(op, op.args[0], op)
        x = self.new[op.args[0]]
        x = self._op("slice", [x], shape_at(x.shape, key), x.dtype, key=key)
        for axis, whole, part, positions in moved:
            x = self._take(x, axis, part.pad(whole.places()[positions], 0))
        return self._reshaped(x, self._shape(op))

    def _unslice(self, op: Op) -> Op:
        """Also of what a `put_slice` writes."""
        (key, moved), piece = self._fixed_cuts(op, op, op.args[-1]), self.new[op.args[-1]]
        shape = self._shape(op)
        sizes = dict(enumerate(shape_at(shape, key)))
        sizes |= {axis: part.padded[0] for axis, _, part, _ in moved}
        x = self._reshaped(piece, tuple(sizes.values()))
        for axis, whole, part, positions in moved:
            sources = np.full(whole.padded, -1)
            sources[whole.places()[positions]] = part.places()
            taken = self._take(x, axis, sources.clip(0))
            x = self._where(self._extra(sources >= 0), taken, axis, 0)
        return self._op("unslice", [x], shape, x.dtype, key=key, shape=shape)

    def _put_slice(self, op: Op, x: Op, values: Any) -> Op:
        is_array = type(values) is Op
        key, moved = self._fixed_cuts(op, op, op.args[1] if is_array else None)
        if not moved:
            values = self._reshaped(values, shape_at(x.shape, key)) if is_array else values
            return self._op(op.name, [x, values], x.shape, op.dtype, key=key)
        (axis, whole, part, positions), *others = moved
        is_one_cut = not others and shape_at(x.shape, key) == x.shape
        if is_array and is_one_cut and part.real == part.padded:  # a `put` can be made in place
            values = self._reshaped(values, with_size(x.shape, axis, len(positions)))
            places = self._extra(whole.places()[positions])
            return self._op("put", [x, values, places], x.shape, op.dtype, axis=axis)
        made: Any = self._unslice(op) if is_array else values
        for axis, (_, each) in enumerate(self.axes.cuts(op)):
            layout = self._layout(self._factors(op)[axis])
            mask = np.isin(np.arange(x.shape[axis]), layout.places()[each[0]])
            is_written = self._extra(mask.reshape(-1, *[1] * (len(x.shape) - axis - 1)))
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
                moved.append((axis, *layouts, np.array(taken)))
        return (*key, ...), moved

    def _concat(self, op: Op) -> Op:
        """Join the padded pieces, and then close the gaps between them."""
        axis, places, end = op.params["axis"], [], 0
        for piece in op.args:
            layout = self._layout(self._factors(piece)[axis])
            places.append(end + layout.places())
            end += layout.padded[0]
        shape = with_size(self._shape(op), axis, end)
        joined = self._op("concat", [self.new[x] for x in op.args], shape, op.dtype, axis=axis)
        layout = self._layout(self._factors(op)[axis])
        return self._take(joined, axis, layout.pad(np.concatenate(places), 0))

    def _noise(self, op: Op) -> Op:
        """Each real element gets the number that its position in the real array would draw."""
        shape, step = self._shape(op), 1
        index = constant(np.zeros(shape, np.int64))
        for axis in reversed(range(len(shape))):
            line = self._layout(self._factors(op)[axis]).pad(np.arange(op.shape[axis]) * step, 0)
            line = line.reshape(-1, *[1] * (len(shape) - axis - 1))
            index = self._op("add", [index, self._extra(line)], shape, index.dtype)
            step *= op.shape[axis]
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
