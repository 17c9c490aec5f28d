"""Files go to PyTorch and come from it, and none can run code or claim what it does not have."""

import collections
import contextlib
import io
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_like as tl
from tests.nn.test_pytorch_samples import rebuilt
from tests.ops.beside import REFUSALS, assert_same_results, torch, translated
from tinygrad_like.standin import objects

FORMATS = {
    "zip": {},
    "old": {"_use_new_zipfile_serialization": False},
    "protocol 5": {"pickle_protocol": 5},
}


def saved(obj, **options):
    torch.save(obj, file := io.BytesIO(), **options)
    return file.getvalue()


def loaded(data):
    return tl.load(io.BytesIO(data))


def described(item):
    """Equal for what is the same in both libraries."""
    if isinstance(item, tl.Tensor | torch.Tensor):
        return described(item.detach().numpy()), item.requires_grad
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype.name, item.shape, repr(item.tolist())
    if isinstance(item, dict):
        return type(item).__name__, [(key, described(x)) for key, x in item.items()]
    if isinstance(item, list | tuple):
        return type(item).__name__, [*map(described, item)]
    return repr(item).replace("tinygrad_like", "torch")


def everything(lib):
    weight = lib.arange(6.0).view(2, 3).requires_grad_()
    return {
        "model": collections.OrderedDict(weight=weight, tied=weight, turned=weight.detach().T),
        "kinds": [lib.ones(2, dtype=x) for x in (lib.bool, lib.uint8, lib.int32, lib.float64)],
        "odd": (lib.tensor(7), lib.zeros(0, 3), lib.tensor([np.nan, -np.inf, -0.0])),
        (1, "key"): [None, True, -(10**30), 0.1, "tëxt\udcff", [], (), {}],
    }


@pytest.mark.parametrize("form", FORMATS)
def test_what_pytorch_saves_is_loaded(form):
    obj = everything(torch) | {
        "numpy": [np.arange(6, dtype=">i2").reshape(2, 3).T, np.float32(2), np.array(["ab", "c"])],
        "random": np.random.RandomState(0).get_state(),
        "others": [{1, 2}, b"\xff", bytearray(b"a"), 1j, collections.Counter("aab")],
        "torch": [torch.Size([2, 3]), torch.float32, torch.device("cpu"), str(torch.__version__)],
        "parameter": torch.nn.Parameter(torch.ones(2)),
    }
    assert described(loaded(saved(obj, **FORMATS[form]))) == described(obj)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "int16"])
