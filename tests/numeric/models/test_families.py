"""SymPy's distributions and other exponential families, against SciPy and against plain sums."""

import numpy as np
import pytest
import scipy.stats as ss
import sympy as sp
from scipy import special
from sympy import stats

import postselect as ps
from postselect import Model
from postselect.numeric import quadrature
from postselect.numeric.arrays import to_mpmath, working_digits
from postselect.numeric.models.expectations import Observations
from postselect.numeric.models.model import NumericModel

t, k, v = sp.symbols("t k v", positive=True)
a, b, x, z = sp.symbols("a b x z", real=True)
N, m, y = sp.symbols("N m y", integer=True)


def summed_bound(family, at, counts):
    """1/J from a SciPy family's probabilities, with the score by differences."""
    score = (family(at * 1.00001).logpmf(counts) - family(at * 0.99999).logpmf(counts)) / 2e-5 / at
    return 1 / np.sum(family(at).pmf(counts) * score**2)


def test_the_tanh_sinh_rule_in_both_arithmetics():
    nodes, logs = quadrature.between(np.zeros(2), np.array([1.0, 4.0]), 4)
    assert np.sum(np.exp(logs) / np.sqrt(nodes), axis=0) == pytest.approx([2, 4], rel=1e-14)
    with working_digits(30):
        nodes, logs = quadrature.beyond(to_mpmath(-1), to_mpmath(-2), 5, reach=5)
        assert abs(np.sum(quadrature.exp(logs) / nodes**2) - 1) < 1e-30


@pytest.mark.parametrize(
    ("variable", "at", "expected"),
    [
        (stats.Frechet("x", t, 2, -1), 1.5, 1.5**2 / ((1 - np.euler_gamma) ** 2 + np.pi**2 / 6)),
        (stats.Kumaraswamy("x", t, 3), 1.5, 0.9),
        (stats.Davis("x", t, 3, 1), 1.5, 0.9365805644),  # By scipy.integrate.quad.
        (stats.Triangular("x", 0, 4, t), 1.5, 1.5 * 2.5),
        (stats.Trapezoidal("x", 0, t, 3, 5), 1.5, 12.675),
        (stats.Skellam("x", t, 1), 300, 300.99997767),  # From the convolution of two Poissons.
        (stats.ChiNoncentral("x", 2, t), 4e4, 1),  # Far from 0 it is a normal of unit variance.
        (stats.LogCauchy("x", t, 2), 1.5, 8),
        (stats.VonMises("x", -t, 900), 0.01, special.i0e(900) / special.i1e(900) / 900),
        (stats.YuleSimon("x", t), 6, summed_bound(ss.yulesimon, 6, np.arange(1, 5000))),
        (
            stats.BetaBinomial("x", m, t, 2),
            1.5,
            summed_bound(lambda t: ss.betabinom(7, t, 2), 1.5, np.arange(8)),
        ),
    ],
)
def test_bounds_of_sympys_families(variable, at, expected):
    found = ps.crb(Model.iid(variable, 1, t)).at({t: at, m: 7})
    assert found.item() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("variable", "reference"),
    [
        (stats.Die("x", m), ss.randint(1, 8)),
        (stats.Hypergeometric("x", 20, m, 15), ss.hypergeom(20, 7, 15)),
        (stats.UniformSum("x", 3), ss.irwinhall(3)),
        (stats.YuleSimon("x", sp.Rational(7, 2)), ss.yulesimon(3.5)),
        (stats.NegativeBinomial("x", 3, sp.Rational(1, 1000)), ss.nbinom(3, 1e-3)),
        (stats.ContinuousRV(x, sp.Piecewise((2 * x, (x > 0) & (x < 1)), (0, True))), ss.beta(2, 1)),
    ],
)
def test_sympys_families_as_the_truth(variable, reference):
    found = ps.mcrb(Model.gaussian(a, 1, a, n=1), Model.iid(variable, 1, [])).evaluate({m: 7})
    assert "closed" not in found.method
    assert [*found.pseudo_true, *found.matrix.flat] == pytest.approx(reference.stats(), rel=1e-9)


