"""The native code that runs a table, and that shares its stages with worker threads.

A table is an array of 64-bit words, which hold numbers and addresses:

    header   threads, arrays, scratch start, scratch size, (parts, threaded, starts)..., 0
    starts   for each part, the address of its first call
    calls    (ticks, words, pointers, (array, offset)..., function, numbers...)..., 0, 0

where `words` counts the function and its numbers.

One thread leads a call through its stages. For a threaded one it posts a ticket, and every thread
claims parts: first its own, then any that are left. Parts are fixed, so who runs them does not
change the result, and a worker that is asleep or descheduled holds nobody up until it has claimed
one. Only one caller has the workers at a time. Another runs all its parts itself.

With `run` the caller leads. `start` offers the lead to the first worker and returns, and `wait`
helps as a worker would.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ..codegen.builder import Int
from ..codegen.jit import host_triple
from ..plan.schedule import MOST_PARTS
from .words import Words

MOST_THREADS, MOST_POINTERS = 64, 512
THREADS, ARRAYS, SCRATCH_START, SCRATCH_SIZE, STAGES = range(5)

# The words of the pool. What different threads write is 128 bytes apart.
LINE = 16
TICKET, JOB_STARTS, JOB_CALL = range(3)  # a ticket is serial << 24 | threads << 12 | parts
OFFER = 3  # a call that has no leader yet
DONE, BUSY = LINE, 2 * LINE
# Addresses of functions, of which the last four let go of the GIL, take it back, and make and read
# an int.
YIELD, WAIT, WAKE, LEAVE, RETURN, MAKE_INT, READ_INT = range(3 * LINE, 3 * LINE + 7)
ASLEEP = 4 * LINE  # one word for each thread
LOCKS = ASLEEP + MOST_THREADS
# For each part, twice the serial of the last ticket that claimed it, plus 1 if its owner came.
CLAIMS = LOCKS + MOST_THREADS
POOL_WORDS = CLAIMS + MOST_PARTS * LINE

# The words of one call: then comes the address of each array's data.
CALL_TABLE, CALL_TIMED, CALL_SHARES, CALL_PROGRESS, CALL_ARRAYS = range(5)
# Its progress is the number of stages that have passed, until it is one of these.
OVER = 1 << 20
REDOING = OVER + 1  # by NumPy, which a debugger may interrupt to wait for the call
FAILED = 2 * OVER  # plus those stages, if it has stopped at a check

# A waiting thread looks SPINS times, yields, and after YIELDS sleeps. That is some milliseconds, to
# outlast the Python between two steps: waking takes longer than a small step.
SPINS, YIELDS = 128, 1000


class _Words(Words):
    """With the pool, whose words the threads share."""

    pool = "ptrtoint (ptr @pool to i64)"

    def get(self, base: Int, index: Int = 0) -> str:
        return self.value(f"load atomic i64, ptr {self.word(base, index)} acquire, align 8")

    def set(self, base: Int, index: Int, value: Int) -> None:
        self.do(f"store atomic i64 {value}, ptr {self.word(base, index)} release, align 8")

    def swap(self, how: str, index: Int, value: Int, base: Int = pool) -> str:
        """Change a word atomically. Returns what it was."""
        return self.value(f"atomicrmw {how} ptr {self.word(base, index)}, i64 {value} seq_cst")

    def ask(self, function: int, *args: str) -> str:
        """Call one of the pool's functions, which returns an address."""
        return self.invoke(self.get(self.pool, function), *args, returns="i64")

    def own(self, function: str, *args: Int) -> None:
        self.do(f"call void @{function}({', '.join(f'i64 {arg}' for arg in args)})")

    def take_offer(self, thread: int) -> None:
        with (
            self.when(self.compare(self.get(self.pool, OFFER), "ne", 0)),
            self.when(self.compare(call := self.swap("xchg", OFFER, 0), "ne", 0)),
        ):
            self.own("lead", call, thread)

    def ticks(self) -> str:
        return self.call("i64", "llvm.readcyclecounter")

    def wait(self, thread: Int, waiting: Callable[[], str]) -> None:
        """Spin while `waiting`, then let others have the core, then sleep until woken."""
        looks = self.local(0)
        with self.while_(waiting):
            count = self.op("add", self.read(looks), 1)
            self.put(looks, count)
            if host_triple().startswith("x86"):
                self.call("void", "llvm.x86.sse2.pause")
            with self.when(self.compare(self.op("urem", count, SPINS), "eq", 0)):
                self.invoke(self.get(self.pool, YIELD))
            with self.when(self.compare(count, "sgt", SPINS * YIELDS)):
                self.sleep(thread, waiting)

    def sleep(self, thread: Int, waiting: Callable[[], str]) -> None:
        """A thread's lock is held, but for the moment between a `wake` and the end of its sleep.

        To release a free lock is fatal. So whoever lowers another's flag releases the lock once,
        and the sleeper acquires it once, unless it has lowered the flag itself.
        """
        flag, sleeps = self.linear(ASLEEP, [(thread, 1)]), self.local(1)
        self.swap("xchg", flag, 1)
        self.do("fence seq_cst")
        # The waker may have looked before the flag was up.
        with self.when(self.value(f"xor i1 {waiting()}, true")):
            self.put(sleeps, self.op("xor", self.swap("xchg", flag, 0), 1))
        with self.when(self.compare(self.read(sleeps), "ne", 0)):
            lock = self.get(self.pool, self.linear(LOCKS, [(thread, 1)]))
            self.invoke(self.get(self.pool, WAIT), f"i64 {lock}", "i32 1")

    def wake(self, thread: Int) -> None:
        flag = self.linear(ASLEEP, [(thread, 1)])
        with (
            self.when(self.compare(self.get(self.pool, flag), "ne", 0)),
            self.when(self.compare(self.swap("xchg", flag, 0), "ne", 0)),
        ):
            lock = self.get(self.pool, self.linear(LOCKS, [(thread, 1)]))
            self.invoke(self.get(self.pool, WAKE), f"i64 {lock}")