def test_narrow_types_go_both_ways_as_they_are(dtype, tmp_path):
    from safetensors.torch import load_file

    values = torch.tensor([[-3.5, 0], [100.25, 7]]).to(getattr(torch, dtype)).T
    for options in FORMATS.values():
        ours = loaded(saved(values, **options))
        assert (ours.dtype.name, ours.tolist()) == (dtype, values.tolist())
    for path, load in ((tmp_path / "a.pt", torch.load), (tmp_path / "a.safetensors", load_file)):
        tl.save({"x": ours}, path)
        torch.testing.assert_close(load(path)["x"], values, rtol=0, atol=0)
        tl.testing.assert_close(tl.load(path, mmap=True)["x"], ours, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_the_runner_saves_parameters_and_plain_values_as_themselves(name, tmp_path):
    weight = tl.nn.Parameter(tl.ones(2))
    frozen, others = tl.nn.Parameter(weight, False), [tl.bfloat16, tl.device("cuda:1"), {1, "a"}]
    objects.save([weight, weight, frozen, weight.data, others], path := tmp_path / name)
    for lib, load in [(tl, objects.load), (torch, torch.load)][: 1 + name.endswith(".pt")]:
        first, again, second, data, rest = load(path, weights_only=True)
        assert [type(x) for x in (first, second, data)] == [lib.nn.Parameter] * 2 + [lib.Tensor]
        assert first is again and first.requires_grad and not second.requires_grad
        assert first.data_ptr() == second.data_ptr() == data.data_ptr()
        assert rest == [lib.bfloat16, lib.device("cuda:1"), {1, "a"}]
    assert type(tl.load(path)[0]) is tl.Tensor


@pytest.mark.parametrize("form", ["zip", "old", "safetensors"])
def test_a_file_loads_onto_the_meta_device_without_its_values(form, tmp_path):
    def obj(lib):
        return [lib.ones(500, 1000).half().T, lib.ones(0), lib.ones(2).requires_grad_(), np.ones(1)]

    if form in FORMATS:
        torch.save(obj(torch), tmp_path / "a", **FORMATS[form])
    else:
        tl.save(obj(tl), tmp_path / "a")
    tl.load(tmp_path / "a")
    tracemalloc.start()
    *found, array = tl.load(tmp_path / "a", map_location=tl.device("meta"))
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 200_000 and array.tolist() == [1]
    assert [*map(repr, found)] == [
        repr(x.detach().to("meta").requires_grad_(x.requires_grad)) for x in obj(tl)[:3]
    ]
    with pytest.raises(ValueError, match=r"obj\[0\] is a meta tensor"):
        tl.save(found, tmp_path / "b")
    assert loaded(saved(torch.ones(2, 3, device="meta"))).is_meta


def test_an_archive_can_go_to_an_open_file(tmp_path):
    with open(tmp_path / "a.pt", "ab") as file:
        tl.save(everything(tl), file)
    with open(tmp_path / "a.pt", "rb") as file:
        assert described(tl.load(file)) == described(everything(tl))
    found = torch.load(tmp_path / "a.pt", mmap=True)
    assert described(found) == described(everything(tl))
    assert all(x.data_ptr() % 64 == 0 for x in found["kinds"])


VIEWS = {
    "rows": lambda x: x[1:],
    "a block": lambda x: x[1:, 2:, 1:4],
    "steps": lambda x: x[::2, 1::3, ::2].permute(2, 0, 1),
    "one element": lambda x: x[2, 3, 4],
    "the last column": lambda x: x[..., -1],
    "repeats": lambda x: x[:, :1, 2].expand(2, 3, 5),
    "flat": lambda x: x.view(-1)[7:50],
}


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("form", ["zip", "old"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_still_share_their_memory(name, form, is_first):
    whole = torch.arange(60.0).view(3, 4, 5)
    order = -1 if is_first else 1
    ours, view = loaded(saved([whole, VIEWS[name](whole)][::order], **FORMATS[form]))[::order]
    ours.neg_()
    assert view.tolist() == VIEWS[name](-whole).tolist()


@given(st.data())
def test_any_strides_give_pytorchs_values_or_are_refused(data):
    shape = data.draw(st.lists(st.integers(0, 4), max_size=3))
    strides, offset = [data.draw(st.integers(0, 9)) for _ in shape], data.draw(st.integers(0, 9))
    view = torch.arange(100.0).as_strided(shape, strides, offset)
    assert described(loaded(saved(view, **FORMATS["old"]))) == described(view)


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".bin", ".ckpt"])
def test_pytorch_loads_what_is_saved_under_its_names(tmp_path, suffix):
    path = tmp_path / f"run{suffix}"
    tl.save(everything(tl), path)
    for found in (torch.load(path, weights_only=True), torch.load(path, mmap=True), tl.load(path)):
        assert described(found) == described(everything(tl))
        assert found["model"]["weight"] is found["model"]["tied"]
    assert all(x.data_ptr() % 64 == 0 for x in torch.load(path, mmap=True)["kinds"])


def test_numpy_arrays_come_back_from_an_archive(tmp_path):
    obj = [np.arange(6, dtype=np.float16).reshape(2, 3).T, np.zeros((0, 2), np.uint16), tl.ones(1)]
    tl.save(obj, tmp_path / "a.pt")
    assert described(tl.load(tmp_path / "a.pt")) == described(obj)


def test_the_first_archive_and_safetensors_under_its_name_keep_opening(tmp_path):
    folder = Path(__file__).parent / "checkpoints"
    assert described(tl.load(folder / "archive.pt")) == described(everything(tl))
    (tmp_path / "old.pt").write_bytes((folder / "version-1.safetensors").read_bytes())
    expected = tl.load(folder / "version-1.safetensors")
    assert described(tl.load(tmp_path / "old.pt")) == described(expected)


def test_a_flipped_bit_never_changes_what_an_archive_gives(tmp_path):
    obj = {"weight": tl.arange(3.0), "epoch": 7}
    tl.save(obj, tmp_path / "a.pt")
    data, refused = (tmp_path / "a.pt").read_bytes(), 0
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert described(loaded(damaged)) == described(obj)
        except ValueError:
            refused += 1
    assert refused > 8 * 200


def test_a_run_of_pytorchs_resumes_here():
    def parts(lib):
        model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4))
        optimizer = lib.optim.AdamW(model.parameters(), 0.1)
        return model, optimizer, lib.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    def train(lib, model, optimizer, schedule):
        for _ in range(3):
            optimizer.zero_grad()
            model(lib.arange(15.0).view(5, 3).sin()).exp().sum().backward()
            optimizer.step(), schedule.step()
        return model[0].weight.detach().numpy()

    theirs, ours = parts(torch), parts(tl)
    train(torch, *theirs)
    *states, random = loaded(saved([*[x.state_dict() for x in theirs], torch.get_rng_state()]))
    for part, state in zip(ours, states, strict=True):
        part.load_state_dict(state)
    np.testing.assert_allclose(train(tl, *ours), train(torch, *theirs), atol=1e-5)
    draws = [(tl.set_rng_state(random), tl.rand(3).tolist())[1] for _ in range(2)]
    assert draws[0] == draws[1] != tl.rand(3).tolist()


