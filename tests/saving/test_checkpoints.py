"""Checkpoints: exact round trips, other programs' files, atomic saving and bad files."""

import contextlib
import io
import json
import math
import os
import pickle
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.saving.safetensors import VERSION

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def round_trip(item):
    file = io.BytesIO()
    tl.save(item, file)
    return tl.load(io.BytesIO(file.getvalue()))


def exactly(item):
    """Equal for two items only if all their types, orders and bits are."""
    if isinstance(item, tl.Tensor):
        return "tensor", item.requires_grad, exactly(item.detach().numpy())
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    if isinstance(item, dict | list | tuple):
        parts = item.items() if isinstance(item, dict) else item
        return type(item), [exactly(each) for each in parts]
    return repr(item)


dtypes = st.sampled_from(["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
shapes = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
tensors = arrays.arrays(dtypes, shapes).map(tl.tensor)
tensors |= tensors.map(lambda t: t.permute(tuple(reversed(range(t.ndim)))))
atoms = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text('a"\\\n\0é名\ud800', max_size=4)
)
keys = st.sampled_from(["", "0", 0, "a.b", "a", "b", "tensor", "__metadata__", (1, "x"), None, 0.5])
nests = st.recursive(
    atoms | tensors,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(nests)
def test_anything_nested_comes_back_exactly(item):
    assert exactly(round_trip(item)) == exactly(item)


def awkward():
    """What each file in tests/checkpoints holds."""
    weight = tl.arange(6.0).reshape(2, 3)
    return {
        "model": OrderedDict(z=weight, tied=weight, transposed=weight.T, column=weight[:, 1]),
        "optimizer": {1: {"step": 7}, "1": tl.tensor(2.5, dtype=tl.float64), 0: (0.9, 0.999)},
        "numbers": [math.inf, -math.inf, math.nan, -0.0, 0.1, 2**70, True, None],
        "a.b": tl.tensor([True, False]),
        "a": {"b": tl.tensor([-(2**62)]), "tuple": [], "名前": "\ud800\n"},
        "leaf": tl.tensor([math.nan, -math.inf], requires_grad=True),
        "empty": tl.zeros(0, 3, dtype=tl.uint8),
        "expanded": tl.tensor([4], dtype=tl.int32).expand(2, 2),
        "array": np.arange(4, dtype=np.int16)[::-1],
    }


def test_awkward_items(path):
    tl.save(awkward(), str(path))
    assert exactly(tl.load(path, map_location="cpu", weights_only=True)) == exactly(awkward())


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_checkpoint_of_every_format_version_opens(version):
    """The files stand for those that users hold, so they must never be written again."""
    file = Path(__file__).with_name("checkpoints") / f"version-{version}.safetensors"
    assert f'"tinygrad_like.version":"{version}"'.encode() in file.read_bytes()
    loaded = tl.load(file)
    assert exactly(loaded) == exactly(awkward())
    assert loaded["model"]["tied"] is loaded["model"]["z"]


def test_tied_tensors_stay_tied_and_take_no_more_room(path):
    weight = tl.zeros(1000)
    tl.save({"model": {"a": weight, "b": weight.detach(), "c": weight.clone()}}, path)
    assert 8000 < path.stat().st_size < 9000
    loaded = tl.load(path)["model"]
    loaded["a"].add_(1)
    assert [each[0].item() for each in loaded.values()] == [1, 1, 0]


def test_numpy_numbers_become_python_numbers():
    numbers = [np.float32(0.5), np.float64(0.1), np.int64(3), np.True_]
    assert exactly(round_trip(numbers)) == exactly([0.5, 0.1, 3, True])


def test_a_flat_dict_is_a_plain_safetensors_file(path):
    weight = tl.arange(6.0).reshape(2, 3)
    state = {"weight": weight, "tied": weight, "transposed": weight.T, "count": tl.tensor(3)}
    tl.save(state, path)
    found = safetensors.numpy.load_file(path)
    assert {k: exactly(v) for k, v in found.items()} == {
        k: exactly(v.numpy()) for k, v in state.items()
    }


def test_files_from_pytorch_open_and_half_precision_stays(torch, path):
    from safetensors.torch import save_file

    values = torch.tensor([[1.5, -0.1], [3e4, math.inf]])
    kinds = "float16", "bfloat16", "float32"
    save_file({kind: values.to(getattr(torch, kind)) for kind in kinds}, path)
    loaded = tl.load(path)
    for kind in kinds:
        assert loaded[kind].dtype is getattr(tl, kind)
        assert loaded[kind].tolist() == values.to(getattr(torch, kind)).tolist()


def test_a_model_moves_to_pytorch_and_back(torch, path):
    from safetensors.torch import load_file, save_file

    def model(nn):
        return nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Linear(4, 2)).eval()

    first, theirs, last = model(nn), model(torch.nn), model(nn)
    tl.save(first.state_dict(), path)
    theirs.load_state_dict(load_file(path))
    save_file(theirs.state_dict(), path.with_name("back"))
    last.load_state_dict(tl.load(path.with_name("back")))
    x = np.linspace(-1, 1, 10, dtype="f4").reshape(1, 2, 5)
    expected = first(tl.tensor(x)).tolist()
    assert last(tl.tensor(x)).tolist() == expected
    np.testing.assert_allclose(theirs(torch.tensor(x)).tolist(), expected, atol=1e-6)


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    tl.save(1, path)
    cycle = []
    cycle.append(cycle)
    for item, error, message in [
        ({"run": [0, object()]}, TypeError, r"obj\['run'\]\[1\] is of type object"),
        (nn.Linear(1, 1), TypeError, r"save its state_dict\(\)"),
        (np.ones(2, complex), TypeError, "complex128 array"),
        (np.ma.array([1, 2], mask=[True, False]), TypeError, "of type MaskedArray"),
        (cycle, ValueError, "contains itself"),
    ]:
        with pytest.raises(error, match=message):
            tl.save(item, path)
    assert tl.load(path) == 1
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        tl.save(1, path.parent / "nowhere" / "file")


@posix_only
@pytest.mark.parametrize("signal", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_write_that_stops_half_way_leaves_the_old_file(python, path, signal):
    tl.save("old", path)
    script = f"""
import resource, signal, tinygrad_like as tl
signal.signal(signal.SIGXFSZ, signal.{signal})  # by default, passing the limit kills at once
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
tl.save(tl.zeros(250_000), {path.name!r})
"""
    done = python("-c", script, fails=True)
    assert tl.load(path) == "old"
    if signal == "SIG_IGN":
        assert "File too large" in done.stderr
        assert os.listdir(path.parent) == [path.name]
    else:
        assert done.returncode < 0


@posix_only
def test_saving_keeps_a_link_and_the_permissions(path):
    tl.save(1, path)
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    tl.save(2, link)
    assert (link.is_symlink(), tl.load(path), path.stat().st_mode & 0o777) == (True, 2, 0o600)


class Narrow(io.RawIOBase):
    """An unbuffered file that takes seven bytes at a time, and answers `full` when it is."""

    def __init__(self, room, full=0):
        self.data, self.room, self.full = b"", room, full

    def write(self, data):
        part = bytes(data[: min(7, self.room - len(self.data))])
        self.data += part
        return len(part) or self.full


def test_a_short_write_is_completed_or_raises():
    tl.save(awkward(), file := Narrow(10_000))
    assert exactly(tl.load(io.BytesIO(file.data))) == exactly(awkward())
    for full in (0, None):
        with pytest.raises(OSError, match="took only 100 of"):
            tl.save(awkward(), Narrow(100, full))


def test_a_writer_need_not_count():
    parts = []
    tl.save("all", SimpleNamespace(write=parts.append, flush=lambda: None))
    assert tl.load(io.BytesIO(b"".join(parts))) == "all"


def test_all_the_data_is_synced_before_it_replaces_the_old_file(path, monkeypatch):
    tl.save("old", path)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), tl.load(path))))
    tl.save("new", path)
    now = path.stat()
    assert [(s.st_ino, s.st_size, held) for s, held in synced] == [(now.st_ino, now.st_size, "old")]