def _part(code: _Words) -> str:
    """Make the calls of one part."""
    table, timed = (
        code.get("%call", CALL_TABLE),
        code.compare(code.get("%call", CALL_TIMED), "ne", 0),
    )
    own = code.op("mul", code.get(table, SCRATCH_SIZE), "%thread")
    scratch = code.op("add", code.get("%call", CALL_ARRAYS), code.get(table, SCRATCH_START))
    scratch = code.op("add", scratch, own)
    pointers, cursor, began = (
        code.stack(f"[{MOST_POINTERS} x i64]"),
        code.local("%first"),
        code.local(0),
    )
    with code.while_(lambda: code.compare(code.fixed(code.read(cursor), 1), "ne", 0)):
        entry = code.read(cursor)
        count = code.fixed(entry, 2)
        with code.loop(0, count) as i:
            array, offset = (code.fixed(entry, code.linear(n, [(i, 2)])) for n in (3, 4))
            data = code.fixed("%call", code.linear(CALL_ARRAYS, [(array, 1)]))
            base = code.select(code.compare(array, "slt", 0), scratch, data)
            slot = code.value(f"getelementptr i64, ptr {pointers}, i64 {i}")
            code.put(slot, code.op("add", base, offset))
        own_words = code.linear(entry, [(3, 8), (count, 16)])
        code.put(cursor, code.linear(own_words, [(code.fixed(entry, 1), 8)]))
        with code.when(timed):
            code.put(began, code.ticks())
        code.invoke(code.fixed(own_words), f"ptr {pointers}", f"ptr {code.word(own_words, 1)}")
        with code.when(timed):
            code.set(entry, 0, code.op("sub", code.ticks(), code.read(began)))
    code.do("ret void")
    return code.text("void @part(i64 %first, i64 %call, i64 %thread)")


def _claim(code: _Words) -> str:
    """Run the free parts in one thread's share: rising if that is this thread, and else falling.

    Whatever another thread writes is slow to reach, so it looks at few claims, and reports once.
    """
    mark = code.op("shl", code.op("lshr", "%ticket", 24), 1)
    is_own, done = code.compare("%owner", "eq", "%thread"), code.local(0)
    left = code.local(code.op("sub", "%stop", "%first"))
    with code.while_(lambda: code.compare(code.read(left), "sgt", 0)):
        rising = code.op("sub", "%stop", code.read(left))
        code.put(left, after := code.op("sub", code.read(left), 1))
        part = code.select(is_own, rising, code.op("add", "%first", after))
        claim = code.linear(CLAIMS, [(part, LINE)])
        seen = code.local(code.get(code.pool, claim))
        with code.when(code.compare(code.read(seen), "slt", mark)):
            code.put(seen, code.swap("max", claim, code.op("or", mark, code.select(is_own, 1, 0))))
        with code.when(code.compare(code.read(seen), "slt", mark)):
            # The stage cannot end without this part, so the job is still the ticket's.
            start = code.get(code.get(code.pool, JOB_STARTS), part)
            code.own("part", start, code.get(code.pool, JOB_CALL), "%thread")
            code.put(done, code.op("add", code.read(done), 1))
        with code.when(code.compare(code.read(seen), "sgt", mark)):  # the owner has come this far
            code.put(left, 0)
    with (
        code.when(code.compare(count := code.read(done), "ne", 0)),
        code.when(code.compare(code.swap("sub", DONE, count), "eq", count)),
    ):
        code.wake(0)  # the leader is one of these two
        code.wake(1)
    code.do("ret void")
    return code.text("void @claim(i64 %ticket, i64 %first, i64 %stop, i64 %owner, i64 %thread)")


