"""The k largest, and unequal or correlated noise, against references and plain simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import postselect as ps

SD = np.array([0.4, 1.3, 0.7, 0.05, 1.0])
ROOT = np.tril(np.random.default_rng(0).normal(size=(5, 5)), -1) / 3 + np.diag(SD + 0.3)
PHI = np.array([0.3, -0.2, 0.6, 0.1, 0.5])
NOISES = {
    "equal": ({"sigma": 0.7}, 0.7 * np.eye(5)),
    "unequal": ({"sigma": SD}, np.diag(SD)),
    "correlated": ({"cov": ROOT @ ROOT.T}, ROOT),
}


def draws(mean, root, count=400_000):
    return mean + np.random.default_rng(1).normal(size=(count, 5)) @ root.T


def test_reference_intervals():
    # From a search along each line, computed apart from this project.
    found = ps.top_k(5, 2, 1).infer([2.4, -0.3, 3.0, 1.9, -2.8])
    assert found.selected.tolist() == [True, False, True, False, False]
    assert_allclose(found.interval, [[-5.09449762, 4.20930635], [-0.62403967, 4.94064192]], 2e-7)
    found = ps.winner(3, [0.004, 0.01, 0.003]).infer([0.1, 0.112, 0.104])
    assert_allclose(found.interval, [[0.0639745719, 0.131060961]], 2e-7)


def test_ties_go_to_the_first():
    assert ps.top_k(4, 2).select([1, 3, 1, 1]).tolist() == [True, True, False, False]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("k", [None, 2])
def test_moments_and_estimates_agree_with_simulation(noise, k):
    keywords, root = NOISES[noise]
    problem = ps.winner(5, **keywords) if k is None else ps.top_k(5, k, **keywords)
    x = np.array([0.9, -0.9, 1.6, 0.1, 0.2])
    label = problem.select(x)

    def given(mean):
        rows = draws(mean, root)
        return rows[(problem.select(rows) == label).reshape(len(rows), -1).all(axis=1)]

    kept, bound = given(PHI), problem.bound(PHI, "naive", samples=2**15)
    error = 5 * kept.std(axis=0) / np.sqrt(len(kept))
    assert bound.probabilities[label] == pytest.approx(len(kept) / 400_000, abs=0.004)
    assert np.all(np.abs(bound.models[label].pseudo_true - kept.mean(axis=0)) < 2 * error)
    assert np.all(
        np.abs(bound.models[label].mcrb - np.cov(kept.T)) < 2 * np.outer(error, kept.std(0))
    )
    assert_allclose(bound.matrix, root @ root.T, atol=1e-12)
    kept = given(problem.estimate(x, "psml", samples=2**16).phi)
    assert np.all(np.abs(kept.mean(axis=0) - x) < 5 * kept.std(axis=0) / len(kept) ** 0.5 + 0.003)


@pytest.mark.parametrize("sigma", [0.7, SD, [1e-2, 1, 2, 0.1, 1]])
@pytest.mark.parametrize("k", [1, 2, 4])
def test_the_sets_account_for_all_the_data(sigma, k):
    bound, total, square = ps.top_k(5, k, sigma).bound(3 * PHI, "naive"), 0, 0
    for mask in filter(lambda mask: sum(mask) == k, np.ndindex((2,) * 5)):
        p, model = bound.probabilities[mask], bound.models[mask]
        gap = model.pseudo_true - 3 * PHI
        total, square = total + p, square + p * (model.mcrb + np.outer(gap, gap))
    assert total == pytest.approx(1, abs=1e-10)
    assert_allclose(square, bound.matrix, atol=1e-9)


def test_keeping_all_but_one_mirrors_the_winner():
    x = np.array([0.4, 1e-9, 0, 2, 0.7])
    top, winner = ps.top_k(5, 4, SD), ps.winner(5, SD)
    assert_allclose(top.estimate(x, "psml").phi, -winner.estimate(-x, "psml").phi, 1e-8)
    ours, theirs = top.bound(PHI, "selective"), winner.bound(-PHI, "normalized")
    assert_allclose(ours.matrix, theirs.matrix, atol=1e-9)


def test_the_other_verbs():
    problem = ps.top_k(5, 2, SD)
    assert problem.risk(PHI, "msl").trace == pytest.approx(np.sum(SD**2))
    assert not problem.risk(PHI, "msnl", samples=64).finite
    assert problem.oracle(PHI).select(-PHI).tolist() == [False, False, True, False, True]
    estimate = problem.estimate(PHI, "psml")
    at = problem.derive("selective")[estimate.selected].at(x=PHI, theta=estimate.theta)
    assert_allclose(at.score * SD, 0, atol=1e-7)
    assert problem.probabilities(PHI).log[[1, 1, 1, 0, 0]] == -np.inf
    assert ps.top_k(3, 3, 2).bound([0, 1, 2], "selective").trace == pytest.approx(12)


@pytest.mark.parametrize("noise", NOISES)
def test_a_batch_of_intervals_equals_its_rows_and_covers(noise):
    keywords, root = NOISES[noise]
    problem, x = ps.top_k(5, 2, **keywords), draws(PHI, root, 4000)
    batch = problem.infer(x, 0.9)
    for row, found in zip(x[:5], batch, strict=False):
        assert_allclose(found.interval, problem.infer(row, 0.9).interval, rtol=1e-9)
    covered = [(r.interval - PHI[r.selected, None]).prod(axis=1) < 0 for r in batch]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ps.top_k(3, 4),
        lambda: ps.top_k(3, 0),
        lambda: ps.top_k(3, 1, [1, 2]),
        lambda: ps.winner(2, [1, 0]),
        lambda: ps.winner(2, cov=[[1, 2], [2, 1]]),
        lambda: ps.winner(2, cov=[[1, 0.2], [0.1, 1]]),
    ],
)
def test_bad_input(call):
    with pytest.raises(ps.InputError):
        call()
