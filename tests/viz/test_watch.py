"""`watch` finds what is wrong with a run, and nothing in a healthy one."""

import copy
import math
import pickle

import numpy as np
import pytest

import tinygrad_like as tl
from tests.viz.zoo import models
from tinygrad_like.viz.history.samples import MOST_SAMPLES


def stack(lib, depth=2, width=32, activation="ReLU", outputs=3):
    nn, sizes = lib.nn, [8, *[width] * depth]
    pairs = [(nn.Linear(size, width), getattr(nn, activation)()) for size in sizes[:-1]]
    return nn.Sequential(*(each for pair in pairs for each in pair), nn.Linear(width, outputs))


def classify(lib, model, batch=32, scale=1):
    x = lib.randn(batch, 8)
    return lib.nn.functional.cross_entropy(model(x * scale), x[:, :3].argmax(1))


def train(model, optimizer, loss, steps, before=lambda step: None, **options):
    with tl.watch(model, **options) as history:
        for step in range(steps):
            before(step)
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
    return history


def run(lib, model, steps=40, optimizer="SGD", lr=0.05, **options):
    optimizer = getattr(lib.optim, optimizer)(model.parameters(), lr=lr)
    return train(model, optimizer, lambda: classify(lib, model), steps, **options)


def kinds(history):
    return [(each.kind, each.layer) for each in history.findings()]


def fill(lib, tensor, value):
    with lib.no_grad():
        tensor.fill_(value)


# What is recorded


def test_the_numbers_are_those_of_the_step(lib):
    model, expected = stack(lib), []
    fill(lib, model[0].bias[:8], -100)
    optimizer = lib.optim.SGD(model.parameters(), lr=0.1)

    def norm(tensors):
        return math.sqrt(sum(float(each.detach().square().sum()) for each in tensors))

    with tl.watch(model, every=1) as history:
        for _ in range(5):
            optimizer.zero_grad()
            (loss := classify(lib, model, batch=256)).backward()
            gradient = norm(p.grad for p in model[2].parameters())
            expected.append((loss.item(), gradient, 0.1 * gradient / norm(model[2].parameters())))
            optimizer.step()
    assert history.layers == ["0", "2", "4"]
    assert [each.step for each in history.samples] == [0, 1, 2, 3, 4]
    found = [(each.loss, each.gradient["2"], each.update["2"]) for each in history.samples]
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert {each.dead["0"] for each in history.samples} == {0.25}


def test_training_is_the_same_and_the_model_can_be_copied_meanwhile(lib):
    def weights(is_watched):
        lib.manual_seed(1)
        model = stack(lib)
        optimizer = lib.optim.Adam(model.parameters())
        with tl.watch(model) if is_watched else lib.enable_grad():
            for _ in range(20):
                optimizer.zero_grad()
                classify(lib, model).backward()
                optimizer.step()
            model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
        return model[0].weight.tolist()

    np.testing.assert_allclose(weights(True), weights(False), atol=1e-5)


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("clearing", ["to none", "to zero", "by hand"])
def test_a_step_is_an_update(lib, passes, clearing):
    model = stack(lib)
    optimizer = lib.optim.SGD(model.parameters(), lr=0.05)
    with tl.watch(model) as history:
        for _ in range(30):
            for _ in range(passes):
                classify(lib, model).backward()
            if clearing == "by hand":
                with lib.no_grad():
                    for p in model.parameters():
                        p -= 0.05 * p.grad
                        p.grad.zero_()
            else:
                optimizer.step()
                optimizer.zero_grad(set_to_none=clearing == "to none")
    assert repr(history) == "History of 3 layers over 30 steps"
    assert all(each.update["0"] > 0 for each in history.samples)


def test_two_models_of_a_gan_are_watched_at_once(lib):
    generator, critic = stack(lib, outputs=8), stack(lib, activation="LeakyReLU", outputs=1)
    optimizers = [lib.optim.Adam(each.parameters()) for each in (critic, generator)]
    softplus = lib.nn.functional.softplus
    with tl.watch(generator) as one, tl.watch(critic) as other:
        for _ in range(30):
            fake = generator(lib.randn(32, 8))
            optimizers[0].zero_grad()
            real = critic(lib.randn(32, 8) + 1)
            (softplus(-real) + softplus(critic(fake.detach()))).mean().backward()
            optimizers[0].step()
            optimizers[1].zero_grad()
            softplus(-critic(fake)).mean().backward()
            optimizers[1].step()
    assert repr(one) == repr(other) == "History of 3 layers over 30 steps"


