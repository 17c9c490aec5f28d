"""The switches of one thread: whether gradients are recorded, and who is watching.

The compiler, `debug`, anomaly detection, gradient checks and `vmap` are all `Watcher`s. With
none installed, each costs an operation one test of an empty tuple.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar
from weakref import WeakValueDictionary

import numpy as np

if TYPE_CHECKING:
    from ..compiler.paths.deferrer import Deferrer
    from ..compiler.quick import Quick
    from .dtypes import Array
    from .node import Node
    from .primitive import Primitive
    from .storage import Cell
    from .tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Undo = Callable[[], object]


class Watcher:
    """Is told what its thread does inside `with watching(watcher)`. Override what you need.

    While anyone watches, everything goes through primitives: backward passes, writes and
    optimizers too. An array that a watcher holds never changes, unless `from_numpy` shares it,
    so `id(array)` identifies a value.
    """

    batches = False  # if set, each tensor stands for many, so `x[i]` picks by i and is no view
    keeps_graph = False  # if set, nodes keep all their arrays, and `backward` frees nothing

    def foresee(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
        """What to go on with in place of computing this, if nobody else watches or needs values."""
        return None

    def repeat(self, key: object, call: Callable[[], Any], args: Sequence[Any]) -> Any:
        """Make a call of `repeat`, if nobody else watches."""
        return call()

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        """`out = op.forward(*args, **params)` was computed. `parents` are the args' histories."""

    def on_node(self, node: Node) -> None:
        """An operation was added to the graph."""

    def on_backward(self, node: Node, gradient: Any) -> None:
        """The whole gradient of `node` is known, and is about to be passed to its parents."""

    def on_backward_done(self, node: Node, gradients: Sequence[Any]) -> None:
        """`node` gave these gradients to its parents (None where none was wanted)."""

    def takes_in_place(self, total: Array, key: Any, gradient: Array) -> bool:
        """Whether backward may now do `total[key] += gradient`, which nobody else watches."""
        return False

    def on_new(self, tensor: Tensor) -> None:
        """A tensor was made, as a result or as an alias of another."""

    def on_read(self, tensor: Tensor) -> None:
        """A tensor is about to be used."""

    def on_write(self, cell: Cell, array: Array) -> None:
        """The contents of `cell` are about to become `array`."""

    def on_grad(self, tensor: Tensor, *, write: bool) -> None:
        """`tensor.grad` is about to be read or replaced."""

    def on_change(self, tensor: Tensor, what: str) -> None:
        """Something other than the values of `tensor` is about to change, such as its history."""

    def on_detach(self, tensor: Tensor) -> None:
        """`tensor` is about to be used without its history."""

    def on_escape(self, tensor: Tensor, how: str) -> None:
        """The values of `tensor` are about to decide something outside the graph."""

    def on_wrapping(self) -> None:
        """What follows goes by the remainder of a larger number by a size, which is erratic."""

    def on_consult(self, container: Any, ignore: tuple[str, ...]) -> None:
        """What the library does next depends on this list or dict, but for the keys `ignore`."""

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> Watcher | None:
        """`host` is about to call its function, which only the watcher returned here will see."""
        return None

    def on_host(
        self, function: Callable[[], Any], checkpoint: Callable[[], Undo] | None, result: Any
    ) -> None:
        """`host(function, checkpoint)` gave `result`."""

    def on_result(self, call: Call, args: Sequence[Any], result: Any) -> None:
        """A composite or a custom Function, which was not called by another, is about to return."""

    def on_module(self, module: Any, *, entering: bool) -> None:
        """The forward pass of a module begins or ends."""


class Onlooker(Protocol):
    """Is handed its thread's backward passes and compiled calls, to make them itself.

    Unlike a watcher it sees no operation, so deferral and replay go on.
    """

    def wants(self, roots: Any) -> bool:
        """Whether it is to be handed the pass from these tensors."""

    def backward(self, run: Callable[[], None], roots: Any) -> None: ...
    def compiled(self, step: Any, args: Any, kwargs: Any) -> Any: ...


class Call:
    """One call of a composite. The nodes that it makes share this object."""

    __slots__ = ("name",)
    name: str


class UsersCall(Call):
    """One call of a custom Function, inside which the code is the user's."""

    __slots__ = ()


