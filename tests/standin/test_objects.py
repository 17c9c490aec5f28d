"""Whole models and parsed arguments in the checkpoints of scripts."""

import dataclasses
import io
import sys
from argparse import Namespace
from pathlib import Path

import pytest

import tinygrad_like as tl
from tests.released import samples
from tinygrad_like import nn
from tinygrad_like.standin import objects


@dataclasses.dataclass(frozen=True)
class Config:
    width: int


class Tied(nn.Module):
    made = 0

    def __init__(self, config):
        super().__init__()
        Tied.made += 1
        self.config, self.activation, self.dtype = config, tl.tanh, tl.float32
        self.embed, self.head = nn.Embedding(5, config.width), nn.Linear(config.width, 5)
        self.head.weight = self.embed.weight
        self.rnn = nn.GRU(config.width, config.width)
        self.twice = nn.Sequential(*[nn.BatchNorm1d(config.width)] * 2)
        self.head.bias.requires_grad = False

    def forward(self, tokens):
        return self.head(self.twice(self.activation(self.rnn(self.embed(tokens))[0])))


def round_trip(item, save=objects.save):
    file = io.BytesIO()
    save(item, file)
    return objects.load(io.BytesIO(file.getvalue()))


def test_a_model_comes_back_whole_without_its_constructor():
    model, tokens = Tied(Config(3)), tl.tensor([1, 4, 2])
    model(tokens)
    made = Tied.made
    loaded = round_trip({"model": model.eval()})["model"]
    assert (type(loaded), loaded.config, Tied.made) == (Tied, Config(3), made)
    assert loaded(tokens).tolist() == model(tokens).tolist()
    assert loaded.head.weight is loaded.embed.weight
    assert loaded.twice[0] is loaded.twice[1]
    assert list(loaded.state_dict()) == list(model.state_dict())
    assert [p.requires_grad for p in loaded.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]


def test_parsed_arguments():
    args = Namespace(skip={1}, out=Path("a/b"), device=tl.device("cpu"), dtype=tl.float64)
    assert round_trip([args]) == [args]


def test_options_for_pytorchs_file_formats_change_nothing(tmp_path):
    file = tmp_path / "model.pt"
    objects.save(tl.arange(3), file, pickle_protocol=4, _use_new_zipfile_serialization=False)
    assert objects.load(file, mmap=True).tolist() == [0, 1, 2]


def test_what_could_not_be_loaded_is_not_saved():
    class Local(nn.Module):
        pass

    with pytest.raises(TypeError, match="Local could not be found again"):
        round_trip(Local())
    with pytest.raises(TypeError, match="of type function"):
        round_trip(Namespace(function=lambda: 0))


@pytest.mark.parametrize("place", [("os", "system"), ("subprocess", "Popen"), ("this", "Net")])
def test_a_file_can_neither_import_nor_make_other_objects(place):
    with pytest.raises(ValueError, match="no Module, Namespace or dataclass"):
        round_trip({objects.TAG: "instance", "class": place, "attributes": {}}, tl.save)
    assert "this" not in sys.modules


def test_a_file_can_name_no_other_function():
    with pytest.raises(ValueError, match="unknown object"):
        round_trip({objects.TAG: "constant", "name": "os.system"}, tl.save)


def stored_names(item):
    """The classes and functions that a file names, as dotted paths."""
    if isinstance(item, dict):
        if item.get(objects.TAG) == "instance":
            yield ".".join(item["class"])
        elif item.get(objects.TAG) == "constant":
            yield f"tinygrad_like.{item['name']}"
        item = list(item.values())
    if isinstance(item, list | tuple):
        for each in item:
            yield from stored_names(each)


def test_the_library_is_stored_by_its_public_names(tmp_path):
    public = {
        f"{space.__name__}.{name}": getattr(space, name)
        for space in (tl, nn, nn.functional, nn.init, nn.utils, tl.linalg, tl.func, tl.autograd)
        for name in getattr(space, "__all__", dir(space))
        if not name.startswith("_")
    }
    stored = set()
    for path, item in public.items():
        if isinstance(item, type) and issubclass(item, nn.Module):
            item = object.__new__(item)
        elif not callable(item):
            continue
        try:
            objects.save(item, tmp_path / "file")
        except TypeError:
            assert not isinstance(item, nn.Module)
            continue
        (name,) = stored_names(tl.load(tmp_path / "file"))
        loaded = objects.load(tmp_path / "file")
        assert public[name] is public[path]
        assert public[path] is (type(loaded) if isinstance(item, nn.Module) else loaded)
        stored.add(name.removeprefix("tinygrad_like."))
    assert {"tanh", "nn.functional.gelu", "nn.LSTM", "nn.DataParallel"} <= stored


def test_no_layer_holds_anything_with_an_inner_path(tmp_path):
    objects.save([samples.modules(), tl.compile(tl.tanh).report()], tmp_path / "file")
    names = set(stored_names(tl.load(tmp_path / "file")))
    homes = {name.rpartition(".")[0] for name in names}
    ours = {"tinygrad_like", "tinygrad_like.nn", "tinygrad_like.nn.functional"}
    assert homes == {*ours, "argparse", samples.__name__}