def test_a_moving_end_is_refused():
    with pytest.raises(ps.DerivationError, match="support depends on a"):
        ps.crb(Model.iid(stats.Frechet("x", 2, 2, a), N, a))


def test_angles_may_be_given_in_any_turn():
    angles = np.random.default_rng(0).vonmises(-0.4, 3, 50)
    model = Model.iid(stats.VonMises("x", a, k), N, [a, k])
    concentration, centre, _ = ss.vonmises.fit(angles, fscale=1)
    for data in angles, angles % (2 * np.pi):
        found = ps.fit(model, data).theta
        assert [np.exp(1j * found[0]), found[1]] == pytest.approx(
            [np.exp(1j * centre), concentration]
        )


def test_grouped_binomial_regression():
    variable = stats.Binomial("y", m, 1 / (1 + sp.exp(-a - b * z)))
    model = Model.iid(variable, N, [a, b], covariates=[z, m])
    design, trials = np.array([[1, -1], [1, 0.2], [1, 1], [1, 3]]), np.array([3, 11, 0, 40])
    values, wins = {z: design[:, 1], m: trials}, np.array([1, 4, 0, 33])
    theta = ps.fit(model, wins, values).theta
    p = special.expit(design @ theta)
    assert design.T @ (wins - trials * p) == pytest.approx(0, abs=1e-8)
    expected = np.linalg.inv(design.T * (trials * p * (1 - p)) @ design)
    assert ps.crb(model).at(values | {a: theta[0], b: theta[1]}) == pytest.approx(expected)
    with pytest.raises(ps.InputError, match="support"):
        ps.fit(model, [4, 4, 0, 33], values)


def positive_counts(log_normaliser):
    log_pdf = y * sp.log(t) - log_normaliser - sp.loggamma(y + 1)
    return Model(log_pdf, y, t, n=N, support=sp.S.Naturals)


def test_the_zero_truncated_poisson_has_formulas():
    model, counts = positive_counts(sp.log(sp.exp(t) - 1)), np.arange(1, 60)
    law = ss.rv_discrete(values=(counts, ss.poisson.pmf(counts, 1.7) / ss.poisson.sf(0, 1.7)))
    _, variance, skew, excess = law.stats(moments="mvsk")
    assert float(ps.crb(model).matrix[0].subs({t: 1.7, N: 5})) == pytest.approx(
        1.7**2 / variance / 5
    )
    wrong = ps.mcrb(Model.gaussian(a, v, [a, v], n=N), model).matrix.subs({t: 1.7, N: 1})
    third, fourth = skew * variance**1.5, (excess + 2) * variance**2
    assert np.ravel(wrong).astype(float) == pytest.approx([variance, third, third, fourth])


def test_a_wrong_log_normaliser_gives_no_formula():
    forgetful = stats.DiscreteRV(y, t**y * sp.exp(-t) / sp.factorial(y), sp.S.Naturals)
    for model in positive_counts(t), Model.iid(forgetful, N, t):
        with pytest.raises(ps.DerivationError):
            _ = ps.crb(model).matrix
        with pytest.raises(ps.DerivationError, match="normalising"):
            ps.crb(model).at({t: 1, N: 1})


@pytest.mark.parametrize(
    "model",
    [
        Model.iid(stats.VonMises("x", a, k), N, [a, k]),
        Model.iid(stats.Wald("x", t, k), N, [t, k]),
        Model.iid(stats.Logarithmic("x", t), N, t),
        Model.iid(stats.LogitNormal("x", a, k), N, [a, k]),
        Model(sp.log(t) - t * x - sp.log(1 - sp.exp(-t * k)), x, t, n=N, support=(0, k)),
    ],
)
def test_formulas_from_the_log_normaliser_agree_with_quadrature(model):
    bound, values = ps.crb(model), {a: -0.7, k: 1.3, t: 0.4, N: 3}
    found = bound.evaluate(values)
    assert "closed" not in found.method
    assert np.array(bound.matrix.subs(values), float) == pytest.approx(found.matrix, abs=1e-11)