NAP = 1000  # operations that a thread runs eagerly before it looks for a loop to defer
HEAVY = 1 << 13  # elements of a result that count as one more operation of the first nap


class _State(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.watchers: tuple[Watcher, ...] = ()
        self.call: Call | None = None
        self.onlooker: Onlooker | None = None
        self.makes_meta = False  # whether the default device is the meta device
        # Is handed the next backward pass, to average its gradients over the ranks:
        self.exchange: Callable[[Callable[[], None], bool], None] | None = None
        # For `deferral.py`:
        self.engine: Deferrer | None = None
        self.deferrer: Deferrer | None = None  # the engine, while calls are to be offered to it
        self.quick: type[Quick] | None = None  # machine code for the Python round an operation
        self.eager_depth = 0  # how many blocks of `eager()` are open
        self.in_unison = False
        self.ran = self.reported = 0  # operations that NumPy has computed
        self.turn_began = 0  # that count when the last backward pass ended
        self.alarm: float = NAP  # the count at which the engine is woken


state = _State()
engines: WeakValueDictionary[int, Deferrer] = WeakValueDictionary()  # of all threads


running: dict[Any, object] = {}  # the run of machine code that other threads are finishing, if any


def finish_running() -> None:
    for run in [*running]:
        run.wait()


def settle(why: str) -> None:
    """Set off the work that this thread has put off."""
    if state.engine is not None:
        state.engine.segment.flush(why)


@contextmanager
def all_settled(why: str) -> Iterator[None]:
    """Inside the block, no thread has work that is put off."""
    with ExitStack() as stack:
        for reference in engines.valuerefs():
            if (engine := reference()) is not None:
                stack.enter_context(engine.lock)
                engine.segment.flush(why)
        yield


def finish_all(why: str) -> None:
    """Return once all that this thread has put off is done."""
    settle(why)
    finish_running()


# NumPy warns of overflow and 0/0, and PyTorch does not. `np.errstate` costs as much as a small
# operation; `quiet().run(f)`, in a context where it is already set, costs next to nothing. Each
# call takes a copy, as a context cannot be entered twice, and a signal handler or a finalizer may
# start an operation in the middle of another.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy


@contextmanager
def watched_by(watchers: tuple[Watcher, ...]) -> Iterator[None]:
    """Inside the block exactly these watch; `watched_by(())` hides it from all."""
    if watchers and not state.watchers:
        finish_all("a tool that watches every operation")
    before, state.watchers = state.watchers, watchers
    try:
        yield
    finally:
        state.watchers = before


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Add a watcher for the length of the block. Any that is switched on inside it stays on."""
    with watched_by((*state.watchers, watcher)):
        yield
        others = tuple(each for each in state.watchers if each is not watcher)
    state.watchers = others


def graph_is_kept() -> bool:
    """Whether a watcher wants the graph left whole."""
    return any(watcher.keeps_graph for watcher in state.watchers)


def host(function: Callable[[], R], checkpoint: Callable[[], Undo] | None = None) -> R:
    """Call `function`, which a compiled step must call afresh each time, and not freeze.

    This is how random draws and learning rates enter a graph. `function` returns a new array,
    or None, and touches no tensor. If it changes anything, `checkpoint()` returns a function
    that puts things back, for a compiled step that has to start again.
    """
    if not state.watchers:
        return function()
    deputies = [watcher.before_host(checkpoint) for watcher in state.watchers]
    with watched_by(tuple(filter(None, deputies))):
        result = function()
    for watcher in state.watchers:
        watcher.on_host(function, checkpoint, result)
    return result


def repeat(key: object, call: Callable[[], R], args: Sequence[Any]) -> R:
    """Make a call that gives a list of Values or None. All with this key do the same to `args`."""
    watchers = state.watchers
    given: R = watchers[0].repeat(key, call, args) if len(watchers) == 1 else call()
    return given


def consult(container: Any, ignore: tuple[str, ...] = ()) -> None:
    """Declare that library code depends on the items of a list or dict that users can change.

    Of the keys in `ignore`, which host functions read afresh, it asks only whether they are zero.
    """
    for watcher in state.watchers:
        watcher.on_consult(container, ignore)