@pytest.mark.parametrize("to_none", [True, False])
def test_an_accumulated_gradient_is_that_of_all_its_passes(lib, to_none):
    model, expected = stack(lib), []
    optimizer = lib.optim.SGD(model.parameters(), lr=0.05)
    with tl.watch(model) as history:
        for _ in range(12):
            optimizer.zero_grad(set_to_none=to_none)
            losses = []
            for _ in range(4):
                losses.append(classify(lib, model) / 4)
                losses[-1].backward()
            norm = math.hypot(*(p.grad.norm().item() for p in model[2].parameters()))
            expected.append((sum(losses).item(), norm))
            lib.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
    samples = [each for each in history.samples if each.is_full]
    found = [(each.loss, each.gradient["2"]) for each in samples]
    np.testing.assert_allclose(found, [expected[each.step] for each in samples], rtol=1e-4)


@pytest.mark.parametrize("turns", [1, 5])
def test_a_model_with_two_optimizers_has_both_parts_watched(lib, turns):
    generator, critic = stack(lib, outputs=8), stack(lib, activation="Tanh", outputs=1)
    pair, expected = lib.nn.ModuleDict({"generator": generator, "critic": critic}), []
    optimizers = [lib.optim.SGD(each.parameters(), lr=0.01) for each in (critic, generator)]
    fill(lib, generator[2].bias[1:], -50)
    with tl.watch(pair) as history:
        for step in range(60):
            optimizers[0].zero_grad()
            critic(generator(lib.randn(32, 8)).detach()).square().mean().backward()
            expected.append(math.hypot(*(p.grad.norm().item() for p in critic[0].parameters())))
            optimizers[0].step()
            if step % turns == turns - 1:
                optimizers[1].zero_grad()
                (critic(generator(lib.randn(32, 8))) - 1).square().mean().backward()
                optimizers[1].step()
    assert repr(history).startswith("History of 6 layers over 60 steps")
    assert kinds(history) == [("dead", "generator.2")]
    found = {each.step: each.gradient["critic.0"] for each in history.samples if each.gradient}
    assert found == pytest.approx({step: expected[step] for step in found}, rel=1e-4)


