"""State that Python or NumPy reads for a step, though no line of the step names it."""

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like import nn


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def assert_follows(read, change):
    compiled = tl.compile(lambda x: x * read(), fullgraph=True)
    before = [compiled(tl.ones(())).item() for _ in range(3)]
    assert before == [read()] * 3
    change()
    assert compiled(tl.ones(())).item() == read() != before[0]


def or_zero(read):
    def attempt():
        try:
            return read()
        except TypeError:
            return 0

    return attempt


@pytest.mark.parametrize(
    ("read", "name", "first", "second"),
    [
        (lambda box: np.shape(box)[0], "shape", (2,), (5,)),
        (lambda box: np.dtype(box).itemsize, "dtype", np.dtype("f4"), np.dtype("f8")),
        (lambda box: np.sum(box), "sum", lambda **_: 2, lambda **_: 5),
        (lambda box: float(box.a.ravel("K")[1]), "a", np.tri(2), np.asfortranarray(np.tri(2))),
    ],
)
def test_what_numpy_asks_of_an_object(read, name, first, second):
    box = Box(**{name: first})
    assert_follows(lambda: read(box), lambda: setattr(box, name, second))


def test_the_keys_of_a_mapping():
    class Options:
        def keys(self):
            return ["a"]

        def __getitem__(self, key):
            return 1

    options = Options()
    assert_follows(lambda: len({**options}), lambda: setattr(options, "keys", list))


def test_a_special_method_that_a_class_of_the_library_gains(monkeypatch):
    layer = nn.Linear(1, 1)
    assert_follows(
        lambda: 2 if layer else 3,
        lambda: monkeypatch.setattr(nn.Linear, "__bool__", lambda _: False, raising=False),
    )


def test_a_special_method_that_was_switched_off():
    class Items:
        __iter__ = None

    items = Items()
    assert_follows(
        or_zero(lambda: len(list(items))), lambda: setattr(Items, "__iter__", lambda _: iter([1]))
    )


def test_the_signature_of_a_function_that_could_not_be_called():
    def rate(value):
        return value

    assert_follows(or_zero(rate), lambda: setattr(rate, "__defaults__", (5,)))


def test_an_object_that_lends_numpy_its_memory():
    memory = np.ones(2, "f4")
    box = Box(__array_interface__=memory.__array_interface__)
    compiled = tl.compile(lambda x: x * tl.tensor(np.array(box)))
    with pytest.warns(UserWarning, match="cannot be checked"):
        compiled(tl.ones(2))
    memory.fill(4)
    assert compiled(tl.ones(2)).tolist() == [4, 4]


def test_pure_functions_of_numpy_compile():
    box = Box(size=3)
    assert_follows(
        lambda: len(np.sinc(np.blackman(box.size))) + len(np.flatnonzero(np.bincount([1, 1]))),
        lambda: setattr(box, "size", 5),
    )
