"""From a graph to statements over buffers.

An elementwise operation or a view only builds up a formula. A formula is stored when a product
needs it in memory, or when leaving it would mean computing it more than once:

    h = x @ w                     t1[i, j] = Σ x[i, k]·w[k, j]
    e = exp(h + b)        ->      t2[i, j] = exp(t1[i, j] + b[j])
    y = e / sum(e)                t3[i] += t2[i, j]
                                  y[i, j] = t2[i, j] / t3[i]
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ...core.primitive import Kind
from ...core.tape import Op
from ..graph import Graph
from ..machine import Machine
from . import convolution, placing, recurrence, scans
from .dots import dots
from .elementwise import elementwise, first_extreme, is_elementwise, noise
from .expressions import INT64, Access, Buffer, Lazy, allocate, cast, from_array
from .expressions import memory_order as order_of
from .in_place import InPlace, slice_put_back
from .kernels import Foreign, Kernel
from .products import matmul, reads_formula
from .repeats import Products
from .statements import LARGEST_FORMULA, Statements, filled

MANY = 64  # pieces of a buffer, or readers of a value
COMBINES = {"sum": "add", "max": "maximum", "min": "minimum"}
PRODUCTS = ("matmul", "conv", "conv_input_grad", "conv_weight_grad")
LOWERED = {
    *(*COMBINES, "input", "constant", "argmax", "argmin", "noise"),
    *("concat", "unslice", "unslices", "put_slice", "unwindows", "check_index", "take", "put"),
    *("put_add", "reshape", "permute", "broadcast", "slice", "windows", "cumsum", "argtop"),
    *("put_extreme", "recur"),
}


def is_lowered(op: Op) -> bool:
    """Whether machine code can compute this, or NumPy has to."""
    if op.name == "concat":
        return all(piece.dtype == op.dtype for piece in op.sources)
    for arg in op.args:  # capture asks too, and there every call of Python code is traced
        if type(arg) is Op and 0 in arg.shape:
            return False
    if op.name in PRODUCTS:
        return op.dtype.kind == "f" and op.args[0].dtype == op.args[1].dtype
    return op.name in LOWERED or is_elementwise(op)


@dataclass
class Lowered:
    kernels: list[Kernel]
    kept: list[Lazy]  # where each of `graph.kept` is
    failed: Buffer


def lower(graph: Graph, machine: Machine, threads: int) -> Lowered:
    """The arrays of a call are numbered: first the inputs, then the results."""
    lowering = _Lowering(graph, machine, threads, InPlace(graph, is_allowed=True))
    lowered = lowering.run()
    if lowering.in_place.targets and _fails_after_writing(lowered, graph):
        return _Lowering(graph, machine, threads, InPlace(graph, is_allowed=False)).run()
    return lowered


def _fails_after_writing(lowered: Lowered, graph: Graph) -> bool:
    kernels = [x for x in lowered.kernels if type(x) is not Foreign or x.op in graph.checks]
    written = [access.buffer for kernel in kernels for access in kernel.writes]
    first = next((i for i, buffer in enumerate(written) if buffer.is_state), len(written))
    return lowered.failed in written[first:]


class _Lowering:
    def __init__(self, graph: Graph, machine: Machine, threads: int, in_place: InPlace) -> None:
        self.graph, self.threads, self.in_place = graph, threads, in_place
        self.added = {in_place.terms_of(op) for op in in_place.steps}  # lowered with their sums
        self.out = Statements(machine)
        self.uses, self.products = graph.uses, Products(self.out)
        # One rate serves many weights, and one bias many time steps.
        self.broadcast = functools.cache(Lazy.broadcast)
        self.assembled: set[Buffer] = set()  # from MANY pieces
        self.values = {op: self.input(op, slot) for slot, op in enumerate(graph.inputs)}
        # Storing these at once, laid out as their destination is, makes the last copy free.
        self.orders: dict[Op, Any] = dict.fromkeys(graph.kept)
        self.orders |= {op: range(len(op.shape)) for op in graph.results}
        self.orders |= {
            op: order_of(self.values[x].access.strides) for x, op in graph.writes.items()
        }

    def input(self, op: Op, slot: int) -> Lazy:
        strides = op.params["strides"]
        if 1 in op.shape or 0 in op.shape:
            strides = tuple(
                [x if size > 1 else 0 for size, x in zip(op.shape, strides, strict=True)]
            )
        buffer = Buffer(op.size, op.dtype, slot, is_state=True)
        return Lazy.of(op.shape, Access(buffer, 0, strides))

    def run(self) -> Lowered:
        slots = defaultdict[Op, list[int]](list)
        for slot, op in enumerate(self.graph.results, len(self.graph.inputs)):
            slots[op].append(slot)
        for op in [op for op in self.in_place.ops if op.name != "input" and op not in self.added]:
            self.out.label = op.label
            value = self.compute(op) if is_lowered(op) else self.foreign(op)
            if op in self.in_place.steps:
                self.out.copies.clear()  # some may be of the old values
            elif op in self.in_place.early:
                value = self.own(value)
            if not value.is_stored and (op in self.orders or self.worth_storing(op, value)):
                value = self.out.copy(value, self.orders.get(op))
            is_crowded = len(op.args) > MANY or self.uses[op] > MANY
            self.values[op] = self.gathered(op, value) if is_crowded else value
            for slot in slots.pop(op, ()):  # at once, as it may be read while the rest goes on
                self.result(self.values[op], slot)
        self.out.label = ""
        for op, places in slots.items():  # which are inputs
            for slot in places:
                self.result(self.values[op], slot)
        kept = [self.own(self.values[op]) for op in self.graph.kept]
        for value in kept:
            value.access.buffer.kept = True
        self.write_inputs()
        return Lowered(self.out.kernels, kept, self.out.failed.buffer)

    def gathered(self, op: Op, value: Lazy) -> Lazy:
        """Each of n readers would wait for each of n pieces. With a copy between, it is 2n."""
        if len(op.args) > MANY and value.is_stored:
            self.assembled.add(value.access.buffer)
        if self.uses[op] <= MANY or op in self.in_place.steps:
            return value
        is_assembled = any(x.buffer in self.assembled for x in value.expr.reads)
        return self.out.copy(value) if is_assembled else value

    def worth_storing(self, op: Op, value: Lazy) -> bool:
        """Doing a little arithmetic again costs less than another trip through memory."""
        work, reads = value.cost, value.expr.reads
        if work > LARGEST_FORMULA or len(reads) > 32:
            return True
        if self.uses[op] == 1:
            return False
        if value.size == 1:
            return work > 16
        is_large = value.size * value.dtype.itemsize > 1.5 * self.out.machine.cache
        return (
            work > (8 if is_large else 3)
            or sum(read.span(value.shape) == value.size for read in reads) > 1
        )

    def stored(self, op: Op) -> Lazy:
        """Store what `op` is a rearrangement of, so that its other readers gain too."""
        chain = [op]
        while not self.values[chain[-1]].is_stored and chain[-1].name in ("reshape", "permute"):
            chain.append(chain[-1].args[0])
        base = chain.pop()
        self.values[base] = self.out.stored(self.values[base])
        for view in reversed(chain):
            self.values[view] = self.out.stored(self.compute(view))
        return self.values[op]

    def repeated(self, op: Op) -> Lazy:
        """The value of an operand of which each element will be read many times."""
        value = self.values[op]
        return self.stored(op) if value.size > 1 and value.cost > 2 else value

    def operand(self, arg: Any, reader: Op) -> Any:
        if type(arg) is not Op:
            return arg
        if arg.shape == reader.shape:
            return self.values[arg]
        value = self.repeated(arg) if arg.size < reader.size else self.values[arg]
        return self.broadcast(value, reader.shape)

    def lazy(self, arg: Any, like: Op) -> Lazy:
        """An array or a number that is to be put into an array of the dtype of `like`."""
        if type(arg) is not Op:
            return filled((), arg, like.dtype)
        return Lazy(arg.shape, cast(self.values[arg].expr, like.dtype))

    def compute(self, op: Op) -> Lazy:
        out, params = self.out, op.params
        if op.name == "constant":
            return from_array(params["array"])
        if op in self.in_place.steps and (terms := self.in_place.terms_of(op)):
            whole, (values, index) = self.values[self.in_place.steps[op]], terms.args
            where = self.values[index], terms.params["axis"]
            return placing.scatter(out, whole, self.values[values], *where, "add")
        if op in self.in_place.steps and slice_put_back(op):
            return self.values[op.args[0]]
        if is_elementwise(op):
            return elementwise(out, op, [self.operand(arg, op) for arg in op.args])
        if op.kind is Kind.VIEW:
            return self.view(op)
        first = self.values.get(op.args[0]) or self.lazy(op.args[0], op)
        match op.name:
            case "sum" | "max" | "min":
                return out.reduce(COMBINES[op.name], first, params["axes"])
            case "argmax" | "argmin":
                return first_extreme(out, COMBINES[op.name[3:]], first, params["axis"])
            case "matmul":
                return self.matmul(*op.args)
            case "conv" | "conv_input_grad" | "conv_weight_grad":
                result: Lazy = getattr(convolution, op.name)(
                    out, first, self.values[op.args[1]], **params
                )
                return result
            case "cumsum" | "argtop":
                scanned: Lazy = getattr(scans, op.name)(out, first, **params)
                return scanned
            case "recur":
                args: Any = map(self.values.get, op.args)
                return recurrence.recur(out, self.threads, *args, **params)
            case "noise":
                return noise(out, first, op.shape)
            case "check_index":
                return self.check(first, params["low"], params["high"])
        return self.place(op, first)

    def view(self, op: Op) -> Lazy:
        source, params = op.args[0], op.params
        x = self.repeated(source) if op.size > source.size else self.values[source]
        match op.name:
            case "reshape":
                return self.out.reshape(x, op.shape)
            case "permute":
                return x.permute(params["axes"])
            case "broadcast":
                return x.broadcast(op.shape)
            case "slice":
                return x.slice(params["key"])
        return x.windows(op.shape, params["stride"], params["dilation"])

    def place(self, op: Op, first: Lazy) -> Lazy:
        out, params, index = self.out, op.params, op.args[-1]
        match op.name:
            case "concat":
                pieces = [self.values[piece] for piece in op.args if piece.size]
                return placing.concat(out, pieces, params["axis"], op.shape)
            case "unslice" | "unslices":
                keys = params.get("keys") or [params["key"]]
                return placing.unslices(out, [self.lazy(x, op) for x in op.args], keys, op.shape)
            case "unwindows":
                return placing.unwindows(out, first, op.shape, params["stride"], params["dilation"])
            case "take":
                x = self.stored(op.args[0])
                return placing.indexed(out, x, self.values[index], params["axis"])
            case "put_add":
                zeros = out.copy(filled(op.shape, 0, op.dtype))
                return placing.scatter(out, zeros, first, self.values[index], params["axis"], "add")
        whole, values = self.writable(op), self.lazy(op.args[1], op)
        if op.name in ("put", "put_extreme"):
            where = self.values[index], params.get("axis", 0)
            return placing.scatter(out, whole, values, *where, params.get("combine"))
        out.assign(whole.slice(params["key"]), values)
        return whole

    def writable(self, write: Op) -> Lazy:
        """A buffer with what is written to: in a series of writes, the one that the last made."""
        op, *others = write.args
        is_spare = op.name in ("put", "put_slice") and self.uses[op] == 1 and op not in others
        if write in self.in_place.steps or (is_spare and op not in self.in_place.steps):
            return self.values[op]
        return self.out.copy(self.values[op])

    def matmul(self, a: Op, b: Op) -> Lazy:
        if a.shape[-1] == 1:  # an outer product is a formula
            return matmul(self.out, self.repeated(a), self.repeated(b), self.uses[b])
        if reads_formula(self.out, self.values[a], self.values[b], self.uses[b]):
            return dots(self.out, self.stored(a), self.values[b])
        is_cold = b.base.name == "input" and self.uses[b.base] == self.uses[b] == 1
        return self.products.matmul(self.stored(a), self.stored(b), self.uses[b], is_cold)

    def check(self, index: Lazy, low: int, high: int) -> Lazy:
        out, wide = self.out, Lazy(index.shape, cast(index.expr, INT64))
        out.check(out.apply("or", out.apply("lt", wide, low), out.apply("le", high, wide)))
        return index

    def foreign(self, op: Op) -> Lazy:
        def plain(arg: Op) -> Lazy:
            return self.out.copy(self.values[arg], range(len(arg.shape)))

        args = [plain(arg) if type(arg) is Op else arg for arg in op.args]
        result = allocate(op.shape, op.dtype)
        self.out.kernels.append(Foreign(op, args, result, self.out.failed))
        return result

    def own(self, value: Lazy) -> Lazy:
        """The value in memory that neither the caller nor a later write can change."""
        if value.is_stored and (value.access.buffer.is_temporary or value.access.buffer.kept):
            return value
        return self.out.copy(value)

    def result(self, value: Lazy, slot: int) -> None:
        """Make the buffer of the value the result's array, if it is laid out as that is."""
        target = allocate(value.shape, value.dtype)
        if value.is_stored and value.access[1:] == target.access[1:]:
            buffer = value.access.buffer
            if buffer.is_temporary and buffer.size == value.size:
                buffer.slot = slot
                return
        target.access.buffer.slot = slot
        self.out.assign(target, value)

    def write_inputs(self) -> None:
        """Every new value is complete before any old one is lost. Fusion removes the copies."""
        writes = {x: op for x, op in self.graph.writes.items() if x not in self.in_place.targets}
        values = {target: self.own(self.values[op]) for target, op in writes.items()}
        for target, value in values.items():
            self.out.assign(self.values[target], value)