def _help(code: _Words) -> str:
    """Run every part of a ticket that nobody has claimed, its own first."""
    parts = code.op("and", "%ticket", 0xFFF)
    threads = code.op("and", code.op("lshr", "%ticket", 12), 0xFFF)
    with code.loop(0, threads) as i:
        owner = code.op("urem", code.linear("%thread", [(threads, 1), (i, -1)]), threads)
        first, stop = (
            code.op("udiv", code.op("mul", code.op("add", owner, n), parts), threads)
            for n in (0, 1)
        )
        code.own("claim", "%ticket", first, stop, owner, "%thread")
    code.do("ret void")
    return code.text("void @help(i64 %ticket, i64 %thread)")


def _work(code: _Words) -> str:
    """What a worker does for ever."""
    seen, is_first = code.local(code.get(code.pool, TICKET)), code.compare("%thread", "eq", 1)

    def idle() -> str:
        ticket = code.get(code.pool, TICKET)
        unwanted = code.compare(
            code.op("and", code.op("lshr", ticket, 12), 0xFFF), "sle", "%thread"
        )
        is_old = code.value(f"or i1 {code.compare(ticket, 'eq', code.read(seen))}, {unwanted}")
        offer = code.select(is_first, code.get(code.pool, OFFER), 0)
        return code.value(f"and i1 {is_old}, {code.compare(offer, 'eq', 0)}")

    with code.while_(lambda: "true"):
        code.wait("%thread", idle)
        with code.when(is_first):
            code.take_offer(1)
        ticket = code.get(code.pool, TICKET)
        code.put(seen, ticket)
        with code.when(
            code.compare(code.op("and", code.op("lshr", ticket, 12), 0xFFF), "sgt", "%thread")
        ):
            code.own("help", ticket, "%thread")
    code.do("ret void")
    return code.text("void @work(i64 %thread)")


def _share(code: _Words) -> str:
    """Run the parts of a stage together with the workers."""
    code.set(code.pool, JOB_STARTS, "%starts")
    code.set(code.pool, JOB_CALL, "%call")
    code.set(code.pool, DONE, "%parts")
    serial = code.op("add", code.op("lshr", code.get(code.pool, TICKET), 24), 1)
    ticket = code.linear("%parts", [(serial, 1 << 24), ("%threads", 1 << 12)])
    code.swap("xchg", TICKET, ticket)
    with code.loop(0, "%threads") as thread:
        code.wake(thread)
    code.own("help", ticket, "%thread")
    code.wait("%thread", lambda: code.compare(code.get(code.pool, DONE), "ne", 0))
    code.do("ret void")
    return code.text("void @share(i64 %parts, i64 %starts, i64 %call, i64 %threads, i64 %thread)")


def _lead(code: _Words) -> str:
    """Go through the stages, or up to one that fails a check."""
    table, arena = code.get("%call", CALL_TABLE), code.get("%call", CALL_ARRAYS)
    threads, shares = code.get(table, THREADS), code.get("%call", CALL_SHARES)
    cursor, count = code.local(code.linear(table, [(STAGES, 8)])), code.local(0)

    def more() -> str:
        unfinished = code.compare(code.get(code.read(cursor)), "ne", 0)
        return code.value(f"and i1 {unfinished}, {code.compare(code.get(arena), 'eq', 0)}")

    with code.while_(more):
        code.set("%call", CALL_PROGRESS, passed := code.read(count))
        code.put(count, code.op("add", passed, 1))
        parts, threaded, starts = (code.get(code.read(cursor), n) for n in range(3))
        together = code.op("and", threaded, shares)
        with code.when(code.compare(together, "ne", 0)):
            code.own("share", parts, starts, "%call", threads, "%thread")
        with code.when(code.compare(together, "eq", 0)), code.loop(0, parts) as part:
            code.own("part", code.get(starts, part), "%call", "%thread")
        code.put(cursor, code.linear(code.read(cursor), [(3, 8)]))
    failed = code.op("add", code.get("%call", CALL_PROGRESS), FAILED)
    last = code.select(code.compare(code.get(arena), "eq", 0), OVER, failed)
    code.swap("xchg", CALL_PROGRESS, last, "%call")
    code.wake(0)
    code.do("ret void")
    return code.text("void @lead(i64 %call, i64 %thread)")