PROTECTED = """
import os, tempfile, pytest, tinygrad_like as tl
tl.save(0, "first"), tl.load("first")  # imports all that they need
if os.getuid() == 0:
    os.setuid(65534)  # root may write to any file
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    tl.save("best", "best")
    os.chmod("best", 0o444)
    os.symlink("best", "latest")
    for name in ("best", "latest"):
        with pytest.raises(PermissionError, match="write-protected.*best"):
            tl.save("worse", name)
    print(tl.load("best"), *sorted(os.listdir()))
"""


@posix_only
def test_a_write_protected_file_is_not_replaced(python):
    assert python("-c", PROTECTED).stdout.split() == ["best", "best", "latest"]


@pytest.mark.slow
def test_a_header_is_saved_only_if_it_can_be_loaded(path):
    fits = "a" * 99_999_000
    tl.save(fits, path)
    for item in ("a" * 100_000_000, '"' * 25_000_000):  # a quote is escaped twice
        with pytest.raises(ValueError, match="over 100,000,000 bytes.*in tensors"):
            tl.save(item, path)
    assert len(tl.load(path)) == len(fits)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_refused_and_never_run(path, protocol):
    path.write_bytes(pickle.dumps(Trap(path.with_name("sprung")), protocol))
    with pytest.raises(ValueError, match="model.safetensors: it is a plain pickle.*pickle.load"):
        tl.load(path, weights_only=False)
    assert not path.with_name("sprung").exists()


@pytest.mark.parametrize(
    ("record", "message"), [("constants.pkl", "TorchScript"), ("a.txt", "none of PyTorch's")]
)
def test_other_archives_are_refused_as_what_they_are(path, record, message):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"model/{record}", pickle.dumps({}))
    with pytest.raises(ValueError, match=message):
        tl.load(path)


