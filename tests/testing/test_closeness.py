"""`assert_close`."""

import math

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.testing import assert_close

NAN, INF = math.nan, math.inf
CASES = [
    (lambda t: (t.tensor([1.0]), t.tensor([1.00001])), {}, None),
    (lambda t: (t.tensor([1.0]), t.tensor([1.0001])), {}, AssertionError),
    (lambda t: (t.tensor([1.0]).double(), t.tensor([1.00001]).double()), {}, AssertionError),
    (lambda t: (t.tensor([1.0]), t.tensor([1.1])), {"rtol": 0.1, "atol": 0}, None),
    (lambda t: (t.tensor([1.0]), t.tensor([1.0])), {"rtol": 0.1}, ValueError),
    (lambda t: (t.tensor([2**60]), t.tensor([2**60 + 1])), {}, AssertionError),
    (lambda t: (t.tensor([True]), t.tensor([False])), {}, AssertionError),
    (lambda t: (t.tensor([INF]), t.tensor([INF])), {}, None),
    (lambda t: (t.tensor([1.0]), t.tensor([INF])), {}, AssertionError),
    (lambda t: (t.tensor([NAN]), t.tensor([NAN])), {}, AssertionError),
    (lambda t: (t.tensor([NAN]), t.tensor([NAN])), {"equal_nan": True}, None),
    (lambda t: (t.ones(1), t.ones(())), {}, AssertionError),
    (lambda t: (t.ones(1), t.ones(1).double()), {}, AssertionError),
    (lambda t: (t.ones(1), t.ones(1).long()), {"check_dtype": False}, None),
    (lambda t: (t.ones(2, 2), t.ones(2, 2).T), {"check_stride": True}, AssertionError),
    (lambda t: (t.ones(0), t.ones(0)), {}, None),
    (lambda t: ({"a": [t.ones(1), None]}, {"a": (t.ones(1), None)}), {}, None),
    (lambda t: ({"a": 1}, {"b": 1}), {}, AssertionError),
    (lambda t: ([1], [1, 1]), {}, AssertionError),
    (lambda t: (1.0, 1 + 1e-9), {}, None),
    (lambda t: (1.0, 1), {}, AssertionError),
    (lambda t: (np.ones(2), np.ones(2)), {}, None),
    (lambda t: (t.ones(2), np.ones(2, np.float32)), {}, TypeError),
    (lambda t: (t.ones(()), 1.0), {}, TypeError),
]


def outcome(library, make, options):
    try:
        return library.testing.assert_close(*make(library), **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize(("make", "options", "error"), CASES)
def test_verdict(make, options, error):
    assert outcome(tl, make, options) is error


def test_the_verdicts_are_pytorchs(torch):
    assert [outcome(torch, make, options) for make, options, _ in CASES] == [c[2] for c in CASES]


def test_the_message_says_where_and_by_how_much():
    with pytest.raises(AssertionError, match=r"(?s)^! .*1 / 2.*2.0 at index \(1,\).*item \['w'\]"):
        assert_close({"w": tl.tensor([1.0, 2.0])}, {"w": tl.tensor([1.0, 4.0])}, msg="! {}".format)
