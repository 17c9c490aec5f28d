"""A `__getitem__` that is called once for a batch gives what it gives example by example."""

import sys

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.utils import data
from tinygrad_like.utils.data.lookups import looked_up

SEEN = []
INDICES = [5, 0, 17, 3, 3, 11, 8, 2, 13]


def rows(self, i):
    return self.x[i], self.y[i]


def shifted(self, i):
    chunk = self.x[i : i + self.window + 1]
    return chunk[:-1], chunk[1:]


def optional(self, i):
    x = self.x[i]
    if self.transform is not None:
        x = self.transform(x)
    return x if self.split == "test" else (x, self.y[i])


def catches(self, i):
    try:
        return self.x[i] * 2
    except:  # noqa: E722
        return self.x[i]


def counts(self, i):
    self.window += 1
    return self.x[i]


def notes(self, i):
    SEEN.append(i)
    return self.x[i]


def notes_in_a_default(self, i, seen=SEEN):
    seen.append(i)
    return self.x[i]


def writes(self, i):
    self.y[i] += 1
    return self.y[i]


def writes_a_row(self, i):
    row = self.x[i]
    row[0] = 7
    return row


def wraps(self, i):
    image, label = self.inner[self.chosen[i]]
    return label, image


AT_ONCE = [
    wraps,
    lambda self, i: self.inner[i + 1],
    lambda self, i: (self.x[self.chosen[i]], self.y[self.chosen[i] + 1]),
    rows,
    shifted,
    optional,
    lambda self, i: {"x": self.x[i, :-1], "y": [self.x[i, -1], self.x[i][0]]},
    lambda self, i: (self.x[i : i + self.window, 1], self.y[i + self.window]),
    lambda self, i: self.x[i] if self.targets is self.x else self.y[i],
    lambda self, i: self.y[2 * i : (i + 1) * 2],
    lambda self, i: self.x[i // 4][i % 1 :] if self.transform else self.x[i % 4],
]
ONE_BY_ONE = [
    catches,
    counts,
    notes,
    notes_in_a_default,
    lambda self, i, *, seen=SEEN: seen.append(i) or self.x[i],
    writes,
    writes_a_row,
    lambda self, i: (self.x[i], i),
    lambda self, i: self.x[i] / 255,
    lambda self, i: self.x[i - 1],
    lambda self, i: self.x[i] if i else self.x[i + 1],
    lambda self, i: self.x[i] if i != 3 else self.x[i + 1],
    lambda self, i: self.x[i] if self.y[i] else self.x[i + 1],
    lambda self, i: self.x[i] if f"{i}" == "3" else self.x[i + 1],
    lambda self, i: self.x[i] if i in {3, 5} else self.x[i + 1],
    lambda self, i: self.x[i, i % 3],
    lambda self, i: self.x[i][i % 3],
    lambda self, i: self.x[i : i + 4 : 2],
    lambda self, i: self.x[i:i],
    lambda self, i: self.doubled[i],
    lambda self, i: self.names[i],
    lambda self, i: (self.x[i], self.chosen[i]),
    lambda self, i: self.x[self.chosen[0]],
    lambda self, i: self.x[self.chosen[i] - 30],
    lambda self, i: self.x[self.flags[i]],
    lambda self, i: self.x[i + 30],  # the last four raise
    lambda self, i: self.x[i : i + 30],
    lambda self, i: self.x[i : 2 * i + 1],
    lambda self, i: self.x[i][3],
]
TABLES = {
    "tensor": tl.tensor,
    "array": np.array,
    "shared": tl.from_numpy,
    "transposed": lambda a: tl.tensor(a.T.copy()).t(),
    "bytes": lambda a: a.astype(np.uint8),
}


def dataset(indexing, table=tl.tensor):
    members = {"__getitem__": indexing, "doubled": property(lambda self: self.x * 2)}
    made = type("Examples", (data.Dataset,), members)()
    made.x, made.y = table(np.arange(120.0).reshape(40, 3)), table(np.arange(40) % 7)
    made.window, made.split, made.transform, made.names = 4, "train", None, np.array(["a"] * 40)
    made.targets, made.chosen, made.flags = made.x, [*np.arange(30)[::-1]], [True] * 30
    made.inner = data.TensorDataset(tl.arange(80.0).view(40, 2), tl.arange(40))
    vars(made)["doubled"] = made.x  # which the property hides
    return made


def described(item):
    if isinstance(item, tl.Tensor):
        return item.dtype, item.shape, item.stride(), item.tolist()
    if isinstance(item, dict):
        return {key: described(each) for key, each in item.items()}
    return [described(each) for each in item] if type(item) is list else item


def outcome(examples, **options):
    SEEN.clear()
    try:
        (batch,) = data.DataLoader(examples, batch_sampler=[INDICES], **options)
    except (IndexError, RuntimeError) as error:
        batch = repr(error)
    return described(batch), examples.x.tolist(), examples.y.tolist(), examples.window, [*SEEN]


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("indexing", AT_ONCE + ONE_BY_ONE)
def test_the_batch_and_the_effects_are_those_of_the_examples(indexing, table):
    one_by_one = outcome(dataset(indexing, table), collate_fn=lambda x: data.default_collate(x))
    assert outcome(dataset(indexing, table)) == one_by_one
    assert (looked_up(dataset(indexing, table), INDICES) is not None) == (indexing in AT_ONCE)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_the_fields_of_a_batch_have_memory_of_their_own(table):
    examples = dataset(shifted, table)
    before = examples.x.tolist()
    inputs, targets = looked_up(examples, INDICES)
    expected = targets.tolist()
    inputs.zero_()
    assert targets.tolist() == expected and examples.x.tolist() == before


def test_a_tensor_as_the_data_set_of_a_subset_gets_its_gradient():
    x = tl.ones(20, 2, requires_grad=True)
    (batch,) = data.DataLoader(data.Subset(x, np.array(INDICES)), batch_size=len(INDICES))
    assert batch.grad_fn is not None and len(batch.grad_fn.parents) <= 2
    batch.sum().backward()
    assert x.grad[:, 0].tolist() == np.bincount(INDICES, minlength=20).tolist()


def test_a_debugger_sees_each_example():
    def trace(frame, event, _):
        if frame.f_code is rows.__code__:
            seen.append(frame.f_locals["i"])

    seen, before = [], sys.gettrace()
    sys.settrace(trace)
    try:
        outcome(dataset(rows))
    finally:
        sys.settrace(before)
    assert seen == INDICES
