"""MSNL and PSML where π_k is sampled: many rows at once, far from zero, and with no maximum."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sympy.stats import Poisson

import postselect as ps
from postselect.numeric.quantities import NUDGE, Quantity
from postselect.numeric.routes import Effort
from postselect.numeric.sampling import smoothing
from postselect.numeric.sampling.tilting import Tilting
from postselect.special import NormalLogCdf

RATE = sp.Symbol("rate", positive=True)


def counts():
    free = ps.Model.iid(Poisson("x", RATE), 5, [RATE])
    known = ps.Candidate(ps.Model.iid(Poisson("x", 2), 5, []), [2])
    candidates = [known, ps.Candidate(free, [RATE])]
    return ps.Problem(candidates, lambda x: np.abs(x.sum(axis=1) - 10) > 4, free)


def test_the_default_risk_of_counts_is_right_to_a_quarter_of_a_per_cent():
    totals = np.arange(80)
    rejects = np.abs(totals - 10) > 4

    def psml(total):
        def cost(rate):
            pi = stats.poisson.pmf(totals[rejects], 5 * rate).sum()
            return np.log(pi) - stats.poisson.logpmf(total, 5 * rate)

        return optimize.minimize_scalar(cost, bounds=(1e-9, 20)).x

    errors = np.where(rejects, list(map(psml, totals)), 2) - 2.8
    risk = counts().risk([2.8], "psml")
    assert abs(risk.trace - stats.poisson.pmf(totals, 14) @ errors**2) < 4 * risk.trace_se
    assert risk.trace_se < 0.0025 * risk.trace


@pytest.mark.parametrize("size", smoothing.DEGREES)
def test_a_smoothed_cloud_stays_within_its_sampling_error(size):
    rng, theta = np.random.default_rng(size), sp.MatrixSymbol("theta", size, 1)
    root = np.eye(size) + 0.4 * rng.normal(size=(size, size))
    model = ps.Model.gaussian(theta, 0.3 * root @ root.T, theta)
    candidates = [ps.Candidate(model, theta)] * 2
    problem = ps.Problem(candidates, lambda x: np.sum(x**2, axis=1) > 0.5, model)
    event = problem.solver.selector.event(np.array(1))
    cloud = Tilting.around(event.contains, event.assumed.model, np.full(size, 0.2), 2**13, rng)
    smooth = smoothing.smoothed(cloud, 1.2, 2**13)
    assert smooth is not cloud
    steps = rng.normal(size=(20, size))
    points = (
        cloud.anchor + steps * (rng.random(20) / smooth.distance(cloud.anchor + steps))[:, None]
    )
    error = Quantity(None, cloud.jet(points, nudged=True)[1] / NUDGE).se
    misfit = smooth.jet(points)[1] - cloud.jet(points)[1]
    assert np.all(np.linalg.norm(misfit, axis=1) < np.linalg.norm(error, axis=1))
    assert_allclose(Quantity(None, smooth.jet(points, nudged=True)[1] / NUDGE).se, error, rtol=0.1)
    step = 1e-5 * (points[0] - cloud.anchor)
    above, here, below = (smooth.jet(points + side * step) for side in (1, 0, -1))
    for order in (0, 1):
        assert_allclose((above[order] - below[order]) / 2, here[order + 1] @ step, atol=1e-12)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("offset", [1e3, 1e8])
def test_a_correction_is_the_same_far_from_zero(offset, exact):
    mu, edge = sp.symbols("mu edge", real=True)
    free = ps.Model.gaussian(sp.Matrix([mu]), 4, [mu])

    def log_probability(k, model):
        return NormalLogCdf((2 * k - 1) * (model.mean[0, 0] - edge) / 2)

    rule = ps.Rule(lambda x: x[:, 0] > offset, log_probability if exact else None)
    problem = ps.Problem([ps.Candidate(free, [mu])] * 2, rule, free, values={edge: offset})
    found = problem.estimate([offset + 0.125], "psml")
    root = optimize.brentq(lambda m: stats.truncnorm.mean(-m / 2, np.inf, m, 2) - 0.125, -50, 0)
    assert abs(found.phi[0] - offset - root) < (1e-5 if exact else 4 * found.phi_se[0])


def test_fits_that_run_to_the_end_of_the_parameter_space_are_counted():
    free = ps.Model.gaussian(sp.zeros(6, 1), RATE, [RATE])
    candidates = [ps.Candidate(free, [RATE])] * 2
    problem = ps.Problem(candidates, lambda x: np.sum(x**2, axis=1) > 15, free)
    x = np.sqrt(np.array([[15.001], [23]]) / 6) * np.ones(6)
    found = problem.estimate(x, "psml")
    assert found.converged.tolist() == [False, True]
    best = optimize.minimize_scalar(
        lambda s: 3 * np.log(s) + 11.5 / s + stats.chi2.logsf(15 / s, 6), bounds=(0.1, 9)
    )
    assert abs(found.phi[1, 0] - best.x) < 4 * found.phi_se[1, 0]


def test_rounding_at_huge_rates_is_not_taken_for_the_least_probability():
    """A score test of the slope accepts about 95% of constant rates, however large they are."""
    a, b, z = sp.symbols("a b z", real=True)
    places = np.linspace(-1, 2, 12)
    centred = places - places.mean()
    level = ps.Model.iid(Poisson("y", sp.exp(a)), 12, [a])
    slope = ps.Model.iid(Poisson("y", sp.exp(a + b * z)), 12, [a, b], covariates={z: places})
    selector = ps.Problem(
        [ps.Candidate(level, [a, 0]), ps.Candidate(slope, [a, b])],
        lambda y: (y @ centred) ** 2 > 3.84 * y.mean(axis=1) * (centred @ centred),
        slope,
    ).solver.selector
    x = np.round(np.exp(1 + 0.5 * places))[None]
    floor = selector.log_floor(selector.event(np.array(1)), x, Effort())
    assert np.exp(floor.value) == pytest.approx(0.95, abs=0.02)
