"""A tensor among Python's and NumPy's objects: making, printing, converting and copying."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_like as tl

MADE = [
    lambda T: T.tensor([[1, 2.5], [True, -3]]),
    lambda T: T.tensor([True, 2]),
    lambda T: T.tensor([False, True]),
    lambda T: T.tensor(range(30)),
    lambda T: T.tensor([np.float32(1), 2]),
    lambda T: T.tensor([T.tensor(1e-5), T.tensor(1)]),
    lambda T: T.tensor([0, 10.5, T.nan, -T.inf]),
    lambda T: T.tensor(1e9, requires_grad=True),
    lambda T: T.tensor([1.7, -1.7], dtype=T.long),
    lambda T: T.tensor(np.ones(2)),
    lambda T: T.as_tensor(np.ones(2, np.int16), dtype=T.uint8),
    lambda T: T.zeros(0, 3),
    lambda T: T.zeros(0, dtype=int),
    lambda T: T.arange(24).view(2, 3, 4) / 7,
    lambda T: T.Tensor(),
    lambda T: T.Tensor([1, 2]),
    lambda T: T.Tensor(np.ones(2)),
    lambda T: T.LongTensor([1.5]).type(T.DoubleTensor),
    lambda T: T.FloatTensor(2, 1).fill_(3).to("cpu", T.int32),
    lambda T: T.ones(2).new([4]).to(T.ones(1, dtype=bool)),
    lambda T: T.Tensor(T.Size([2, 3])).shape[1:] + (4,),
    lambda T: T.ones(1, 2).unsqueeze_(0).squeeze_(1).t_(),
    lambda T: T.ones(2, 2).fill_diagonal_(5),
    lambda T: T.add(T.ones(2), 1, out=T.empty(0)),
    lambda T: T.ones(2, 3).T.stride(),
    lambda T: np.exp(T.zeros(2)),
    lambda T: np.float64(2) * T.ones(2) + np.ones(2, np.float32),
    lambda T: (T.ones(1).type(), isinstance(T.ones(1), T.LongTensor), T.ones(1).device),
    lambda T: (f"{T.tensor(0.125):.2f} {T.ones(2)}", "ab"[T.tensor(1)], 2 in T.arange(3)),
    lambda T: (T.ones(1) == None, [*reversed(T.arange(2))], sum(T.ones(3))),  # noqa: E711
    lambda T: (T.finfo(T.float32).eps, T.finfo().tiny, T.iinfo(T.uint8).max),
    lambda T: (T.result_type(T.ones(1).int(), 1.5), T.promote_types(T.uint8, T.int32)),
    lambda T: [
        T.can_cast(getattr(T, given), getattr(T, held))
        for given in ("bool", "uint8", "int64", "bfloat16", "float64", "complex64")
        for held in ("bool", "uint8", "uint16", "float16", "float32", "complex64")
    ],
]


@pytest.mark.filterwarnings("ignore:__array_wrap__")  # PyTorch's own
@pytest.mark.parametrize("make", MADE)
def test_prints_as_in_pytorch(torch, make):
    assert repr(make(tl)).replace("tinygrad_like", "torch") == repr(make(torch))


def test_a_large_tensor_prints_its_edges_and_a_result_its_operation():
    x = tl.arange(5000.0, requires_grad=True).flip(0) * 0
    assert repr(x) == "tensor([0., 0., 0., ..., 0., 0., 0.], grad_fn=<mul>)"


def test_print_options():
    tl.set_printoptions(precision=1, sci_mode=False)
    try:
        assert repr(tl.tensor([1e-6, 2.5])) == "tensor([0.0, 2.5])"
    finally:
        tl.set_printoptions(precision=4)


def test_the_default_dtype():
    tl.set_default_dtype(tl.float64)
    try:
        made = tl.ones(1), tl.tensor(0.1), tl.arange(2) / 2, tl.rand(1), tl.Tensor(1)
    finally:
        tl.set_default_dtype(tl.float32)
    assert {x.dtype for x in made} == {tl.float64}
    assert made[1].item() == 0.1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "value"), [("shape", (4,)), ("dtype", np.int32)])
def test_a_tensor_keeps_its_shape_and_dtype_if_an_array_on_its_memory_does_not(name, value):
    shared, own = tl.from_numpy(array := np.ones((2, 2), "f4")), tl.ones(2, 2)
    for each in array, shared.numpy(), np.asarray(shared), own.numpy(), np.asarray(own):
        setattr(each, name, value)
    assert (shared * 2).tolist() == (own * 2).tolist() == [[2, 2], [2, 2]]


def test_numpy_gives_a_snapshot_and_np_array_a_copy():
    x = tl.ones(2)
    snapshot, own = x.numpy(), np.array(x)
    x += 1
    own[0] = 7
    assert (snapshot.tolist(), x.tolist()) == ([1, 1], [2, 2])
    with pytest.raises(ValueError, match="read-only"):
        snapshot[0] = 0


def test_tensors_are_keys_by_identity():
    a, b = tl.ones(2), tl.ones(2)
    assert {a: 1, b: 2}[a] == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_is_a_separate_leaf_of_the_same_class(duplicate):
    weight = tl.nn.Parameter(tl.arange(6.0).view(2, 3).T)
    weight.role = ["decay"]
    twin, same = duplicate([weight, weight])
    twin.data.add_(1)
    (twin * 2).sum().backward()
    assert twin is same and type(twin) is tl.nn.Parameter and twin.role == ["decay"]
    assert twin.equal(weight + 1) and twin.grad.sum() == 12 and weight.grad is None


def test_deepcopy_keeps_gradients_and_aliases():
    x = tl.ones(2, 2, requires_grad=True)
    x.sum().backward()
    whole, row = copy.deepcopy([x, x.detach()[1]])
    row.zero_()
    whole.grad.mul_(3)
    assert (whole.tolist(), whole.grad.sum()) == ([[1, 1], [0, 0]], 12)
    assert x.sum() == x.grad.sum() == 4


def test_a_copied_parameter_has_no_gradient_and_no_aliases():
    weight = tl.nn.Parameter(tl.ones(2))
    weight.sum().backward()
    twin, values = copy.deepcopy([weight, weight.detach()])
    values.zero_()
    (twin * 2).sum().backward()
    assert (twin.tolist(), twin.grad.tolist(), weight.grad.tolist()) == ([1, 1], [2, 2], [1, 1])


def test_the_in_place_methods_that_pytorch_has_as_functions_are_functions(torch):
    methods = [name for name in dir(tl.Tensor) if name.endswith("_") and name[0] != "_"]
    names = [name for name in methods if hasattr(torch, name)]
    assert "exp_" in names
    assert [name for name in names if getattr(tl, name, None) is not getattr(tl.Tensor, name)] == []


@pytest.mark.parametrize("kind", [tl.DoubleTensor, "torch.DoubleTensor"])
def test_the_default_dtype_can_be_named_by_its_tensor_type(kind):
    try:
        tl.set_default_tensor_type(kind)
        x = tl.ones(2, 3)
    finally:
        tl.set_default_dtype(tl.float32)
    assert (x.dtype, x.itemsize, x.nbytes) == (tl.float64, 8, 48)


def test_an_unknown_option_names_the_function_that_was_called():
    with pytest.raises(TypeError, match="^randn: got dtpye="):
        tl.randn(2, dtpye=tl.float64)


def test_a_shallow_copy_shares_memory():
    x = tl.zeros(1)
    copy.copy(x).add_(1)
    assert x.item() == 1


def test_changing_shape_or_history_in_place():
    x = tl.ones(2, requires_grad=True)
    y = (x * 2).unsqueeze_(0).mul_(3)
    y.sum().backward()
    assert (y.shape, x.grad.tolist()) == ((1, 2), [6, 6])
    assert not y.detach_().requires_grad


def test_in_a_list_a_tensor_of_one_element_is_a_number():
    one = tl.ones(1, requires_grad=True)
    assert tl.tensor([one, tl.zeros(1, 1), 2]).tolist() == [1, 0, 2]
    assert tl.tensor([[one, one]]).shape == tl.Tensor([(one, one)]).shape == (1, 2)
    assert tl.tensor([tl.ones(2), tl.ones(2)]).shape == (2, 2)
    assert tl.tensor(one).shape == (1,)