def test_layers_inside_a_checkpoint_are_watched(torch):
    from torch.utils.checkpoint import checkpoint

    model, x = stack(torch), torch.randn(32, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def loss():
        return model[4](checkpoint(model[1:4], model[0](x), use_reentrant=True)).square().mean()

    with tl.watch(model) as history:
        for _ in range(3):
            optimizer.zero_grad()
            loss().backward()
            loss().backward()
            optimizer.step()
    last = history.samples[-1]
    assert last.gradient["2"] == pytest.approx(
        math.hypot(*(p.grad.norm() for p in model[2].parameters()))
    )


def test_gradients_from_before_the_block_lose_no_step(lib):
    model = stack(lib)
    optimizer = lib.optim.SGD(model.parameters(), lr=0.05)
    classify(lib, model).backward()
    with tl.watch(model) as history:
        for _ in range(10):
            classify(lib, model).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert repr(history) == "History of 3 layers over 10 steps"


def test_steps_are_counted_if_gradients_are_set_to_none_once_an_epoch(lib):
    model = stack(lib)
    optimizer = lib.optim.SGD(model.parameters(), lr=0.05)
    with tl.watch(model) as history:
        for step in range(40):
            optimizer.zero_grad(set_to_none=step % 10 == 0)
            classify(lib, model).backward()
            optimizer.step()
    assert repr(history) == "History of 3 layers over 40 steps"


def test_steps_are_counted_when_layers_are_frozen_on_the_way(lib):
    model = stack(lib)
    history = run(lib, model, 120, before=lambda n: model[::4].requires_grad_(n < 20))
    assert repr(history) == "History of 3 layers over 120 steps"


def test_memory_is_bounded():
    model = tl.nn.Linear(8, 3)
    steps = [each.step for each in run(tl, model, 700, every=1).samples]
    assert len(steps) == MOST_SAMPLES
    assert (steps[0], steps[-1]) == (0, 699)
    assert np.diff(steps).max() <= 8


@pytest.mark.not_at_once
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_hot_loop_stays_native_and_its_nan_has_the_right_step(is_compiled):
    pytest.importorskip("llvmlite")
    model = stack(tl)
    optimizer = tl.optim.Adam(model.parameters())
    x, y = tl.randn(32, 8), tl.randint(3, (32,))

    def step(x):
        optimizer.zero_grad()
        tl.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    step = tl.compile(step, fullgraph=True) if is_compiled else step
    with tl.watch(model) as history:
        for _ in range(1000):
            step(x)
        before = tl.report()
        for _ in range(1000):
            step(x)
        after = tl.report()
        assert history.findings() == []
        for n in range(2000, 2050):
            step(x * math.nan if n == 2017 else x)
    native = after.native_operations - before.native_operations
    assert after.eager_operations - before.eager_operations < (2000 if is_compiled else native / 20)
    assert [(each.kind, each.step) for each in history.findings()] == [("NaN", 2017)]


@pytest.mark.not_at_once
def test_a_native_step_is_measured_truly_and_dead_units_are_found_in_it():
    pytest.importorskip("llvmlite")
    model, x, expected = stack(tl), tl.randn(32, 8), {}
    optimizer = tl.optim.SGD(model.parameters(), lr=0.001)
    with tl.watch(model) as history:
        for n in range(1550):
            if n == 1300:
                fill(tl, model[0].bias[2:], -50)
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            if 1000 < n < 1250:
                expected[n] = math.hypot(*(p.grad.norm().item() for p in model[4].parameters()))
    glances = [each for each in history.samples if not each.is_full and each.step in expected]
    assert glances
    assert [x.gradient["4"] for x in glances] == pytest.approx([expected[x.step] for x in glances])
    (finding,) = history.findings()
    assert (finding.kind, finding.layer) == ("dead", "0")
    assert 1300 <= finding.step <= 1505


@pytest.mark.not_at_once
@pytest.mark.parametrize("passes, limit", [(1, 5), (1, 1e-3), (2, None)])
def test_a_native_loop_that_clips_or_accumulates_is_measured_truly(passes, limit):
    pytest.importorskip("llvmlite")
    model, x, expected = stack(tl), tl.randn(32, 8), []
    optimizer = tl.optim.SGD(model.parameters(), lr=1e-5)

    def step(scale):
        optimizer.zero_grad()
        for _ in range(passes):
            (model(x).square().mean() * scale).backward()
        norm = tl.stack([p.grad.norm() for p in model[4].parameters()]).norm()
        if limit:
            tl.nn.utils.clip_grad_norm_(model.parameters(), limit)
        optimizer.step()
        return norm.item()

    small, large = tl.tensor(1.0), tl.tensor(50.0)
    for _ in range(1000):
        step(small)
    with tl.watch(model) as history:
        for n in range(750):
            if n == 500:
                fill(tl, model[0].bias[2:], -50)
            expected.append(step(small if n < 100 else large))
    assert any(each.update["4"] > 0 for each in history.samples if not each.is_full)
    found = {each.step: each.gradient["4"] for each in history.samples if each.gradient}
    assert found == pytest.approx({n: expected[n] for n in found}, rel=1e-4)
    assert ("dead", "0") in kinds(history)


# Healthy runs


@pytest.mark.parametrize("activation", ["ReLU", "Tanh", "Sigmoid", "GELU", "SiLU"])
@pytest.mark.parametrize("optimizer, lr", [("SGD", 0.1), ("Adam", 0.01)])
def test_a_healthy_stack_has_no_findings(lib, activation, optimizer, lr):
    assert run(lib, stack(lib, 2, activation=activation), 60, optimizer, lr).findings() == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unet", "resnet", "translator", "experts", "gan"])
def test_a_healthy_model_has_no_findings(lib, name):
    case = models(lib)[name]()
    optimizer = lib.optim.Adam(case.model.parameters())
    found = train(case.model, optimizer, case.loss, 20).findings()
    assert found == []


@pytest.mark.parametrize("quirk", ["one example", "frozen", "zero head", "large targets", "sure"])
def test_what_is_unusual_is_no_fault(lib, quirk):
    model, x = stack(lib), lib.randn(32, 8)
    lr = 0.1 if quirk in ("large targets", "sure") else 0.003
    model[0].requires_grad_(quirk != "frozen")
    for each in model[4].parameters() if quirk == "zero head" else ():
        fill(lib, each, 0)
    losses = {
        "one example": lambda: classify(lib, model, batch=1),
        "large targets": lambda: (model(x) - 1e5 * (3 + x[:, :3])).square().mean(),
        "sure": lambda: (model(x).sigmoid() - (x[:, :3] > 0).float()).square().mean(),
    }
    loss = losses.get(quirk, lambda: classify(lib, model))
    assert train(model, lib.optim.Adam(model.parameters(), lr), loss, 100).findings() == []


def test_an_overflow_that_a_loss_scaler_skips_is_no_fault(torch):
    model, scaler = stack(torch), torch.amp.GradScaler("cpu", init_scale=2.0**22)
    optimizer = torch.optim.Adam(model.parameters())
    with tl.watch(model, every=1) as history:
        for _ in range(12):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = classify(torch, model)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert any(math.inf in each.gradient.values() for each in history.samples)
    assert history.findings() == []


# Sick runs


@pytest.mark.parametrize("optimizer, lr, depth", [("SGD", 0.1, 7), ("Adam", 0.001, 12)])
def test_vanishing(lib, optimizer, lr, depth):
    model, x = stack(lib, depth, activation="Sigmoid"), lib.randn(32, 8)
    optimizer = getattr(lib.optim, optimizer)(model.parameters(), lr=lr)
    history = train(model, optimizer, lambda: (model(x) - x[:, :3]).square().mean(), 60)
    (finding,) = history.findings()
    assert (finding.kind, finding.layer, finding.step) == ("vanishing", "0", 0)
    assert finding.startswith("Vanishing gradient: in layer 0 from step 0 on.")


@pytest.mark.parametrize("std", [0.5, 1])
def test_exploding_from_the_start(lib, std):
    model = stack(lib, 10)
    for layer in model[::2]:
        lib.nn.init.normal_(layer.weight, std=std)
    (finding,) = run(lib, model, 10, "Adam", 1e-4).findings()
    assert (finding.kind, finding.step) == ("exploding", 0)


def test_a_rate_that_is_raised_too_far_explodes_and_ends_in_nan(lib):
    model, x = stack(lib, activation="Identity"), lib.randn(32, 8)
    optimizer = lib.optim.SGD(model.parameters(), lr=0.01)

    def before(step):
        optimizer.param_groups[0]["lr"] = 0.01 if step < 50 else 20

    history = train(model, optimizer, lambda: (model(x) - x[:, :3]).square().mean(), 70, before)
    exploding, nan = history.findings()
    assert (exploding.kind, nan.kind) == ("exploding", "NaN")
    assert 50 < exploding.step <= nan.step < 60


@pytest.mark.not_at_once  # a loop that is native from its start has fewer samples
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_dead_units_after_a_function(lib, activation):
    class Net(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = lib.nn.Linear(8, 16), lib.nn.Linear(16, 16)
            self.head = lib.nn.Linear(16, 3)

        def forward(self, x):
            function = getattr(lib.nn.functional, activation)
            return self.head(function(self.second(function(self.first(x)))))

    model = Net()
    history = run(lib, model, 60, before=lambda n: n == 20 and fill(lib, model.second.bias, -50))
    (finding,) = [each for each in history.findings() if each.kind != "vanishing"]
    assert (finding.kind, finding.layer) == ("dead", "second")
    assert 20 <= finding.step <= 30
    assert (
        f"100% of those of layer second are off for every example, from step {finding.step}"
        in finding
    )


def test_dead_channels(lib):
    nn, x = lib.nn, lib.randn(4, 1, 8, 8)
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 1, 1))
    fill(lib, model[1].bias[:7], -50)
    history = train(model, lib.optim.Adam(model.parameters()), lambda: model(x).std(), 5)
    assert history.samples[0].dead == {"1": 7 / 8}
    assert kinds(history) == [("dead", "1")]


