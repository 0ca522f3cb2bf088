"""Sweeps of problems and of plain models: their columns, their figures and their refusals."""

from io import BytesIO

import numpy as np
import pytest
import sympy as sp
from sympy.stats import Normal

import postselect as ps
from postselect.symbolic.errors import InputError, LimitError

H, PHI = np.array([[1.0, 0], [1, 1], [1, 3], [1, 7]]), np.array([1, 2, 0, -1.0])
a, b, w = sp.symbols("a b w", real=True)
v, s = sp.symbols("v s", positive=True)
LINE = ps.Model.gaussian(sp.Matrix([a + b * t for t in (0, 1, 3, 7)]), v * sp.eye(4), [a, b])


def detector(threshold):
    return ps.subspace_detection(H, threshold, 0.7), PHI


def line(variance):
    return LINE, {a: 1, b: 2, v: variance}


def near(row, column, wanted):
    return abs(row[column] - wanted) < 4 * row[f"{column}_se"]


@pytest.mark.parametrize(
    ("of", "W"),
    [(2, [[0, 0, 1, 0]]), ([0, -1], np.eye(4)[[0, 3]]), ([[1, -2, 0, 3]], [[1, -2, 0, 3]])],
)
def test_part_of_a_problem_s_errors(of, W):
    (row,) = ps.sweep(detector, [9], of=of, estimators="msl", trials=20_000).rows
    problem, W = detector(9)[0], np.array(W)
    x = PHI + 0.7 * np.random.default_rng(1).normal(size=(200_000, 4))
    errors = (problem.estimate(x, "msl").phi - PHI) @ W.T
    assert row["mse_msl"] == pytest.approx(np.mean(np.sum(errors**2, axis=1)), rel=0.02)
    assert row["bias_msl"] == pytest.approx(np.abs(errors.mean(axis=0)).sum(), abs=0.03)
    assert row["bound_naive"] == pytest.approx(
        np.trace(W @ problem.bound(PHI, "naive").matrix @ W.T)
    )
    assert near(row, "simulated_mse_msl", row["mse_msl"])


def test_one_candidate_s_parameter():
    # The test sees only the residual, so the slope given its selection is that of least squares.
    (row,) = ps.sweep(detector, [9], given=0, of=1, estimators="msl", trials=20_000).rows
    wanted = 0.49 * np.linalg.inv(H.T @ H)[1, 1]
    assert row["bound_naive"] == pytest.approx(wanted) and near(row, "simulated_mse_msl", wanted)


def test_only_the_columns_asked_for_are_computed(monkeypatch):
    whole = ps.sweep(detector, [9]).rows[0]
    for method in ("risk", "biased_bound", "probabilities"):
        monkeypatch.setattr(type(detector(9)[0]), method, None)
    found = ps.sweep(detector, [9], columns=["bound_n*"])
    assert found.rows == [{k: whole[k] for k in ("setting", "bound_naive", "bound_normalized")}]
    assert len(found.figure.axes) == 1


def test_only_a_limit_gives_nan(monkeypatch):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(type(detector(9)[0]), "risk", refuse)
    error = LimitError("it is too large")
    found = ps.sweep(detector, [9], estimators="msl")
    assert np.isnan(found.rows[0]["mse_msl"]) and found.rows[0]["bound_naive"] > 0
    assert "too large" in found.notes[0]
    error = InputError("it is wrong")
    with pytest.raises(InputError, match="it is wrong"):
        ps.sweep(detector, [9])


def test_a_setting_may_share_a_column_s_name():
    found = ps.sweep(detector, [9], "p_1", columns="p_*")
    p = detector(9)[0].probabilities(PHI)
    assert found.rows == [{"p_1 (setting)": 9, "p_0": p[0], "p_1": p[1]}]
    assert len(found.figure.axes[0].lines) == 2


@pytest.mark.parametrize("values", [["aic", 2.0], ["a$x_$"], [np.ones(2), None], [1, np.inf]])
def test_any_values_can_be_drawn(values):
    figure = ps.sweep(lambda _: detector(9), values, "$x_$", columns="p_1").figure
    figure.savefig(BytesIO(), format="svg")
    assert len(figure.axes[0].get_xticks()) == len(values)


