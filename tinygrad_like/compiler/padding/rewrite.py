"""A graph on padded arrays, which leaves the same values in their real places.

Nothing is assumed of the other places: they may hold NaN. So they are masked wherever places are
combined, and whatever tells the kin apart becomes an input, so that it is not in the machine code.

    x.mean(1)      ->    where(is_real, x, 0).sum(1) / count      with the inputs is_real and count
    x[:, :n]       ->    x[:, :48]                                where the rest counts as added
    x[:, n]        ->    take(x, places, axis=1)                  with the input places
    cat([x, y])    ->    where(is_in, take(x, places), y)         for a y of one place
    x[:, n] = y    ->    put(x, y, places, axis=1)                which can be done in place
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np

from ...core.dtypes import Shape
from ...core.primitive import Kind
from ...core.primitives.shape import Key
from ...core.tape import Op, constant, input_like, without_repeats
from ..graph import Graph
from ..plan.elementwise import COMPARISONS
from . import extras
from .axes import SLIDING, Axes, Unpaddable, shape_at
from .builder import with_size
from .layouts import Additions, Layout
from .sliding import Sliding

Move = tuple[int, Layout, Layout, extras.Run]  # an axis, its whole, its part, and where that lies


class Rewriter(Sliding):
    """`graph` takes the real graph's inputs, padded by their `layouts`, and then the `extras`.

    A `growing` result is left in the memory of its input, and only its new place is given.
    """

    def __init__(self, real: Graph, others: Sequence[Graph], additions: Additions) -> None:
        super().__init__(Axes(real, others), additions)
        if self.layouts.keys() & real.writes:
            raise Unpaddable("it writes to an older tensor whose size changes")
        self.growing = {op: op.args[0] for op in real.results if self._pad_alike(op, real)}
        for op in real.ops:
            self.label = op.label
            self.new[op] = self._input(op, real) if op.name == "input" else self._rewrite(op)
        inputs = [*[self.new[op] for op in real.inputs], *[x.op for x in self.extras.values()]]
        roots = real.replaced(self.new)
        writes = {self.new[target]: op for target, op in roots.writes.items()}
        writes |= {self.new[older]: self.new[op] for op, older in self.growing.items()}
        results = [self.new[x.args[1] if x in self.growing else x] for x in real.results]
        self.graph = Graph(inputs, results, roots.kept, writes, roots.checks)

    def _pad_alike(self, result: Op, real: Graph) -> bool:
        """If this is an input with one more place, pad that as far, so that it has room for it."""
        older = self._lengthened(result)
        if older is None or older.name != "input" or real.uses[older] > 1:
            return False
        if real.results.count(result) > 1 or any(x.dtype != result.dtype for x in result.args):
            return False
        if any(len(self._factors(op)[result.params["axis"]]) > 1 for op in (result, older)):
            return False
        _, padded, _, box = self.layouts[result]
        self.layouts[older] = self.layouts[older]._replace(padded=padded, box=box)
        return True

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
                older = self._lengthened(op)
                return self._concat(op) if older is None else self._append(op, older)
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
        arg = float(arg) if dtype.kind == "f" else arg  # such as a count of n² elements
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
        if op.name == "recur":
            return [*args[:4], self._counts(op), args[5]]
        if op.name == "put":
            values, index = self._echoed(op, *args[1:])
            return [args[0], values, self._relocated(index, op, op.params["axis"])]
        if op.name == "put_extreme":  # whose added places meet the first, and never win
            (x, values, index), axes = op.args, range(len(op.args[2].shape))
            neutral = _neutral(op.params["combine"][:3], x.dtype)
            places = self._relocated(self._without(index, axes), x, 0)
            return [args[0], self._without(values, axes, neutral), places]
        if op.name in ("take", "put_add"):
            (x, index), axis = op.args, op.params["axis"]
            places = self._without(index, range(len(index.shape)))
            if op.name == "take":
                return [args[0], self._relocated(places, x, axis)]
            values = self._without(x, range(axis, axis + len(index.shape)))
            return [values, self._relocated(places, op, axis)]
        return args

    def _counts(self, recur: Op) -> Op:
        """No sequence takes part in an added step. Added ones go along, unless they are packed."""
        x, _, _, first, counts, _ = recur.args
        if len(x.shape) == 3:
            for rows in (x, first):
                self._require_one_run(recur, rows, [0])
            return self._without(counts, [0])
        full = constant(np.full(self._shape(counts), self._shape(first)[0]))
        return self._masked(full, 0, self._factors(counts)[0], 0) if self._changes(0, x) else full

    def _echoed(self, put: Op, values: Any, index: Op) -> tuple[Any, Op]:
        """Each added place makes the write before it again, so the last real one still stays."""
        real, after = put.args[2], len(put.shape) - put.params["axis"] - 1
        for axis in [axis for axis in range(len(real.shape)) if self._changes(axis, real)]:
            places = self._extra(extras.echoing, self._layout(self._factors(real)[axis]))
            index = self._take(index, axis, places)
            own = len(np.shape(put.args[1])) - after - len(real.shape) + axis
            if own >= 0 and self._changes(own, put.args[1]):
                values = self._take(values, own, places)
        return values, index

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
        (key, moved), x = self._fixed_cuts(op, op.args[0], op), self.new[op.args[0]]
        cuts = {axis: self._longer_cut(op, axis, whole, part) for axis, whole, part, _ in moved}
        x = self._cut(x, tuple([cuts.get(axis) or item for axis, item in enumerate(key)]))
        for axis, whole, part, run in moved:
            if cuts[axis] is None:
                x = self._take(x, axis, self._extra(extras.sliced, whole, part, run))
        return self._reshaped(x, self._shape(op))

    def _longer_cut(self, op: Op, axis: int, whole: Layout, part: Layout) -> slice | None:
        """A part that starts at one place in all the kin is padded with what comes after it."""
        each = self.axes.cuts(op)[axis][1]
        start, stop = each[0].start, each[0].start + part.padded[0]
        is_one_run = max(len(whole.box), len(part.box)) <= 1 and stop <= whole.padded[0]
        stays = all((x.start, x.step) == (start, 1) for x in each)
        return slice(start, stop) if is_one_run and stays else None

    def _unslice(self, op: Op) -> Op:
        (key, moved), shape = self._fixed_cuts(op, op, op.args[0]), self._shape(op)
        x = self._reshaped(self.new[op.args[0]], _shape_of_part(shape, key, moved))
        for move in moved:
            x = self._spread(x, move, 0)
        return self._op("unslice", [x], shape, x.dtype, key=key, shape=shape)

    def _spread(self, x: Op, move: Move, fill: Any, key: Hashable = None) -> Op:
        """A part, at its places in the whole, with `fill` in the others."""
        axis, whole, part, run = move
        places = self._extra(extras.unsliced, whole, part, run, key=key and ("places", key))
        taken = self._take(x, axis, places)
        is_in = self._extra(extras.is_in, whole, run, key=key and ("is in", key))
        return self._where(is_in, taken, axis, fill)

    def _put_slice(self, op: Op, x: Op, values: Any) -> Op:
        is_array = type(values) is Op
        key, moved = self._fixed_cuts(op, op, op.args[1] if is_array else None)
        if is_array:
            values = self._reshaped(values, _shape_of_part(x.shape, key, moved))
        if not moved:
            return self._op(op.name, [x, values], x.shape, op.dtype, key=key)
        part = self._cut(x, key)
        new = self._put(op, part, values, moved) if is_array else self._fill(part, values, moved)
        return new if part is x else self._op(op.name, [x, new], x.shape, op.dtype, key=key)

    def _put(self, op: Op, x: Op, values: Op, moved: list[Move]) -> Op:
        """Each added place writes again what the first real one does, so none does any harm."""
        (axis, whole, part, run), *others = moved
        places = self._extra(extras.sliced, whole, part, run)
        if len({len(each) for each in self.axes.cuts(op)[axis][1]}) > 1:
            values = self._take(values, axis, self._extra(extras.repeating, part))
        if others:
            values = self._put(op, self._take(x, axis, places), values, others)
        return self._op("put", [x, values, places], x.shape, x.dtype, axis=axis)

    def _fill(self, x: Op, number: Any, moved: list[Move]) -> Op:
        made = number
        for axis, whole, _, run in moved:
            mask = self._extra(extras.is_in, whole, run)
            is_written = self._reshaped(mask, mask.shape + (1,) * (len(x.shape) - axis - 1))
            made = self._op("where", [is_written, made, x], x.shape, x.dtype)
        return cast(Op, made)

    def _fixed_cuts(self, op: Op, whole: Op, part: Op | None) -> tuple[Key, list[Move]]:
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

    def _lengthened(self, op: Op) -> Op | None:
        """For a concat that adds one place to the end of a size that changes, the first piece."""
        if op.name != "concat" or len(op.args) != 2 or op not in self.axes.touched:
            return None
        (older, last), axis = op.args, op.params["axis"]
        adds_one = last.shape[axis] == 1 and not self._changes(axis, last)
        return older if adds_one and older.size and self._changes(axis, older) else None

    def _append(self, op: Op, older: Op) -> Op:
        """Its readers can pick from the two pieces, with no joined copy in between."""
        axis = op.params["axis"]
        factors = self._factors(op)[axis], self._factors(older)[axis]
        whole, part = map(self._layout, factors)
        if op in self.growing:
            place = self._extra(
                extras.places, whole, (older.shape[axis], 1, 1), key=("end", factors)
            )
            args = [self.new[older], self.new[op.args[1]], place]
            return self._op("put", args, self._shape(op), op.dtype, axis=axis)
        move = axis, whole, part, extras.run_of(range(older.shape[axis]))
        return self._spread(self.new[older], move, self.new[op.args[1]], key=factors)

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


def _shape_of_part(whole: Shape, key: Key, moved: list[Move]) -> Shape:
    sizes = dict(enumerate(shape_at(whole, key)))
    sizes |= {axis: part.padded[0] for axis, _, part, _ in moved}
    return tuple(sizes.values())


def _neutral(reduction: str, dtype: np.dtype[Any]) -> Any:
    """The value that changes nothing in a sum, or that never wins against a real one."""
    if reduction == "sum":
        return 0
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return low if reduction.endswith("max") else high
