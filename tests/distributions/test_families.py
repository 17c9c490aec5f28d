"""Every family and transform beside PyTorch's, and their draws against their own formulas."""

import pickle

import pytest

import tinygrad_like as tl
from tests.ops.beside import assert_same_results, torch, translated
from tests.ops.modes import every_mode
from tinygrad_like import distributions as D
from tinygrad_like.distributions.gamma import log_gamma_draws

pytestmark = pytest.mark.filterwarnings("ignore")


def covariance(p):
    return p.mT @ p + (p[0].exp() + 1).diag()


def squashed(D, p):
    maps = [D.TanhTransform(cache_size=1), D.AffineTransform(p, -p.exp())]
    return D.TransformedDistribution(D.Normal(p[0] / 4, 0.5), maps)


def of(name, *makers, **named):
    return lambda D, p: getattr(D, name)(
        *[f(p) for f in makers], **{k: f(p) for k, f in named.items()}
    )


REAL, POSITIVE, LARGE = (lambda p: p), (lambda p: p.flip(0).exp()), (lambda p: p.exp() + 5)
# From the module and parameters (2, 3).
FAMILIES = {
    **{name: of(name, REAL, POSITIVE) for name in ("Normal", "Laplace", "Cauchy", "Gumbel")},
    **{name: of(name, POSITIVE) for name in ("Exponential", "Chi2", "Dirichlet", "Poisson")},
    **{name: of(name, POSITIVE) for name in ("HalfNormal", "HalfCauchy")},
    **{name: of(name, POSITIVE, LARGE) for name in ("Gamma", "Beta", "Weibull")},
    **{name: of(name, logits=REAL) for name in ("Bernoulli", "Geometric", "Categorical")},
    **{
        name: of(name, POSITIVE)
        for name in ("OneHotCategorical", "OneHotCategoricalStraightThrough")
    },
    **{name: of(name, lambda p: 7, logits=REAL) for name in ("Binomial", "Multinomial")},
    **{
        name: of(name, lambda p: p[0, 0].exp(), logits=REAL)
        for name in ("RelaxedBernoulli", "RelaxedOneHotCategorical")
    },
    "NegativeBinomial": of("NegativeBinomial", POSITIVE, lambda p: p.sigmoid()),
    "LogNormal": of("LogNormal", REAL, lambda p: p.sigmoid() / 2),
    "StudentT": of("StudentT", LARGE, REAL, POSITIVE),
    "Uniform": of("Uniform", REAL, LARGE),
    "Independent": lambda D, p: D.Independent(D.Laplace(p, 2.0), 1),
    "MultivariateNormal": of("MultivariateNormal", REAL, covariance),
    "MultivariateNormal precision": of("MultivariateNormal", REAL, precision_matrix=covariance),
    "MultivariateNormal batch": lambda D, p: D.MultivariateNormal(
        p, scale_tril=covariance(p).tril() * p[:, :1, None, None].exp()
    ),
    "MixtureSameFamily": lambda D, p: D.MixtureSameFamily(
        D.Categorical(logits=p), D.Normal(p, 1.0)
    ),
    "MixtureSameFamily vectors": lambda D, p: D.MixtureSameFamily(
        D.Categorical(logits=p[:, 0]), D.MultivariateNormal(p, covariance(p))
    ),
    "TransformedDistribution": squashed,
    "TransformedDistribution shares": lambda D, p: D.TransformedDistribution(
        D.Normal(p, 1.0), D.StickBreakingTransform()
    ),
}
PARAMETERS = [[0.1, -0.8, 1.2], [0.7, 0.3, -0.4]]
# What PyTorch has and this library lacks.
ABSENT = {
    *("Categorical.mean", "Categorical.variance", "Uniform.mode", "Weibull.mode"),
    *("Binomial.entropy", "Binomial.enumerate_support", "Multinomial.entropy", "Binomial.kl"),
    *("RelaxedBernoulli.kl", "RelaxedOneHotCategorical.kl"),
}


def test_every_family_is_in_the_table():
    classes = {name for name in D.__all__ if isinstance(getattr(D, name), type)}
    families = {name for name in classes if issubclass(getattr(D, name), D.Distribution)}
    assert {name.split()[0] for name in FAMILIES} == families - {"Distribution"}


def parameters():
    theirs, leaves = torch.tensor(PARAMETERS, dtype=torch.float64, requires_grad=True), []
    return translated(theirs, leaves), theirs, leaves


