"""A loader's worker processes."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import tinygrad_like as tl
from tests.conftest import FOR_CHILDREN
from tinygrad_like.utils import data
from tinygrad_like.utils.data import get_worker_info

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("error:DataLoader", "ignore:.*fork"),
]


def loader(dataset, batch_size=2, **options):
    options = {"num_workers": 2, "multiprocessing_context": "fork"} | options
    return data.DataLoader(dataset, batch_size, **options)


def flat(batches):
    return [item for batch in batches for item in batch.tolist()]


class Made(data.Dataset):
    def __init__(self, make, length=8):
        self.make, self.length = make, length

    def __getitem__(self, index):
        return self.make(index)

    def __len__(self):
        return self.length


class Stream(data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make(self))


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    gc.collect()
    before = set(multiprocessing.active_children()), len(os.listdir("/proc/self/fd"))
    yield
    gc.collect()
    assert set(multiprocessing.active_children()) <= before[0]
    assert len(os.listdir("/proc/self/fd")) <= before[1]


def test_workers_take_the_batches_in_turn_and_know_who_they_are():
    def init(number):
        get_worker_info().dataset.mark = 10 + number

    def make(index):
        info = get_worker_info()
        return [index, info.id, info.num_workers, info.dataset.mark, os.getpid()]

    dataset = Made(make, 9)
    *fields, processes = map(flat, zip(*loader(dataset, worker_init_fn=init), strict=True))
    ids = [0, 0, 1, 1, 0, 0, 1, 1, 0]
    assert fields == [list(range(9)), ids, [2] * 9, [10 + each for each in ids]]
    assert len({*processes, os.getpid()}) == 3
    assert get_worker_info() is None and not hasattr(dataset, "mark")


def test_batches_are_those_of_this_process_and_stay_so():
    def make(i):
        large = tl.full((3, 100 * (i // 2 % 3) + 1, 200), float(i)).transpose(1, 2)
        return {"x": large, "half": tl.tensor(i).bfloat16(), "empty": np.zeros(0), "name": str(i)}

    passes = []
    for count in 0, 2:
        tl.manual_seed(0)
        each = loader(Made(make, 14), None, shuffle=True, num_workers=count)
        passes.append([*each, *each])
    assert [x.pop("name") for x in passes[0]] == [x.pop("name") for x in passes[1]]
    for batch in passes[0] + passes[1]:
        batch["x"].add_(1)
    tl.testing.assert_close(*passes, rtol=0, atol=0)


def test_seeds_repeat_and_differ_between_workers_and_passes():
    def make(_):
        assert tl.initial_seed() == get_worker_info().seed
        return np.array([tl.rand(()).item(), np.random.rand(), random.random()])

    runs, each = [], loader(Made(make, 4))
    for seed in 1, 1, 2:
        tl.manual_seed(seed)
        runs.append(tl.cat([*each, *loader(Made(make, 4))]).flatten().tolist())
    assert runs[0] == runs[1] and len({*runs[0], *runs[2]}) == 48
    own = [flat(loader(Made(make), generator=tl.Generator().manual_seed(3))) for _ in range(2)]
    assert own[0] == own[1]


def test_persistent_workers_serve_every_pass_also_after_a_break():
    each = loader(Made(lambda i: np.array([i, os.getpid()]), 20), persistent_workers=True)
    first = flat(each)
    next(iter(each))
    assert flat(each) == first
    assert [(x[0, 0], y[0, 0]) for x, y in zip(each, each, strict=True)][-1] == (18, 18)


class Fussy(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [(KeyError(5), KeyError, "5"), (Fussy(code=7), RuntimeError, "code 7")],
)
def test_an_error_comes_at_its_batch_with_its_traceback(error, kind, text):
    def decode(index):
        if index == 5:
            raise error
        return index

    seen = []
    with pytest.raises(kind, match=text) as caught:
        for batch in loader(Made(decode), persistent_workers=True):
            seen += batch.tolist()
    assert seen == [0, 1, 2, 3] and not multiprocessing.active_children()
    assert "worker 0" in str(caught.value.__cause__) and "in decode" in str(caught.value.__cause__)


@pytest.mark.parametrize("count", [0, 2])
def test_a_pass_goes_on_after_a_batch_that_fails(count):
    batches, found = iter(loader(Made(lambda i: i // (i % 5 != 2), 14), num_workers=count)), []
    for _ in range(8):
        try:
            found += flat(itertools.islice(batches, 1))
        except ZeroDivisionError:
            found.append(None)
    assert found == [0, 1, None, 4, 5, None, 8, 9, 10, 11, None]
    batches = iter(loader(Made(lambda i: 1 // i), num_workers=count))
    with contextlib.suppress(ZeroDivisionError):
        next(batches)
    assert next(batches).tolist() == [0, 0]
    del batches
    assert not multiprocessing.active_children()
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader(Made(lambda i: next(iter(()))), num_workers=count))


def test_each_worker_has_its_own_place_in_a_file_that_is_open(tmp_path):
    path, log = tmp_path / "numbers", tmp_path / "log"
    path.write_bytes(bytes(range(9)))
    with open(path, "rb", buffering=0) as file, open(log, "wb", buffering=0) as written:
        file.read(1)
        dataset = Made(lambda _: written.write(b"x") * file.read(1)[0])
        assert flat(loader(dataset)) == [1, 2, 1, 2, 3, 4, 3, 4]
        assert (file.tell(), log.read_bytes()) == (1, b"x" * 8)


def test_workers_that_fail_to_start_die_or_hang():
    with pytest.raises(ZeroDivisionError):
        list(loader(Made(int), worker_init_fn=lambda number: 1 / number))
    with pytest.raises(RuntimeError, match="worker 0 exited unexpectedly, with the code 3"):
        list(loader(Made(lambda _: os._exit(3))))
    with pytest.raises(RuntimeError, match="timed out after 0.1 seconds"):
        list(loader(Made(lambda _: threading.Event().wait()), timeout=0.1))
    for _ in loader(Made(lambda i: i < 2 or threading.Event().wait())):
        break
    assert not multiprocessing.active_children()


class Pairs(data.Dataset):
    def __init__(self):
        self.x, self.y = tl.arange(4), np.arange(4)

    def __getitem__(self, index):
        return self.x[index], self.y[index]

    def __len__(self):
        return 4


def test_tensors_in_memory_stay_here():
    tensors = data.TensorDataset(tl.arange(4), tl.arange(4))
    for dataset in tensors, data.Subset(tensors + tensors, [1, 5]), list(tensors), Pairs():
        for _ in loader(dataset):
            assert not multiprocessing.active_children()
    assert os.getpid() not in loader(tensors, collate_fn=lambda _: os.getpid())


@pytest.mark.parametrize("stuck", [lambda: None, tl.ones(1, requires_grad=True) * 2])
def test_a_batch_that_cannot_travel_is_made_here(stuck):
    each = loader(Made(lambda i: stuck if i == 3 else i), None)
    with pytest.warns(UserWarning, match="in this process, as a batch cannot leave"):
        passes = [list(each), list(each)]
    for items in passes:
        assert items.pop(3) is stuck and items == [0, 1, 2, 4, 5, 6, 7]


def test_a_stream_that_shares_itself_out():
    def make(_):
        info = get_worker_info()
        return range(100 * info.id, 100 * info.id + 2 + 5 * info.id)

    for persistent in False, True:
        each = loader(Stream(make), persistent_workers=persistent)
        assert flat(each) == flat(each) == [0, 1, *range(100, 107)]

    def init(number):
        get_worker_info().dataset.start = number

    by_init = Stream(lambda self: range(self.start, 6, 2))
    assert flat(loader(by_init, worker_init_fn=init)) == [0, 2, 1, 3, 4, 5]
    once = (i for i in range(6) if i % 2 == get_worker_info().id)
    assert flat(loader(Stream(lambda _: once))) == [0, 2, 1, 3, 4, 5]
    endless = Stream(lambda _: itertools.repeat(get_worker_info().id))
    assert flat(itertools.islice(loader(endless), 3)) == [0, 0, 1, 1, 0, 0]


def test_any_other_stream_is_read_once(tmp_path):
    (tmp_path / "numbers").write_text("".join(f"{i}\n" for i in range(7)))
    with open(tmp_path / "numbers") as file:
        assert flat(loader(Stream(lambda _: map(int, file)))) == list(range(7))
    assert flat(loader(Stream(lambda _: get_worker_info().seed and range(3)))) == [0, 1, 2]
    each = loader(
        Stream(lambda _: range(5)),
        worker_init_fn=lambda _: random.seed(get_worker_info().seed),
        persistent_workers=True,
    )
    assert flat(each) == flat(each) == list(range(5))
    assert not multiprocessing.active_children()


@pytest.mark.not_at_once
def test_a_fork_beside_machine_code_and_pending_work():
    pytest.importorskip("llvmlite")
    w = tl.randn(300, 300)
    product = tl.compile(lambda x: (x @ w).tanh())
    expected = [product(w * i)[0, 0].item() for i in range(4)]
    assert flat(loader(Made(lambda i: product(w * i)[0, 0], 4))) == pytest.approx(
        expected, abs=1e-4
    )


SCRIPT = """
import multiprocessing, os, sys, warnings
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info
print("top", flush=True)

