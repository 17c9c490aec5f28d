"""The tables of names, and the small parts of PyTorch that stand behind them."""

import collections
import hashlib
import inspect
from types import SimpleNamespace

import pytest

import tinygrad_like as tl
from tests.ops.beside import assert_same_results, translated
from tinygrad_like.standin import foreach, hub, pytree, spectra
from tinygrad_like.standin.imports import look_up
from tinygrad_like.standin.names import ELSEWHERE, REFUSED


def test_every_real_name_leads_somewhere():
    for name in ELSEWHERE:
        found = look_up(name)  # which raises, or gives an empty namespace, if it leads nowhere
        assert found != SimpleNamespace(), name


@pytest.mark.parametrize(
    "name", [name for name, x in REFUSED.items() if callable(x) and "parse_args" not in name]
)
def test_a_refused_name_raises_when_it_is_used(name):
    refused = REFUSED[name]
    if inspect.isclass(refused):
        assert not isinstance(tl.ones(1), refused)
        refused = type("Derived", (refused,), {})
    with pytest.raises(NotImplementedError, match="not in tinygrad_like"):
        refused()


def test_a_notebook_stands_in_and_libraries_see_a_version(python):
    code = """if True:
        from importlib.metadata import version
        import tinygrad_like as tl
        tl.stand_in_for_torch(), tl.stand_in_for_torch()
        import torch
        assert torch.Tensor is tl.Tensor and version("torch") == torch.__version__
        assert torch.jit.script(len) is torch.compiler.disable(recursive=False)(len) is len
        assert torch.cuda.Stream | None and torch.finfo(torch.complex64).eps < 1e-6

        torch.nn.init.uniform_ = lambda tensor, *args, **kwargs: tensor.data.fill_(7)
        assert torch.nn.Linear(1, 1).bias.item() == 7

        @torch.library.custom_op("mine::cube", mutates_args=())
        def cube(x, *, scale=1):
            return torch.from_numpy(x.detach().numpy() ** 3 * scale)

        def keep(ctx, inputs, output, keyword_only_inputs):
            ctx.x, ctx.scale = inputs[0], keyword_only_inputs["scale"]

        cube.register_autograd(lambda ctx, g: 3 * g * ctx.scale * ctx.x**2, setup_context=keep)
        x = torch.tensor([2.0], requires_grad=True)
        torch.ops.mine.cube(x, scale=2).backward()
        assert x.grad.item() == 24
    """
    python("-c", code)


def test_questions_about_autocast_have_pytorchs_answers(torch):
    for kind in "cpu", "cuda":
        assert look_up("torch.is_autocast_enabled")(kind) is torch.is_autocast_enabled(kind)
        dtype = look_up("torch.get_autocast_dtype")(kind)
        assert getattr(torch, dtype.name) is torch.get_autocast_dtype(kind)


def test_dirichlet_draws_have_the_shares_of_their_concentrations():
    tl.manual_seed(0)
    draws = look_up("torch._sample_dirichlet")(tl.tensor([1.0, 3.0]).expand(10_000, 2))
    assert draws.mean(0).tolist() == pytest.approx([0.25, 0.75], abs=0.01)


def test_a_fused_convolution_keeps_its_dtype():
    conv, norm = tl.nn.Conv1d(2, 3, 2).half().eval(), tl.nn.BatchNorm1d(3).eval()
    norm.running_mean.fill_(1), norm.running_var.fill_(4)
    fused, x = look_up("torch.nn.utils.fusion.fuse_conv_bn_eval")(conv, norm), tl.rand(1, 2, 4)
    tl.testing.assert_close(fused(x.half()), norm(conv(x.half())), rtol=0, atol=2e-3)


def test_it_is_too_late_once_pytorch_is_loaded(torch):
    with pytest.raises(RuntimeError, match="torch has been imported; restart"):
        tl.stand_in_for_torch()


def test_trees_come_apart_as_pytorchs_do(torch):
    pair = collections.namedtuple("Pair", "a b")(1, [2, None])
    tree = {"z": pair, "a": collections.OrderedDict(k=(3,)), "q": collections.deque([4], 5)}
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == torch.utils._pytree.tree_leaves(tree)
    assert repr(pytree.tree_unflatten(leaves, spec)) == repr(tree)
    assert pytree.tree_map_only(int, str, tree) == torch.utils._pytree.tree_map_only(int, str, tree)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("add_", lambda a, b: (a, b), {"alpha": 2}),
        ("mul", lambda a, _: (a, [2, 3]), {}),
        ("div_", lambda a, b: (a, b[0][0]), {}),
        ("addcdiv_", lambda a, b: (a, b, b, [2, 3]), {}),
        ("addcmul", lambda a, b: (a, b, b, b[0]), {}),
        ("addcmul_", lambda a, b: (a, b, b), {"value": 3}),
        ("maximum_", lambda a, _: (a, 0.5), {}),
        ("minimum", lambda a, b: (a, b), {}),
        ("lerp_", lambda a, b: (a, b, 0.3), {}),
        ("pow", lambda a, _: (2.0, a), {}),
        ("norm", lambda a, _: (a, 1), {}),
    ],
)
def test_foreach(name, arguments, options, torch):
    theirs = [[torch.rand(2), torch.rand(3)] for _ in range(2)]
    ours = translated(theirs, [])
    expected = getattr(torch, f"_foreach_{name}")(*arguments(*theirs), **options)
    got = getattr(foreach, f"_foreach_{name}")(*arguments(*ours), **options)
    assert_same_results((got, ours), (expected, theirs), [])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 3, "center": False, "onesided": False},
        {"win_length": 5, "normalized": True},
    ],
)
@pytest.mark.filterwarnings("ignore:A window was not provided")
def test_stft(options, torch):
    theirs, leaves = torch.randn(2, 30, dtype=torch.float64, requires_grad=True), []
    expected = torch.stft(theirs, 8, return_complex=True, **options)
    got = spectra.stft(translated(theirs, leaves), 8, return_complex=True, **options)
    parts = [(x.real, x.imag, x[..., :-1].abs() ** 2) for x in (got, expected)]
    assert_same_results(*parts, leaves)
    with pytest.raises(NotImplementedError, match="complex tensors are not"):
        got.sum()


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_windows(name, torch):
    for args in (0,), (1,), (6,), (7, False):
        ours, theirs = (getattr(x, f"{name}_window")(*args) for x in (tl, torch))
        assert_same_results(ours, theirs, [])


def test_weights_are_fetched_once_and_only_if_they_are_right(tmp_path):
    tl.save({"w": tl.ones(1)}, source := tmp_path / "w.pth")
    start, url = hashlib.sha256(source.read_bytes()).hexdigest()[:8], source.as_uri()
    options = {"model_dir": tmp_path / "hub", "check_hash": True, "progress": False}
    with pytest.raises(RuntimeError, match="SHA-256"):
        hub.load_state_dict_from_url(url, file_name="w-00000000.pth", **options)
    assert list((tmp_path / "hub").iterdir()) == []
    for _ in range(2):
        state = hub.load_state_dict_from_url(url, file_name=f"w-{start}.pth", **options)
        source.unlink(missing_ok=True)
        assert state["w"].item() == 1