def test_a_sampled_bound_that_does_not_exist():
    def bound(nu):
        def sampler(_, count, rng):
            return ss.multivariate_t(shape=np.eye(2), df=nu).rvs(count, random_state=rng)

        log_pdf = -(nu + 2) * sp.log(1 + (x**2 + z**2) / nu) / 2
        return ps.mcrb(Model.gaussian([0, 0], v, v), Model(log_pdf, [x, z], [], sampler=sampler))

    with pytest.raises(ps.DerivationError, match="does not exist"):
        bound(3).at()
    found = bound(9).evaluate()  # |x|²/2 is F(2, 9).
    assert found.matrix.item() == pytest.approx(ss.f(2, 9).var(), rel=3 * found.accuracy)
    assert found.accuracy < 0.05


@pytest.mark.parametrize(
    ("variable", "reference"),
    [
        (stats.VonMises("x", z, 2), ss.vonmises(2, [0.5, 3])),
        (stats.Triangular("x", 0, 4, z), ss.triang([0.125, 0.75], 0, 4)),
        (stats.Skellam("x", z, 1), ss.skellam([0.5, 3], 1)),
    ],
)
def test_quantiles_of_any_density(variable, reference):
    numeric = NumericModel(Model.iid(variable, 2, [], covariates={z: [0.5, 3]}), {})
    levels = np.random.default_rng(0).random((20, 2))
    found = Observations(numeric, np.empty(0)).quantiles(levels)
    assert found == pytest.approx(reference.ppf(levels), abs=1e-4)


def test_a_corner_at_a_distance_far_from_the_origin():
    ranges = Model.iid(stats.Laplace("r", sp.sqrt((a - x) ** 2 + (b - z) ** 2), 2), 1, a)
    values = {a: 5e6 + 3.1, b: 4e6 + 4.3, x: 5e6 + 0.1, z: 4e6 + 0.3}
    assert ps.crb(ranges).evaluate(values).matrix.item() == pytest.approx(4 / 0.36, rel=1e-8)


def test_trials_as_a_covariate_of_a_beta_binomial():
    trials, wins = np.array([5, 9, 20, 6, 9]), np.array([1, 8, 3, 0, 7])
    model = Model.iid(stats.BetaBinomial("y", m, k, t), N, [k, t], covariates=[m])
    theta = ps.fit(model, wins, {m: trials}).theta
    nearby = theta * (1 + 1e-4 * np.r_[np.zeros((1, 2)), np.eye(2), -np.eye(2)])
    assert np.argmax([ss.betabinom(trials, *at).logpmf(wins).sum() for at in nearby]) == 0


@pytest.mark.parametrize(
    ("noise", "reference"),
    [
        (stats.StudentT("y", 2), ss.t(2)),
        (stats.Logistic("y", 0, 1), ss.logistic()),
        (stats.Laplace("y", 0, 1), ss.laplace()),
        (stats.Cauchy("y", 0, 1), ss.cauchy()),
    ],
)
def test_draws_around_a_peak_far_from_the_origin(noise, reference):
    places, levels = 3000 + 10.0 * np.arange(120), np.random.default_rng(0).random((2, 120))
    variable = k + a / (1 + (z - b) ** 2 / 2.5) + 0.28 * noise
    numeric = NumericModel(Model.iid(variable, 120, [k, a, b], covariates={z: places}), {})
    errors = (
        numeric.sample(np.array([8, 3, 3900.0]), levels) - 8 - 3 / (1 + (places - 3900) ** 2 / 2.5)
    )
    # A symmetric law may be drawn by its mirror image.
    assert np.abs(errors) == pytest.approx(0.28 * np.abs(reference.ppf(levels)), rel=1e-9)
