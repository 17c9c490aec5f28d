"""Groups, state dicts, closures and bad settings."""

import copy
import pickle

import pytest

import tinygrad_like as tl
from tinygrad_like import optim


def leaf(*values):
    return tl.tensor(values, requires_grad=True)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        *[
            (name, {"lr": -0.5}, f"{name}: got lr=-0.5")
            for name in ("SGD", "Momentum", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta")
        ],
        ("LBFGS", {"lr": -0.5}, "lr=-0.5"),
        ("SGD", {"lr": float("nan")}, "lr=nan"),
        ("SGD", {"momentum": -1}, "momentum=-1"),
        ("SGD", {"nesterov": True}, "needs a momentum"),
        ("Momentum", {"lr": 0.1, "bounds": (1, 0)}, r"bounds=\(1, 0\)"),
        ("Adam", {"betas": (0.9, 1.0)}, "betas"),
        ("Adam", {"eps": -1}, "eps=-1"),
        ("Adadelta", {"rho": 2}, "rho=2"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(ValueError, match=message):
        getattr(optim, name)([leaf(1.0)], **settings)


def test_bad_parameters_are_named():
    w = leaf(1.0)
    for params, error, message in [
        (w, TypeError, "one tensor"),
        ([], ValueError, "empty"),
        ([3.0], TypeError, "float"),
        ({w}, TypeError, "set"),
        ([w * 2], ValueError, "leaf"),
        ([{"params": [w]}, {"params": [w]}], ValueError, "twice"),
        ([{"params": [w], "lr": -1}], ValueError, "lr=-1"),
    ]:
        with pytest.raises(error, match=message):
            optim.SGD(params)
    with pytest.raises(NotImplementedError, match="differentiable"):
        optim.Adam([w], differentiable=True)


def test_groups_have_their_own_settings_and_can_be_added():
    a, b = leaf(0.0), leaf(0.0)
    optimizer = optim.SGD([("a", a)], lr=1.0)
    optimizer.add_param_group({"params": [("b", b)], "lr": 0.25})
    (a + b).sum().backward()
    optimizer.step()
    assert (a.item(), b.item()) == (-1, -0.25)
    assert [group["param_names"] for group in optimizer.param_groups] == [["a"], ["b"]]
    assert "Parameter Group 1\n    dampening: 0\n    lr: 0.25" in repr(optimizer)


def test_zero_grad_clears_or_fills():
    used, idle = leaf(1.0), leaf(1.0)
    optimizer = optim.SGD([used, idle])
    used.sum().backward()
    optimizer.zero_grad(set_to_none=False)
    assert (used.grad.tolist(), idle.grad) == ([0], None)
    optimizer.zero_grad()
    assert used.grad is None


def test_a_closure_runs_with_gradients_on():
    w = leaf(3.0)

    def closure():
        loss = (w * w).sum()
        loss.backward()
        return loss

    with tl.no_grad():
        assert optim.SGD([w], lr=0.25).step(closure).item() == 9
    assert w.item() == 1.5


def stepped(w):
    optimizer = optim.Adam([w], lr=0.5)
    w.grad = tl.ones_like(w)
    optimizer.step()
    return optimizer


def test_a_state_that_does_not_fit_changes_nothing():
    optimizer = stepped(leaf(1.0))
    with pytest.raises(ValueError, match=r"exp_avg has shape \(2,\)"):
        optimizer.load_state_dict(stepped(leaf(1.0, 2.0)).state_dict())
    with pytest.raises(ValueError, match=r"groups of \[2\] parameters"):
        optimizer.load_state_dict(optim.Adam([leaf(1.0), leaf(2.0)]).state_dict())
    assert optimizer.state_dict()["state"][0]["exp_avg"].tolist() == pytest.approx([0.1])
    assert optimizer.param_groups[0]["lr"] == 0.5


def test_the_state_of_another_kind_of_optimizer_is_refused():
    w = leaf(1.0)
    with pytest.raises(ValueError, match="lacks .*momentum"):
        optim.SGD([w]).load_state_dict(stepped(w).state_dict())


def test_loaded_state_takes_the_dtype_of_its_parameter():
    w = tl.zeros(1, dtype=tl.float64, requires_grad=True)
    optimizer = optim.Adam([w])
    optimizer.load_state_dict(stepped(leaf(1.0)).state_dict())
    assert optimizer.state[w]["exp_avg"].dtype == tl.float64


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alone(duplicate):
    w = leaf(1.0)
    twin, optimizer = duplicate((w, stepped(w)))
    twin.grad = tl.ones(1)
    optimizer.step()
    assert (w.item(), twin.item()) == pytest.approx((0.5, 0), abs=1e-6)
    assert optimizer.state[twin]["step"] == 2


def test_an_optimizer_of_your_own():
    class Sign(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @tl.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p]["last"] = p.grad.sign()
                    p.add_(self.state[p]["last"], alpha=-group["lr"])

    w = leaf(1.0, 1.0)
    optimizer = Sign([w], lr=0.5)
    w.grad = tl.tensor([7.0, -0.1])
    optimizer.step()
    assert w.tolist() == [0.5, 1.5]
    assert optimizer.state_dict()["state"][0]["last"].tolist() == [1, -1]