def test_saturated_units(lib):
    model = stack(lib, activation="Tanh")
    lib.nn.init.normal_(model[2].weight, std=20)
    assert kinds(run(lib, model, 10)) == [("saturated", "2")]


def test_never_updated_with_the_cause(lib):
    model = lib.nn.ModuleDict({"body": stack(lib), "spare": lib.nn.Linear(2, 2)})
    optimizer = lib.optim.SGD(model["body"][:3].parameters(), lr=0.1)
    history = train(model, optimizer, lambda: classify(lib, model["body"]), 30)
    left_out, unused = history.findings()
    assert left_out.startswith(
        "Never updated: layer body.4, in 30 steps from step 0. There is a gradient"
    )
    assert unused.startswith(
        "Never updated: layer spare, in 30 steps from step 0. No gradient gets"
    )


def test_a_loop_without_a_backward_pass_is_not_called_healthy(lib):
    with tl.watch(model := stack(lib)) as history:
        classify(lib, model)
    assert "no backward pass" in history.findings()[0]
    with pytest.raises(ValueError, match="nothing was recorded"):
        history.draw()


class Spoiler:
    """Makes a NaN at step 23, in one of several places."""

    def __init__(self, lib, place):
        self.lib, self.place, self.model = lib, place, stack(lib)

    def before(self, step):
        self.now = self.place if step == 23 else None
        if self.now == "weight":
            fill(self.lib, self.model[2].weight[0, :1], math.nan)

    def loss(self):
        h = self.model[:2](self.lib.randn(32, 8) * (math.nan if self.now == "input" else 1))
        h = self.model[2](h)
        h = (-1 - h * h).log() if self.now == "log" else h
        h = h + (0 * h).sqrt() if self.now == "backward" else h
        return self.model[3:](h).square().mean()