def test_printing_leaves_out_unlikely_candidates():
    found = ps.sweep(lambda n: (ps.winner(n), np.arange(n)), [12], columns="p_*")
    assert "p_11" in repr(found) and "p_3" not in repr(found) and "p_3" in found.table


@pytest.mark.parametrize(
    ("of", "gradient"), [(b, [[0, 1]]), (a - 3 * b, [[1, -3]]), (None, np.eye(2))]
)
def test_least_squares_meets_the_bound_of_a_line(of, gradient):
    found = ps.sweep(line, [0.3, 4], "v", of=of, trials=5000, seed=1)
    for row in found.rows:
        wanted = row["v"] * np.trace(gradient @ np.linalg.inv(H.T @ H) @ np.transpose(gradient))
        assert row["bound_crb"] == pytest.approx(wanted) and near(row, "simulated_mse_ml", wanted)
    assert found.figure.axes[0].get_ylabel() == (
        "trace of the MSE" if of is None else f"MSE of {of}"
    )


def test_any_bound_can_be_swept():
    priors = {b: Normal("b", 2, 0.5)}
    bounds = [ps.barankin, ps.crb(LINE, constraints=[a - 1]), ps.crb(LINE, prior=priors)]
    (row,) = ps.sweep(line, [3], of=b, bounds=bounds).rows
    J = H.T @ H / 3
    assert row["bound_barankin"] == pytest.approx(np.linalg.inv(J)[1, 1])
    assert row["bound_constrained_crb"] == pytest.approx(1 / J[1, 1])
    assert row["bound_hybrid"] == pytest.approx(np.linalg.inv(J + np.diag([0, 4]))[1, 1])


def test_trials_beside_a_misspecified_bound_come_from_its_truth():
    truth = ps.Model.gaussian(sp.Matrix([w, 0, 0, 0]), sp.diag(s, 1, 1, 9), [w])
    bounds = {"MCRB": ps.mcrb(LINE, truth)}
    found = ps.sweep(lambda x: (LINE, {w: 5, s: x, v: 1}), [3], of=b, bounds=bounds, trials=5000)
    wanted = np.linalg.pinv(H)[1] ** 2 @ [3, 1, 1, 9]
    assert found.rows[0]["bound_MCRB"] == pytest.approx(wanted)
    assert near(found.rows[0], "simulated_mse_ml", wanted)


def test_a_tone_s_errors_are_to_the_nearest_alias():
    mean = sp.Matrix([sp.exp(sp.I * (w * n + a)) for n in range(8)])
    tone = ps.Model.gaussian(mean, v * sp.eye(8), [w, a], complex=True)
    (row,) = ps.sweep(lambda x: (tone, {w: x, a: 3.1, v: 0.1}), [4.0], of=w, trials=500).rows
    wanted = 6 * 0.1 / (8 * 63)
    assert row["bound_crb"] == pytest.approx(wanted) and near(row, "simulated_mse_ml", wanted)


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (detector, {"values": 3}, "values must list"),
        (detector, {"columns": ["mse"]}, "no column 'mse'"),
        (detector, {"columns": ["p_2"]}, "no column 'p_2'"),
        (detector, {"columns": "simulated_*"}, "needs trials"),
        (detector, {"of": 4}, "from 0 to 3"),
        (detector, {"of": [1, 0, 0, 0]}, "rows of 4 weights"),
        (detector, {"of": w}, "for a problem"),
        (detector, {"given": 2}, "not a candidate"),
        (detector, {"bounds": [ps.crb]}, "plain Model"),
        (lambda _: (detector(1)[0], [1, 2]), {"columns": "mse_msl"}, "phi"),
        (line, {"of": w}, "of must depend"),
        (line, {"bounds": ["crb"]}, "such as ps.crb"),
        (line, {"bounds": {"slope": ps.crb(LINE, of=b)}}, "give of= to the sweep"),
        (lambda x: (LINE, {v: x}), {"trials": 10}, "true value of a, b"),
    ],
)
def test_bad_input_raises(build, arguments, message):
    with pytest.raises(InputError, match=message):
        ps.sweep(build, **{"values": [9]} | arguments)