class Squares(Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, i):
        assert "tinygrad_like" in torch.__version__
        return torch.full((9000,), i * i), get_worker_info() is not None

def run(dataset, **options):
    with warnings.catch_warnings(record=True) as caught:
        each = DataLoader(dataset, 2, num_workers=1, multiprocessing_context=sys.argv[1], **options)
        print([(x[:, -1].tolist(), y[0].item()) for x, y in each], len(caught), flush=True)

if __name__ == "__main__":
    run(Squares())
    run(Squares(), worker_init_fn=lambda _: None)
    class Late(Squares):
        pass
    run(Late())
if __name__ != "__mp_main__":
    run(Squares())
    import elsewhere
    run(elsewhere.Squares())
"""


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_new_pythons_under_the_runner(python, tmp_path, method):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "elsewhere.py").write_text(SCRIPT.split("def run")[0].replace("print(", "dict(x="))
    there, here = (f"[([0, 1], {x}), ([4, 9], {x})] {int(not x)}" for x in (True, False))
    lines = python("-m", "tinygrad_like", "script.py", method).stdout.splitlines()
    assert lines == ["top", "top", there, here, "top", here, here, there]


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_busy_workers_end_with_the_program(ending):
    code = f"""if True:
        import os, time, tinygrad_like as tl
        class Slow:
            __len__ = lambda self: 9
            __getitem__ = lambda self, i: i if i < 2 else time.sleep(200)
        each = tl.utils.data.DataLoader(Slow(), num_workers=2, multiprocessing_context="fork")
        batches = iter(each)
        print(next(batches).item(), next(batches).item(), flush=True)
        {ending}
    """
    # The workers share the pipe, so it closes only once they have all gone.
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | FOR_CHILDREN,
        capture_output=True,
        timeout=100,
    )
    assert (done.stdout.split(), done.stderr) == ([b"0", b"1"], b"")