@pytest.mark.parametrize(
    "place, layer, words",
    [
        ("input", "0", "in the input of layer 0"),
        ("weight", "2", "in the weights of layer 2, before the forward pass"),
        ("log", "2", "log"),
        ("backward", "2", "the gradient of layer 2 had it first"),
    ],
)
def test_the_first_nan_is_traced_to_its_place(lib, place, layer, words):
    spoiler = Spoiler(lib, place)
    optimizer = lib.optim.SGD(spoiler.model.parameters(), lr=0.01)
    every = 1 if lib is tl else None  # a deferred loss is read only in a sampled step
    history = train(spoiler.model, optimizer, spoiler.loss, 40, spoiler.before, every=every)
    (finding,) = history.findings()
    assert (finding.kind, finding.layer, finding.step) == ("NaN", layer, 23)
    assert words in finding


# The plot, and bad input


def test_the_plot_has_layers_steps_and_findings_as_text(tmp_path):
    pytest.importorskip("matplotlib")
    name = "<b>$x_{$"
    model = tl.nn.ModuleDict({"net": stack(tl, 1), name: tl.nn.Linear(1, 1)})
    optimizer = tl.optim.Adam(model.parameters())
    history = train(model, optimizer, lambda: classify(tl, model["net"]), 20)
    figure = history.draw(tmp_path / "history.svg")
    svg = (tmp_path / "history.svg").read_text("utf-8")
    assert all(x in svg for x in (">net.0<", "&lt;b&gt;$x_{$<", ">step<", "Never updated"))
    drawn = figure.axes[0].collections[0].get_array()
    assert drawn[1].tolist() == [each.gradient["net.2"] for each in history.samples]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_bad_input_is_named_and_an_error_ends_the_watch(lib):
    for model, options, error, words in (
        (len, {}, TypeError, "needs an nn.Module"),
        (lib.nn.ReLU(), {}, ValueError, "ReLU has no parameters"),
        (stack(lib), {"every": 0}, ValueError, "every is 0"),
    ):
        with pytest.raises(error, match=words), tl.watch(model, **options):
            pass
    model, backward = stack(lib), lib.autograd.backward
    with pytest.raises(KeyError), tl.watch(model) as history:
        classify(lib, model).backward()
        raise KeyError
    classify(lib, model).backward()
    assert len(history.samples) == 1
    assert lib.autograd.backward is backward