class _Entry(_Words):
    """A function for Python. Each gives the progress of its call."""

    def data(self, objects: Int, position: Int) -> str:
        """The first field of an array is that address."""
        return self.fixed(self.fixed(objects, position), object.__basicsize__ // 8)

    def integer(self, position: int) -> str:
        return self.ask(READ_INT, f"i64 {self.fixed('%args', position)}")

    def begin(self, call: str, table: str, timed: Int) -> str:
        """Fill in a call. Returns whether it has got the workers."""
        # A list ends with the address of its items, and their room.
        items = self.fixed(self.fixed("%args", 2), list.__basicsize__ // 8 - 2)
        with self.loop(0, self.get(table, ARRAYS)) as i:
            self.set(call, self.linear(CALL_ARRAYS, [(i, 1)]), self.data(items, i))
        for word, value in enumerate([table, timed, 0, 0]):
            self.set(call, word, value)
        self.set(self.get(call, CALL_ARRAYS), 0, 0)
        with self.when(self.compare(self.get(table, THREADS), "sgt", 1)):
            self.set(call, CALL_SHARES, self.op("xor", self.swap("xchg", BUSY, 1), 1))
        return self.get(call, CALL_SHARES)

    @contextlib.contextmanager
    def without_gil(self) -> Iterator[None]:
        interpreter = self.ask(LEAVE)
        yield
        self.invoke(self.get(self.pool, RETURN), f"i64 {interpreter}")

    def end(self, name: str, call: str, progress: Int) -> str:
        """Only the caller gives the workers back, as no two threads may wait as thread 0."""
        with (
            self.when(self.compare(progress, "sge", OVER)),
            self.when(self.compare(self.get(call, CALL_SHARES), "ne", 0)),
        ):
            self.set(call, CALL_SHARES, 0)
            self.set(self.pool, BUSY, 0)
        self.do(f"ret i64 {self.ask(MAKE_INT, f'i64 {progress}')}")
        return self.text(f"i64 @{name}(i64 %module, i64 %args, i64 %count)")


def _run(code: _Entry) -> str:
    """`run(table, timed, arrays)`"""
    size = code.op("add", code.get(table := code.data("%args", 0), ARRAYS), CALL_ARRAYS)
    call = code.value(f"ptrtoint ptr {code.value(f'alloca i64, i64 {size}, align 64')} to i64")
    code.begin(call, table, code.integer(1))
    with code.without_gil():
        code.own("lead", call, 0)
    return code.end("run", call, code.get(call, CALL_PROGRESS))


def _start(code: _Entry) -> str:
    """`start(table, call, arrays)`. The array `call` has room for its words."""
    shares = code.begin(call := code.data("%args", 1), code.data("%args", 0), 0)
    with code.when(code.compare(shares, "ne", 0)):
        code.swap("xchg", OFFER, call)
        code.wake(1)
    with code.when(code.compare(shares, "eq", 0)), code.without_gil():
        code.own("lead", call, 0)
    return code.end("start", call, 0)


def _wait(code: _Entry) -> str:
    """`wait(call, goal)`, for one thread at a time."""
    call, goal, seen = code.data("%args", 0), code.integer(1), code.local(0)

    def unmet() -> str:
        return code.compare(code.get(call, CALL_PROGRESS), "slt", goal)

    def idle() -> str:
        is_old = code.compare(code.get(code.pool, TICKET), "eq", code.read(seen))
        return code.value(f"and i1 {is_old}, {unmet()}")

    with code.when(unmet()), code.without_gil():
        code.take_offer(0)
        with code.while_(unmet):
            code.wait(0, idle)
            code.put(seen, ticket := code.get(code.pool, TICKET))
            with code.when(unmet()):  # so the ticket is of a stage that it has to wait for
                code.own("help", ticket, 0)
    return code.end("wait", call, code.get(call, CALL_PROGRESS))


def driver_text() -> str:
    """The module. It has the pool in it, and no address, so it can be cached."""
    texts = [f"@pool = global [{POOL_WORDS} x i64] zeroinitializer, align {8 * LINE}"]
    declarations = set[str]()
    for write in (_part, _claim, _help, _work, _share, _lead, _run, _start, _wait):
        code = _Entry()
        texts.append(write(code))
        declarations |= code.declarations
    return "\n".join([*texts, *sorted(declarations)])
