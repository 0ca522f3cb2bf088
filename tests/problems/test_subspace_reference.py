"""Section VII against values computed independently, in mpmath at 50 digits."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import postselect as ps

CASES = json.loads((Path(__file__).parent / "data" / "subspace_detection.json").read_text())
ESTIMATORS = {"naive": "msl", "normalized": "msnl", "selective": "psml"}


def close(found, expected, tolerance=1e-9):
    assert_allclose(found, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


@pytest.fixture(params=CASES, ids=lambda case: f"{case['threshold']:g}-{case['interpretation']}")
def case(request):
    return request.param


@pytest.fixture
def problem(case):
    return ps.subspace_detection(case["H"], case["threshold"], case["sigma"])


def test_estimate(problem, case):
    estimate = problem.estimate(case["x"], ESTIMATORS[case["interpretation"]])
    assert estimate.selected == problem.select(case["x"]) == case["selected"]
    close(estimate.phi, case["estimate"])


def test_estimate_in_a_large_batch(problem, case):
    batch = problem.estimate(np.tile(case["x"], (5000, 1)), ESTIMATORS[case["interpretation"]])
    close(batch.phi[-1], case["estimate"])


def test_bound(problem, case):
    bound = problem.bound(case["phi"], case["interpretation"])
    assert_allclose(bound.probabilities, case["probabilities"], rtol=1e-9)
    close(bound.matrix, case["bound"])
    close(bound.trace, np.trace(case["bound"]))
    for name, expected in case["unstructured"].items():
        close(getattr(bound.models[1], name), expected)


def test_risk(problem, case):
    risk = problem.risk(case["phi"], ESTIMATORS[case["interpretation"]])
    # In the far tail candidate 1 is all but never selected, and the MSE is the bound.
    close(risk.mse, case.get("mse", case["bound"]))
    if "bias" in case:
        close(risk.bias, case["bias"])


def test_derived_formulas_give_the_same_matrices(problem, case):
    expected = case["unstructured"]
    derived = problem.derive(case["interpretation"])[1]
    numbers = derived.at(x=case["x"], theta=expected["pseudo_true"], phi=case["phi"])
    close(numbers.A, expected["A"], 1e-7)
    close(numbers.B, expected["B"], 1e-7)
    close(derived.at(x=case["x"], theta=case["estimate"]).score, np.zeros(len(case["x"])))


def test_the_ranking_can_be_the_reverse_of_the_papers():
    problem, phi = ps.subspace_detection(np.eye(4)[:, :2], 4), [0, 0, 3, 0]
    risks = [problem.risk(phi, estimator).trace for estimator in ESTIMATORS.values()]
    assert_allclose(risks, [4.643943, 4.667066, 4.860224], atol=5e-7)
    bounds = [problem.bound(phi, interpretation).trace for interpretation in ESTIMATORS]
    assert_allclose(bounds, [4.643943, 4.754024, 5.081414], atol=5e-7)
