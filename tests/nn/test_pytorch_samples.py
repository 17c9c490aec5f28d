"""PyTorch's own samples for its functions and layers, run in both libraries.

A sample may be refused with an error, but must not give another answer. Loading the samples takes
some seconds, so these tests are marked slow. `-s` prints the counts.
"""

import collections

import numpy as np
import pytest

import tinygrad_like as tl
from tests.nn.beside import assert_same, compare_modules, fixed, outcome, twin_modules

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
ERRORS = (RuntimeError, ValueError, TypeError, IndexError)
RANDOM = ("dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout", "rrelu")
# PyTorch's gradients of these are not those of their values: see test_breadth.py.
VALUES_ONLY = ("ctc_loss", "ctcloss", "max_unpool")


def as_arrays(torch, item, memo):
    if isinstance(item, torch.Tensor):
        array = item.detach().numpy()
        return memo.setdefault(id(item), array if item.requires_grad else fixed(array))
    if isinstance(item, dict):
        return {key: as_arrays(torch, value, memo) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return tuple(as_arrays(torch, value, memo) for value in item)
    return item


class Tally:
    def __init__(self):
        self.same, self.refused, self.different = 0, collections.Counter(), []

    def judge(self, name, check, *args):
        try:
            check(*args)
        except ERRORS as error:
            self.refused[f"{name}: {error}"[:160]] += 1
        except AssertionError as error:
            self.different.append(f"{name}: {error}")
        else:
            self.same += 1

    def conclude(self):
        refused = sum(self.refused.values())
        print(f"\n{self.same} same, {refused} refused, {len(self.different)} different")
        print(*(f"{count} x {why}" for why, count in self.refused.items()), sep="\n")
        assert not self.different, "\n".join(self.different)
        assert self.same >= max(9 * refused, 500)


def rebuilt_argument(torch, library, item):
    if isinstance(item, torch.nn.PairwiseDistance):
        return library.nn.PairwiseDistance()
    return library.float64 if item is torch.float64 else item


def check_function(torch, name, args, kwargs, dtype):
    if name.startswith("embedding"):  # its samples put the weight first
        args = args[::-1]
    if name == "multi_head_attention_forward":
        args = (*args[:10], 0.0, *args[11:])  # no dropout

    def run(library):
        own = {key: rebuilt_argument(torch, library, x) for key, x in kwargs.items()}
        with library.set_grad_enabled(not name.startswith(VALUES_ONLY)):
            return outcome(library, getattr(library.nn.functional, name), args, own, dtype)

    ours, theirs = run(tl), run(torch)
    if name in RANDOM or kwargs.get("dropout_p"):  # the libraries draw different numbers
        ours, theirs = (
            {key: np.zeros_like(x) for key, x in each.items()} for each in (ours, theirs)
        )
    # PyTorch's hardsigmoid has the slope 1/6 in float32, whatever the dtype.
    assert_same(ours, theirs, np.float32 if name == "hardsigmoid" else dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions(torch, dtype):
    samples = pytest.importorskip("torch.testing._internal.common_methods_invocations")
    tally = Tally()
    for op in samples.op_db:
        name = op.name.removeprefix("nn.functional.")
        if name == op.name or name not in tl.nn.functional.__all__:
            continue
        if getattr(torch, dtype) not in op.supported_dtypes("cpu"):
            continue
        torch.default_generator.manual_seed(0)
        # `op.sample_inputs` would walk the call stack, which takes longer than all the rest.
        for sample in op.sample_inputs_func(op, "cpu", getattr(torch, dtype), True):
            args, kwargs = as_arrays(torch, ((sample.input, *sample.args), sample.kwargs), {})
            tally.judge(name, check_function, torch, name, args, kwargs, np.dtype(dtype))
    tally.conclude()


def check_module(torch, name, sample):
    made, called = sample.constructor_input, sample.forward_input

    def make(library):
        module = quiet(rebuilt(torch, library, name, made.args, made.kwargs))
        if name.startswith("Lazy"):
            module.double()(library.tensor(np.array(args[0])))
        return module

    args, kwargs = as_arrays(torch, (called.args, called.kwargs), {})
    tracked = not name.lower().startswith(VALUES_ONLY)
    with tl.set_grad_enabled(tracked), torch.set_grad_enabled(tracked):
        compare_modules(torch, twin_modules(torch, make, np.float64), args, kwargs, np.float64)


def rebuilt(torch, library, name, args, kwargs):
    def own(item):
        if isinstance(item, torch.Tensor):
            return library.tensor(item.detach().numpy())
        if isinstance(item, torch.nn.TransformerEncoderLayer):
            attention = item.self_attn
            sizes = attention.embed_dim, attention.num_heads, item.linear1.out_features
            return library.nn.TransformerEncoderLayer(*sizes, batch_first=attention.batch_first)
        if isinstance(item, torch.dtype):
            return library.float64
        if getattr(item, "__name__", None) in ("relu", "gelu"):
            return getattr(library.nn.functional, item.__name__)
        return item

    return getattr(library.nn, name)(*map(own, args), **{k: own(v) for k, v in kwargs.items()})


def quiet(model):
    """Without dropout."""
    for module in model.modules():
        if type(module).__name__ == "Dropout":
            module.p = 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    return model


def test_layers(torch):
    samples = pytest.importorskip("torch.testing._internal.common_modules")
    tally = Tally()
    for info in samples.module_db:
        name = info.name.removeprefix("nn.")
        if name not in tl.nn.__all__:
            continue
        torch.default_generator.manual_seed(0)
        options = {"device": "cpu", "dtype": torch.float64, "requires_grad": True, "training": True}
        for sample in info.module_inputs_func(info, **options):
            if sample.forward_input is not None:
                tally.judge(name, check_module, torch, name, sample)
    tally.conclude()