class Command:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize("weights_only", [None, True, False])
@pytest.mark.parametrize(
    ("obj", "name"),
    [
        (Command(), r"\.getcwd"),
        (np.array([None]), "not plain data"),
        (torch.nn.ReLU(), r"torch\.nn\.modules\.activation\.ReLU"),
        (torch.ones(1, dtype=torch.complex64), "ComplexFloatStorage"),
    ],
)
def test_what_is_not_on_the_list_is_refused_by_name(obj, name, weights_only):
    with pytest.raises(ValueError, match=name):
        tl.load(io.BytesIO(saved(obj)), weights_only=weights_only)


def with_pickle(edit):
    """An archive of `arange(200.0)`, with another pickle."""
    with (
        zipfile.ZipFile(io.BytesIO(saved(torch.arange(200.0).view(8, 25)))) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith(".pkl") else old.read(name))
    return file.getvalue()


HUGE = pickle.dumps(10**15, 2)[2:-1]
CLAIMS = {
    "values": lambda x: x.replace(b"K\xc8", HUGE),
    "fewer values": lambda x: x.replace(b"K\xc8", b"K\xc7"),
    "a size": lambda x: x.replace(b"K\x08K\x19", HUGE + b"K\x19"),
    "a stride": lambda x: x.replace(b"K\x19K\x01", b"K\x1aK\x01"),
    "a stride that goes back": lambda x: x.replace(b"K\x19K\x01", b"J\xff\xff\xff\xffK\x01"),
    "an offset": lambda x: x.replace(b"QK\x00", b"QK\x01"),
    "overlap": lambda x: x.replace(b"K\x08K\x19\x86", b"(" + b"K\x14" * 10 + b"t").replace(
        b"K\x19K\x01\x86", b"(" + b"K\x01" * 10 + b"t"
    ),
    "bytes": lambda _: b"\x80\x02cbuiltins\nbytearray\n" + HUGE + b"\x85R.",
    "a string": lambda _: b"\x80\x04\x8d" + b"\xff" * 7 + b"\x00.",
    "a key that doubles": lambda _: b"\x80\x02})" + b"q\x00h\x00\x86" * 60 + b"Ns.",
    "a key that is deep": lambda _: b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.",
    "a long value, again and again": lambda _: (
        (b"\x80\x02c_codecs\nencode\nq\x01X\x00\x00\x10\x00" + b"a" * 2**20 + b"\x85q\x02")
        + b"h\x01h\x02R" * 10**5
        + b"."
    ),
    "elements of no size": lambda _: (
        pickle.dumps(np.zeros(7, "S1"), 2)
        .replace(b"S1", b"S0")
        .replace(b"K\x07", HUGE)
        .replace(b"X\x07\0\0\0" + bytes(7), b"X\0\0\0\0")
    ),
    "a state for a name": lambda _: b"\x80\x02ccollections\nOrderedDict\n}b.",
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_false_claim_is_refused(name):
    with pytest.raises(ValueError, match="damaged"):
        loaded(with_pickle(CLAIMS[name]))


def as_endless(pickled):
    """The pickle of a tensor of 10¹⁵ rows, which repeat the first."""
    endless = pickled[2:-1].replace(b"K\x08K\x19", HUGE + b"K\x19")
    return endless.replace(b"K\x19K\x01", b"K\x00K\x01")


@pytest.mark.parametrize(
    "around",
    [
        b"cbuiltins\nlist\n%b\x85R",
        b"cbuiltins\ndict\n%b\x85R",
        b"cbuiltins\nset\n%bR",
        b"%bQ",
        b"cnumpy._core.multiarray\n_reconstruct\n)R%bb",
        b"cnumpy._core.numeric\n_frombuffer\n(C\x00cnumpy\ndtype\nU\x02u1\x85R%bNtR",
        b"ctorch._utils\n_rebuild_tensor\n(NK\x00%b)tR",
        b"ctorch._tensor\n_rebuild_from_type_v2\n(cbuiltins\nset\nN%bNtR",
        b"ctorch.nn.modules.activation\nReLU\n)\x81%bb",
    ],
)
def test_a_tensor_is_never_walked_through_as_a_list(around):
    assert len(loaded(with_pickle(lambda x: as_endless(x) + b"."))) == 10**15
    with pytest.raises(ValueError, match="damaged"):
        objects.load(io.BytesIO(with_pickle(lambda x: around % as_endless(x) + b".")))


@settings(max_examples=10 * settings().max_examples)
@given(st.lists(st.tuples(st.integers(0, 5000), st.binary(max_size=3), st.integers(0, 3))))
def test_any_damage_gives_a_value_or_a_value_error(edits):
    data = bytearray(saved([everything(torch), np.ones(2), {3}], **FORMATS["old"]))
    for place, new, count in edits[:3]:
        place = 20 + place % (len(data) - 20)
        data[place : place + count] = new
    try:
        assert type(loaded(data)).__module__.partition(".")[0] != "torch"
    except ValueError as error:
        assert str(error).startswith("load: the file: it")


EDITS = st.lists(
    st.tuples(st.integers(0, 5000), st.binary(max_size=3), st.integers(0, 3)), max_size=3
)


@settings(max_examples=5 * settings().max_examples)
@given(EDITS, st.sampled_from([None, "meta"]))
def test_any_damage_that_no_checksum_covers_gives_a_value_or_a_value_error(edits, place):
    from safetensors.numpy import save

    def damaged(data):
        data = bytearray(data)
        for start, new, count in edits:
            data[start % len(data) : start % len(data) + count] = new
        return bytes(data)

    flat = save({"a": np.ones((2, 3), "f2"), "b": np.ones(0, bool), "c": np.ones((), "i8")})
    for data in (with_pickle(damaged), damaged(flat)):
        try:
            objects.load(io.BytesIO(data), place)
        except ValueError as error:
            assert str(error).startswith("load: the file")


@pytest.mark.not_at_once
@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_file_needs_little_more_memory_than_its_tensors(tmp_path, name, is_open):
    obj, path = [tl.ones(3_000_000).bfloat16(), tl.ones(1000, 2000).T], tmp_path / name
    for action, mode, limit in ((lambda f: tl.save(obj, f), "wb", 0.2), (tl.load, "rb", 1.2)):
        with open(path, mode) if is_open else contextlib.nullcontext(path) as file:
            tracemalloc.start()
            action(file)
            peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
        assert peak < limit * path.stat().st_size


MODELS = """
import argparse, dataclasses, pathlib, torch
from torch import nn

@dataclasses.dataclass
class Settings:
    width: int
    folder: pathlib.Path

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.settings, self.args = Settings(4, pathlib.Path("out")), argparse.Namespace(rate=0.1)
        self.images = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
            nn.ConvTranspose2d(4, 4, 2), nn.GroupNorm(2, 4), nn.GELU(), nn.Upsample(scale_factor=2),
            nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Dropout(), nn.Flatten(2),
        )
        self.words, self.rnn = nn.Embedding(5, 4), nn.ModuleList([nn.LSTM(4, 4, 2), nn.GRU(4, 4)])
        layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.heads = nn.ModuleDict({"a": nn.Linear(4, 5, bias=False)})
        self.heads["a"].weight = self.words.weight
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)

    def forward(self):
        x = self.images(torch.arange(32.0).view(2, 1, 4, 4).sin()) + self.words(torch.arange(4))
        return self.heads["a"](self.encoder(self.rnn[1](self.rnn[0](x)[0])[0])) * self.scale
"""


@pytest.mark.parametrize("form", ["zip", "old"])
def test_the_runner_loads_a_whole_model_of_pytorchs(python, tmp_path, form):
    saving = f"""
model = Model().eval()
torch.save([model, model(), model.state_dict()], "model.pt", **{FORMATS[form]})
"""
    loading = """
model, expected, state = torch.load("model.pt", weights_only=False)
torch.testing.assert_close(model(), expected)
assert sorted(model.state_dict()) == sorted(state)
assert model.heads["a"].weight is model.words.weight
print(model.settings.folder, model.args.rate, len([*model.parameters()]))
"""
    (tmp_path / "save.py").write_text(MODELS + saving)
    (tmp_path / "load.py").write_text(MODELS + loading)
    python("save.py")
    assert python("-m", "tinygrad_like", "load.py").stdout == "out 0.1 45\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_of_pytorchs_layers_is_loaded_as_it_would_be_built():
    samples = pytest.importorskip("torch.testing._internal.common_modules")
    same = 0
    for info in [x for x in samples.module_db if hasattr(tl.nn, x.module_cls.__name__)]:
        options = {"device": "cpu", "dtype": torch.float64, "requires_grad": False}
        for sample in info.module_inputs_func(info, training=False, **options):
            made, called = sample.constructor_input, sample.forward_input
            theirs = info.module_cls(*made.args, **made.kwargs).double().eval()
            try:
                args, kwargs = translated([called.args, called.kwargs], [])
                rebuilt(torch, tl, type(theirs).__name__, made.args, made.kwargs).double()(
                    *args, **kwargs
                )
            except REFUSALS:
                continue
            expected = theirs(*called.args, **called.kwargs)  # first, as a lazy layer has hooks
            ours = objects.load(io.BytesIO(saved(theirs)))
            assert_same_results(ours(*args, **kwargs), expected, [], single=True)
            assert list(ours.state_dict()) == list(theirs.state_dict())
            same += 1
    assert same > 500


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_a_size_stays_one(name, tmp_path):
    def sizes(lib):
        return {"shapes": [lib.zeros(2, 3).shape, lib.Size(), (2, 3)], lib.Size([4]): None}

    tl.save(sizes(tl), path := tmp_path / name)
    for lib in [tl, torch][: 1 + name.endswith(".pt")]:
        found = lib.load(path, weights_only=True)
        assert found == sizes(lib)
        assert [*map(type, found["shapes"])] == [lib.Size, lib.Size, tuple]
        assert [*map(type, found)] == [str, lib.Size]