def test_a_cut_at_any_place_is_noticed():
    file = io.BytesIO()
    tl.save({"w": tl.ones(3), "step": 1}, file)
    for length in range(file.tell()):
        with pytest.raises(ValueError, match="cut short" if length else "empty"):
            tl.load(io.BytesIO(file.getvalue()[:length]))


@pytest.mark.parametrize(
    "item",
    [{"lr": 0.001, "w": tl.ones(2), "a": np.arange(2, dtype="i2")}, {"w": tl.ones(1, 2)}],
    ids=["nested", "flat"],
)
def test_no_flipped_bit_loads_as_something_else(item):
    tl.save(item, file := io.BytesIO())
    for place in range(8 * file.tell()):
        data = bytearray(file.getvalue())
        data[place // 8] ^= 1 << place % 8
        with contextlib.suppress(ValueError):
            assert exactly(tl.load(io.BytesIO(data))) == exactly(item)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"F32", b"I32"), (b"[2,3]", b"[3,2]"), (b'version":"2', b'version":"1')],
    ids=["dtype", "shape", "version"],
)
def test_a_header_that_is_changed_but_valid_is_noticed(old, new):
    tl.save([tl.ones(2, 3), 0.5], file := io.BytesIO())
    data = file.getvalue().replace(old, new)
    if old.startswith(b"version"):  # an older number must not switch the check off
        data = data.replace(b"0.5", b"0.7")
    with pytest.raises(ValueError, match="do not match the checksum"):
        tl.load(io.BytesIO(data))


def test_the_checksum_is_of_the_bytes_as_stored():
    for dtype in (">f4", ">i2", "<f2", ">u4", "i1"):
        assert round_trip(np.arange(6).astype(dtype).reshape(2, 3).T).tolist()[1] == [1, 4]


@pytest.mark.parametrize(
    ("version", "structure", "message"),
    [
        ("3", "null", "version 3, newer than 2"),
        ("two", "null", "version is damaged"),
        ("2", "null", "do not match the checksum"),
        ("1", "[1,", "structure is damaged"),
        ("1", json.dumps({"tensor": "lost", "requires_grad": False}), "damaged.*lost"),
        ("1", json.dumps({"call": "os.system"}), "damaged.*unknown kind"),
        ("1", "[" * 100_000, "structure is damaged"),
    ],
    ids=["newer", "no number", "no checksum", "no JSON", "lost tensor", "unknown kind", "too deep"],
)
def test_bad_metadata_is_named(path, version, structure, message):
    metadata = {"tinygrad_like.version": version, "tinygrad_like.structure": structure}
    safetensors.numpy.save_file({"w": np.ones(1)}, path, metadata)
    with pytest.raises(ValueError, match=f"model.safetensors: .*{message}"):
        tl.load(path)


def test_other_dtypes_and_devices_are_refused(path):
    safetensors.numpy.save_file({"w": np.ones(1, np.uint64)}, path)
    with pytest.raises(ValueError, match="w has dtype U64"):
        tl.load(path)
    with pytest.raises(RuntimeError, match="only the CPU"):
        tl.load(path, map_location="cuda:0")


RUN = """
import os, sys, tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.utils.data import DataLoader, TensorDataset

file, epochs = sys.argv[1], int(sys.argv[2])
tl.manual_seed(0)
loader = DataLoader(TensorDataset(tl.randn(20, 3), tl.randn(20, 1)), 8, shuffle=True)
model = nn.Sequential(nn.Linear(3, 9), nn.BatchNorm1d(9), nn.Dropout(0.3), nn.Linear(9, 1))
optimizer = tl.optim.AdamW(model.parameters(), lr=0.1)
schedule = tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
parts = model, optimizer, schedule
if os.path.exists(file):
    random, *states = tl.load(file)
    tl.set_rng_state(random)
    for part, state in zip(parts, states):
        part.load_state_dict(state)
for _ in range(schedule.last_epoch, epochs):
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    schedule.step()
tl.save([tl.get_rng_state(), *(part.state_dict() for part in parts)], file)
"""


def test_a_run_resumed_in_a_new_process_matches_bit_for_bit(python, tmp_path):
    python("-c", RUN, "unbroken", 4)
    python("-c", RUN, "resumed", 2)
    halfway = exactly(tl.load(tmp_path / "resumed"))
    python("-c", RUN, "resumed", 4)
    unbroken = exactly(tl.load(tmp_path / "unbroken"))
    assert exactly(tl.load(tmp_path / "resumed")) == unbroken != halfway


@pytest.mark.parametrize("nest", [lambda x: [x], lambda x: (x,), lambda x: {"a": x}])
def test_a_deep_structure_loads_again_or_is_refused_when_saved(nest, tmp_path):
    path, deep = tmp_path / "deep.safetensors", 1
    for _ in range(200):
        deep = nest(deep)
    tl.save(deep, path)
    with pytest.raises(ValueError, match="nested over 200 deep"):
        tl.save(nest(deep), path)
    assert tl.load(path) == deep
