"""Models: their spellings, densities, samples, maximum likelihood and expectations."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats as ss
import sympy as sp
from sympy import stats

import postselect as ps
from postselect import Model
from postselect.files.scripts import formulas_in, load
from postselect.numeric.models.expectations import Observations
from postselect.numeric.models.model import NumericModel
from postselect.symbolic.models.expectations import expectation

a, b, v, w, p, x, z = sp.symbols("a b v w p x z")
N, M, n = sp.symbols("N M n", integer=True)
H, theta = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("theta", M, 1)

FAMILIES = [
    (stats.Normal("x", 1, a), ss.norm(1, 0.7)),
    (stats.Laplace("x", 1, a), ss.laplace(1, 0.7)),
    (a + 2 * stats.StudentT("x", 5), ss.t(5, 0.7, 2)),
    (stats.Exponential("x", a), ss.expon(0, 1 / 0.7)),
    (stats.Gamma("x", 3, a), ss.gamma(3, 0, 0.7)),
    (stats.Rayleigh("x", a), ss.rayleigh(0, 0.7)),
    (stats.Beta("x", a, 2), ss.beta(0.7, 2)),
    (stats.Poisson("x", a), ss.poisson(0.7)),
    (stats.Bernoulli("x", a), ss.bernoulli(0.7)),
    (stats.Binomial("x", 9, a), ss.binom(9, 0.7)),
    (stats.Geometric("x", a), ss.geom(0.7)),
]


@pytest.mark.parametrize(("variable", "reference"), FAMILIES)
def test_families_against_scipy(variable, reference):
    model, at = Model.iid(variable, 3, a), np.array([0.7])
    numeric, uniforms = NumericModel(model, {}), np.random.default_rng(0).random((5, 3))
    data = numeric.sample(at, uniforms)
    assert data == pytest.approx(reference.ppf(uniforms))
    log_pdf = getattr(reference, "logpdf", None) or reference.logpmf
    assert numeric.log_pdf(data, at) == pytest.approx(log_pdf(data).sum(axis=1))
    cube = model.data[1, 0] ** 3
    assert float(expectation(cube, model).subs(a, 0.7)) == pytest.approx(reference.moment(3))
    by_quadrature = Observations(numeric, at).integrate(lambda x, draws: [x**3])[0]
    assert by_quadrature.item() == pytest.approx(reference.moment(3))


def test_gaussian_jet_against_scipy_and_differences():
    rng = np.random.default_rng(1)
    design, data, at = rng.normal(size=(5, 2)), rng.normal(size=(4, 5)), np.array([0.3, -1, 1.7])
    numeric = NumericModel(Model.gaussian(H * theta, v, [theta, v]), {H: design})
    value, score, hessian = numeric.jet(data, at)
    assert value == pytest.approx(ss.multivariate_normal(design @ at[:2], 1.7).logpdf(data))
    for k, step in enumerate(1e-6 * np.eye(3)):
        above, below = numeric.jet(data, at + step), numeric.jet(data, at - step)
        assert score[:, k] == pytest.approx((above[0] - below[0]) / 2e-6, abs=1e-7)
        assert hessian[:, k] == pytest.approx((above[1] - below[1]) / 2e-6, abs=1e-7)


def test_generalised_least_squares():
    rng = np.random.default_rng(2)
    design, cov = rng.normal(size=(30, 2)), np.cov(rng.normal(size=(30, 90)))
    model, data = Model.gaussian(design @ np.array([a, b]), cov, [a, b]), rng.normal(size=(3, 30))
    weighted = np.linalg.solve(cov, design)
    found, converged = NumericModel(model, {}).maximum_likelihood(data)
    assert model.is_linear_gaussian and converged.all()
    assert pytest.approx(np.linalg.solve(design.T @ weighted, weighted.T @ data.T)) == found.T


def test_a_sinusoid_in_noise_reaches_the_global_maximum():
    numeric = NumericModel(Model.gaussian(a * sp.cos(w * n + p), 1, [a, w, p], n=24, index=n), {})
    data = numeric.draw(np.array([0.6, 1, 0.3]), 60, np.random.default_rng(3))
    found, converged = numeric.maximum_likelihood(data)
    phases = np.linspace(0.01, 3.13, 2000)[:, None] * np.arange(24)
    bases = np.linalg.qr(np.stack([np.cos(phases), np.sin(phases)], axis=-1))[0]
    scanned = (np.einsum("gnl,bn->bgl", bases, data) ** 2).sum(axis=-1).max(axis=1)
    explained = (data**2 - (data - numeric.mean(found)[..., 0]) ** 2).sum(axis=1)
    assert converged.mean() > 0.9
    assert np.all(explained[converged] >= scanned[converged] - 1e-9)


def test_a_covariance_parameter_stays_positive_definite():
    P, data = ps.symmetric("P", 2), np.random.default_rng(4).normal(size=(2, 50))
    fit = ps.fit(Model.gaussian([a, b], P, [a, b, P], snapshots=N), data)
    assert fit.theta == pytest.approx(
        [*data.mean(axis=1), *np.cov(data, bias=True).flat[[0, 1, 3]]]
    )


def test_a_model_means_the_same_in_another_process():
    numeric = NumericModel(Model.iid(stats.Poisson("y", a * z), 2, a, covariates={z: [1, 9]}), {})
    code = (
        "import pickle, sys, numpy as np; m = pickle.load(sys.stdin.buffer);"
        "print(m.sample(np.ones(1), np.full((1, 2), 0.5)).tolist())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(numeric), capture_output=True
    )
    assert done.stdout.strip() == b"[[1.0, 9.0]]"


def test_expectations_of_vectors_and_sums():
    C = ps.positive_definite("C", N)
    model = Model.gaussian(H * theta, C, theta)
    assert ps.simplify(
        expectation(model.score * model.score.T, model) - H.T * C.I * H
    ).is_ZeroMatrix
    gamma = Model.iid(stats.Gamma("x", a, b), N, [a, b])
    mean = sp.Sum(gamma.data[n, 0], (n, 0, N - 1)) / N
    assert sp.expand(expectation(mean**2, gamma) - (a * b) ** 2 - a * b**2 / N) == 0


def test_an_expectation_that_does_not_exist_is_not_zero():
    pair, cauchy = Model.gaussian([a, a], v, a), Model.iid(stats.Cauchy("x", 0, 1), 1, [])
    with pytest.raises(ps.DerivationError):
        expectation((pair.data[0, 0] - a) / (pair.data[1, 0] - a), pair)
    with pytest.raises(ps.DerivationError, match="infinite"):
        expectation(cauchy.data[0, 0], cauchy)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Model("x**2", x, a), "log_pdf"),
        (lambda: Model(-(z**2), x, a), "does not contain"),
        (lambda: Model.gaussian([a, a], sp.eye(3) + sp.ones(3), a), "rows"),
        (lambda: Model.gaussian([a, a], [[1, 0.5], [0.2, 1]], a), "not symmetric"),
        (lambda: Model.gaussian([0, 0], C := sp.MatrixSymbol("C", 2, 2), C), "ps.symmetric"),
        (lambda: Model.gaussian([sp.I * a], 1, a), "complex=True"),
        (lambda: Model.gaussian([a], 1, [a, a]), "twice"),
        (lambda: Model.gaussian([a], 1, sp.Symbol("a", real=True)), "assumptions"),
        (lambda: Model.iid(stats.Normal("x", a, 1) ** 2, 3, a), "variable"),
        (lambda: Model.iid(stats.Normal("x", [a, a], sp.eye(2)), 3, a), "Model.gaussian"),
        (lambda: Model.iid(stats.Poisson("x", a), 2.5, a), "whole number"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(ps.InputError, match=message):
        build()


def test_a_users_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import sympy as sp, postselect as ps\nv, d, n = sp.symbols('v d n')\n"
        "model = ps.Model.gaussian(0, v, v, n=n)\ntruth = ps.Model.gaussian(d, 1, [], n=n)\n"
    )
    density, bound = formulas_in(path)
    assert "score" in density.entries
    assert bound.entries["pseudo-true"][0] == sp.Symbol("d") ** 2 + 1
    path.write_text("x = 1\ny = x / 0\n")
    with pytest.raises(ps.InputError, match="line 2: ZeroDivisionError"):
        load(path)


@pytest.mark.parametrize(("variable", "reference"), FAMILIES)
def test_tabulated_quantiles_are_those_of_scipy(variable, reference):
    levels = np.random.default_rng(0).random((2**13, 3))
    levels[0] = 2.0**-30, 0.5001, 1 - 1e-5
    found = NumericModel(Model.iid(variable, 3, a), {}).sample(np.array([0.7]), levels)
    np.testing.assert_allclose(found, reference.ppf(levels), rtol=1e-9, atol=1e-9)


def test_each_covariate_has_its_own_table():
    rates, levels = [1, 40, 1, 2e5], np.random.default_rng(0).random((1000, 4))
    model = NumericModel(Model.iid(stats.Poisson("x", a * z), 4, a, covariates={z: rates}), {})
    assert np.array_equal(model.sample(np.ones(1), levels), ss.poisson.ppf(levels, rates))


@pytest.mark.parametrize("variable", [stats.Gamma("x", a, b), stats.Poisson("x", a)])
def test_a_large_batch_has_the_estimates_of_small_ones(variable):
    params = [a, b] if variable.pspace.is_Continuous else [a]
    model = NumericModel(Model.iid(variable, 4, params), {})
    data = model.draw(np.full(len(params), 0.8), 400, np.random.default_rng(0))
    theta, converged = model.maximum_likelihood(data)
    small = zip(*map(model.maximum_likelihood, np.split(data, 2)), strict=True)
    expected, flags = map(np.concatenate, small)
    assert np.array_equal(converged, flags) and converged.mean() > 0.9
    np.testing.assert_allclose(theta[flags], expected[flags], rtol=1e-7)


@pytest.mark.parametrize(
    ("problem", "count"),
    [("subspace_detection([[1], [0]], 1)", 2), ("thresholding(3, 1)", 1), ("winner(2)", 2)],
)
def test_the_problems_in_a_file(tmp_path, problem, count):
    path = tmp_path / "problem.py"
    path.write_text(f"import postselect as ps\nmine = ps.{problem}\n")
    sections = formulas_in(path, ["selective"])
    assert len(sections) == count
    assert all(s.title.startswith("mine") and "selective" in s.title.lower() for s in sections)
    assert len(formulas_in(path)) == 3 * count