def close(ours, theirs, leaves):
    """PyTorch's trigamma, the slope of many entropies, has only about nine digits."""
    assert_same_results(ours, theirs, leaves, single=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_same_as_pytorch(name):
    (*ps, leaves), make = parameters(), FAMILIES[name]
    torch.manual_seed(0)
    value = make(torch.distributions, ps[1]).sample((4,))
    uses = {
        "shapes": lambda D, d, p, x: (*d.batch_shape, -1, *d.event_shape, d.has_rsample),
        "draws": lambda D, d, p, x: d.expand((5, *d.batch_shape)).sample((2,)) * 0,
        "log_prob": lambda D, d, p, x: d.log_prob(x),
        "cdf": lambda D, d, p, x: d.cdf(x).detach() if name in ("Gamma", "Chi2") else d.cdf(x),
        "icdf": lambda D, d, p, x: d.icdf(p.sigmoid()),
        "kl": lambda D, d, p, x: D.kl_divergence(d, make(D, p / 2)),
        "kl to a normal": lambda D, d, p, x: D.kl_divergence(d, D.Normal(p / 2, 3.0)),
        **{
            key: lambda D, d, p, x, key=key: getattr(d, key) for key in ("mean", "mode", "variance")
        },
        **{
            key: lambda D, d, p, x, key=key: getattr(d, key)()
            for key in ("entropy", "enumerate_support")
        },
    }
    for key, use in uses.items():
        if key == "kl to a normal" and name not in (
            "Beta",
            "Gamma",
            "Gumbel",
            "Laplace",
            "Uniform",
        ):
            continue
        try:
            expected = use(torch.distributions, make(torch.distributions, ps[1]), ps[1], value)
        except NotImplementedError:
            continue
        if f"{name}.{key}" not in ABSENT:
            close(use(D, make(D, ps[0]), ps[0], translated(value, [])), expected, leaves)


def test_a_normal_against_a_laplace():
    def divergence(D, p):
        return D.kl_divergence(D.Normal(p, p.exp()), D.Laplace(p.flip(0), 2.0))

    ours, theirs, leaves = parameters()
    close(divergence(D, ours), divergence(torch.distributions, theirs), leaves)


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_are_distributed_as_pytorchs(name):
    """By the means of a few bounded functions, each with a standard error below 0.02."""
    tl.manual_seed(0), torch.manual_seed(0)
    ours, theirs, _ = parameters()
    distribution = FAMILIES[name](D, ours)
    draws, expected = (
        distribution.sample((4000,)),
        FAMILIES[name](torch.distributions, theirs).sample((20000,)),
    )
    assert not draws.requires_grad
    assert distribution.log_prob(draws).isfinite().all()
    expected = translated(expected, []).double()
    centre, spread = (
        expected.median(0).values,
        expected.quantile(0.9, 0) - expected.quantile(0.1, 0),
    )
    for function in tl.tanh, tl.cos:
        a, b = (function((x - centre) * 2 / (spread + 0.01)).mean(0) for x in (draws, expected))
        assert a.allclose(b, atol=0.05)


@pytest.mark.parametrize("name", ["Gamma", "Beta", "Dirichlet", "Chi2", "StudentT"])
def test_implicit_gradients_average_to_that_of_the_second_moment(name):
    tl.manual_seed(0)
    p, _, _ = parameters()
    distribution = FAMILIES[name](D, p)
    scale = distribution.variance.detach() + distribution.mean.detach() ** 2
    moments = (
        distribution.rsample((6000,)).square().mean(0),
        distribution.variance + distribution.mean**2,
    )
    estimate, exact = (
        tl.autograd.grad((x / scale).sum(), p, retain_graph=True)[0] for x in moments
    )
    assert estimate.allclose(exact, rtol=0.1, atol=0.1)


def test_a_tiny_concentration_gives_finite_draws_and_gradients():
    a = tl.full((200, 3), 1e-4, requires_grad=True)
    shares = D.Dirichlet(a).rsample()
    (shares[:, 0].sum() + D.Gamma(a, 1.0).rsample().sum()).backward()
    assert D.Dirichlet(a).log_prob(shares).isfinite().all()
    assert a.grad.isfinite().all()


TRANSFORMS = {
    **{
        name: lambda D, p, name=name: getattr(D, f"{name}Transform")()
        for name in ("Exp", "Sigmoid", "Softplus", "Tanh", "StickBreaking")
    },
    "Power": lambda D, p: D.PowerTransform(p[0]),
    "Affine": lambda D, p: D.AffineTransform(1.0, p, event_dim=1),
    "Reshape": lambda D, p: D.ReshapeTransform((3,), (3, 1)),
    "Independent": lambda D, p: D.IndependentTransform(D.ExpTransform(), 2),
    "Compose": lambda D, p: D.ComposeTransform([D.ExpTransform().inv, D.StickBreakingTransform()]),
    "onto an interval": lambda D, p: D.biject_to(D.constraints.interval(p, 3.0)),
    "onto a ray": lambda D, p: D.transform_to(D.constraints.less_than(p)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    def results(D, p):
        transform, x = TRANSFORMS[name](D, p), p.exp()
        y = transform(x)
        dims = transform.domain.event_dim, transform.codomain.event_dim
        assert tuple(transform.forward_shape(x.shape)) == y.shape
        return y, transform.inv(y), transform.log_abs_det_jacobian(x, y), *dims

    ours, theirs, leaves = parameters()
    assert_same_results(results(D, ours), results(torch.distributions, theirs), leaves)


def densities(T, p):
    D, x = T.distributions, p.detach().cos() / 3 + 0.5
    normal = FAMILIES["MultivariateNormal"](D, p)
    return (
        normal.log_prob(x),
        D.kl_divergence(normal, D.MultivariateNormal(p[0], covariance(x))),
        D.TransformedDistribution(D.Laplace(p, 2.0), D.SigmoidTransform()).log_prob(x),
    )


@every_mode
def test_in_every_mode(check):
    check(densities, (2, 3))


def test_a_compiled_step_draws_what_eager_code_would(mode):
    def draw(p):
        share = D.Beta(p, 2.0).rsample()
        return share, D.Poisson(p * 9).sample(), *tl.autograd.grad(share.sum(), p)

    p, runs = tl.ones(4, requires_grad=True), []
    for step in draw, mode(draw):
        tl.manual_seed(0)
        runs.append(tl.stack([tl.stack(step(p)) for _ in range(3)]))
    assert runs[0].allclose(runs[1], rtol=1e-4)
    assert not runs[0][0].equal(runs[0][1])


def test_a_family_of_ones_own_is_checked_and_can_have_a_divergence():
    class Point(D.Distribution):
        arg_constraints = {"place": D.constraints.positive}

        def __init__(self, place):
            self.place = place
            super().__init__(place.shape)

    D.register_kl(Point, D.Gamma)(lambda p, q: -q.log_prob(p.place))
    assert D.kl_divergence(Point(tl.ones(())), D.Chi2(2.0)).item() == pytest.approx(1.193147)
    with pytest.raises(ValueError, match=r"Point: needs place in \(0.0, inf\]"):
        Point(tl.zeros(()))
    assert pickle.loads(pickle.dumps(D.constraints.simplex)) is D.constraints.simplex


ONES = tl.ones(2)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: D.Gamma(1.0, 0.0), "Gamma: needs rate in"),
        (lambda: D.Beta(1.0, 1.0).log_prob(ONES * 2), "Beta: needs values in"),
        (lambda: D.Poisson(1.0).log_prob(ONES / 2), "the integers of"),
        (lambda: D.Dirichlet(ONES).log_prob(ONES), "values in simplex"),
        (lambda: D.Dirichlet(ONES).log_prob(ONES[:1]), r"ends in \(2,\)"),
        (lambda: D.MultivariateNormal(ONES, tl.ones(2, 2)), "positive_definite"),
        (lambda: D.MultivariateNormal(ONES, tl.eye(3)), "got shapes"),
        (lambda: D.MultivariateNormal(ONES), "needs one of"),
        (lambda: D.MixtureSameFamily(D.Categorical(ONES), D.Normal(0.0, 1.0)), "as many classes"),
        (lambda: D.Poisson(1e30).sample(), "poisson: cannot draw"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_the_gradient_of_a_gamma_draw_is_that_of_the_draw_from_the_same_seed():
    def draws(a):
        tl.manual_seed(0)
        return log_gamma_draws(a, a.shape)

    a = tl.logspace(-4, 4, 200, dtype=tl.float64).requires_grad_()
    (slopes,) = tl.autograd.grad(draws(a).sum(), a)
    assert slopes.allclose((draws(a * 1.00001) - draws(a * 0.99999)) / (a * 2e-5), 1e-6, 0)
