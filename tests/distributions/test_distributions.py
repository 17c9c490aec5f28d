"""Densities and their gradients match PyTorch's, and samples follow them."""

import pytest

import tinygrad_like as tl
from tests.ops.beside import assert_same_results, torch, translated

# from the module and parameters (2, 3): a distribution, and a value that it can take
FAMILIES = {
    "normal": lambda D, p: (D.Normal(p, p[0].exp()), p.detach().flip(0)),
    "standard": lambda D, p: (D.Normal(p, 2), p[0, 0].detach()),
    "independent": lambda D, p: (D.Independent(D.Normal(p, p.exp()), 1), p.detach() * 2),
    "logits": lambda D, p: (D.Categorical(logits=p), p.argmax(0)[:, None]),
    "weights": lambda D, p: (D.Categorical(p.exp()), p.argmin() % 3),
    "coin": lambda D, p: (D.Bernoulli(p.sigmoid()), (p > 0.5).double()),
    "coin logits": lambda D, p: (D.Bernoulli(logits=p), (p > 0.5).double()),
    "uniform": lambda D, p: (D.Uniform(p - 1, p.exp() + 1), p.detach()),
}
PARAMETERS = [[0.0, -1.0, 2.0], [0.7, 0.3, -0.4]]


@pytest.mark.parametrize("name", FAMILIES)
def test_same_as_pytorch(name):
    def results(D, p):
        distribution, value = FAMILIES[name](D, p)
        found = [distribution.log_prob(value), distribution.entropy()]
        if "coin" not in name and name != "uniform":
            found.append(D.kl_divergence(distribution, FAMILIES[name](D, p.cos())[0]))
        return *found, *distribution.sample((4,)).shape, distribution.has_rsample

    p, leaves = torch.tensor(PARAMETERS, dtype=torch.float64, requires_grad=True), []
    ours = results(tl.distributions, translated(p, leaves))
    assert_same_results(ours, results(torch.distributions, p), leaves)


@pytest.mark.parametrize("name", FAMILIES)
def test_samples_average_to_the_entropy(name):
    tl.manual_seed(0)
    p = tl.tensor(PARAMETERS, dtype=tl.float64, requires_grad=True)
    distribution, _ = FAMILIES[name](tl.distributions, p)
    samples = distribution.sample((5000,))
    assert not samples.requires_grad
    assert distribution.log_prob(samples).mean(0).allclose(-distribution.entropy(), atol=0.06)


def test_rsample_passes_gradients():
    loc, scale = (tl.tensor(each, requires_grad=True) for each in (1.0, 2.0))
    draw = tl.distributions.Normal(loc, scale).rsample()
    draw.backward()
    assert (loc.grad.item(), scale.grad.item()) == pytest.approx(
        (1, (draw.item() - 1) / 2), abs=1e-6
    )


def test_a_masked_class_is_never_drawn_and_spoils_no_gradient():
    logits = tl.tensor([0.0, -tl.inf, 0.0], requires_grad=True)
    distribution = tl.distributions.Categorical(logits=logits)
    distribution.entropy().backward()
    assert distribution.sample((200,)).unique().tolist() == [0, 2]
    assert logits.grad.tolist() == [0, 0, 0]
