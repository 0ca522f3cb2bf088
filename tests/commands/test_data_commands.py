"""`postselect estimate`, `lepski` and `bounds` give the library's numbers, from files."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import savemat

import postselect as ps
from postselect.cli import main

rng = np.random.default_rng(0)
X = rng.normal(size=(12, 3))
y = X @ [2, 1, 0] + 5 + 0.5 * rng.normal(size=12)
ONE_X = np.c_[np.ones(12), X]
COV = np.minimum.outer(*[np.array([0.01, 0.04, 0.16])] * 2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"=a": X[:, 0], "[b]$\\x$": X[:, 1], "y": y, "c": X[:, 2]})
    frame.to_csv("d.csv", index=False)
    frame.to_csv("eu.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    savemat("d.mat", {"X": X, "y": y, "z": y + 1j * y[::-1]})
    np.savetxt("cov.txt", COV)
    Path("T.csv").write_text("h,estimate,sd,bias_bound\nwide,5,.1,6\nmid,1,.2,.5\nfine,1.2,.4,0\n")


def run(line, code=0):
    done = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def record(line):
    return json.loads(run(line + " --json").stdout)


@pytest.mark.parametrize(
    ("line", "build"),
    [
        ("lasso d.csv:y --penalty 3 --intercept", lambda: ps.lasso(X - X.mean(0), 3, 0.5)),
        ("lasso d.mat:y --design d.mat:X --penalty 3", lambda: ps.lasso(X, 3, 0.5)),
        (
            "order eu.csv --response y --penalty bic --intercept",
            lambda: ps.order_selection(ONE_X, "bic", 0.5),
        ),
        (
            "subspace d.csv:y --design c --threshold 9",
            lambda: ps.subspace_detection(X[:, 2:], 9, 0.5),
        ),
        (
            "subspace d.csv:y --intercept --threshold 99",
            lambda: ps.subspace_detection(ONE_X, 99, 0.5),
        ),
        ("thresholding d.csv:y --threshold 10", lambda: ps.thresholding(12, 10, 0.5)),
        ("winner d.mat:y", lambda: ps.winner(12, 0.5)),
    ],
)
def test_estimate_matches_the_library(line, build):
    found = record(f"estimate {line} --sigma 0.5 --level 0.9 --estimator msl")
    wanted = build().infer(y, 0.9)
    assert np.array(found["interval"]) == pytest.approx(wanted.interval)
    assert found["msl"] == pytest.approx(wanted.estimate)
    assert len(found["targets"]) == len(wanted.targets) and not found["approximate"]


def test_complex_data():
    found = record(
        "estimate subspace d.mat:z --design d.mat:X --threshold 1e4 --sigma 2 --estimator psml"
    )
    wanted = ps.subspace_detection(X, 1e4, 2, complex=True).infer(y + 1j * y[::-1])
    assert np.array(found["interval"]) == pytest.approx(wanted.interval)
    assert found["targets"][3] == "Im 1" and found["psml"] == pytest.approx(wanted.estimate)


@pytest.mark.parametrize("how", ["--estimate-sigma", "--sigma unknown"])
def test_estimated_sigma_gives_the_exact_intervals(how):
    line = f"estimate lasso d.csv:y --penalty 3 --intercept {how} --estimator msl"
    found, wanted = record(line), ps.lasso(X, 3, "unknown", intercept=True).infer(y)
    assert found["sigma"] == pytest.approx(np.sqrt(np.linalg.lstsq(ONE_X, y)[1][0] / 8))
    assert np.array(found["interval"]) == pytest.approx(wanted.interval)
    assert found["msl"] == pytest.approx(wanted.estimate) and not found["approximate"]
    assert "8 degrees of freedom" in run(line).stdout


def test_the_lasso_says_that_it_has_no_intercept():
    line = "estimate lasso d.csv:y --penalty 3 --sigma 1 --standardize --positive"
    assert run(line).stdout.count("no intercept") == 1
    assert "no intercept" not in run(line + " --intercept").stdout


def test_the_lasso_s_intercept_counts_in_fits_and_risks():
    # With next to no penalty, the fit is least squares on a constant and three columns.
    line = "lasso --design d.mat:X --intercept --penalty 1e-6 --estimator msl"
    found = record(f"estimate {line} d.mat:y --sigma 1 --contrasts 1{',0' * 11}")
    assert found["msl"] == pytest.approx((ONE_X @ np.linalg.lstsq(ONE_X, y)[0])[:1])
    np.save("phi.npy", ONE_X @ [50, 9, 8, 7])
    (row,) = record(f"bounds {line} --phi phi.npy --sweep sigma --values 0.5")["rows"]
    for column in ("mse_msl", "bound_naive", "biased_bound_msl"):
        assert abs(row[column] - 4 * 0.5**2) < 4 * row[f"{column}_se"] < 0.02


def test_fewer_lepski_candidates_get_their_own_thresholds():
    np.savetxt("two.txt", COV[:2, :2])
    first = record("bounds lepski --phi 2.4,0,0 --cov cov.txt --n 2 --estimator msl")
    assert first == record("bounds lepski --phi 2.4,0 --cov two.txt --estimator msl")


def test_the_observations_stay_out_of_the_design_under_another_path():
    line = f"estimate order d.csv:y --design ../{Path.cwd().name}/d.csv --penalty 2 --sigma 1"
    assert "includes the observations" in run(line, 1).stderr


def test_precise_data_keep_their_digits_in_the_table():
    Path("hz.csv").write_text("hz\n9192631770.12\n9192631770.53\n")
    shown = run("estimate winner hz.csv --sigma 0.01").stdout.splitlines()[-2].split()
    wanted = [9192631770.53 - 0.0196, 9192631770.53 + 0.0196]
    assert [*map(float, shown[4:6])] == pytest.approx(wanted, rel=0, abs=1e-4)


def test_names_stay_text():
    line = "estimate lasso d.csv:y --penalty 3 --intercept --sigma 1"
    assert "[b]$\\x$" in run(line + " --out r.csv --plot r.svg").stdout
    rows = list(csv.reader(Path("r.csv").read_text().splitlines()))
    assert [row[0] for row in rows[:3]] == ["target", "'=a", "[b]$\\x$"]


def test_a_failed_run_leaves_earlier_files_whole():
    Path("r.json").write_text("earlier")
    run("estimate winner d.csv:y --sigma 1 --out r.json --plot d.csv/r.png", 1)
    assert Path("r.json").read_text() == "earlier" and not list(Path().glob(".r*"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate winner d.csv:y", "--sigma"),
        ("estimate winner d.csv --sigma 1", "several columns"),
        ("estimate winner d.csv:y --estimate-sigma", "no residuals"),
        ("estimate winner d.csv:y --sigma 1 --penalty 2", "does not apply"),
        ("estimate lasso d.csv:y --sigma 1", "needs --penalty"),
        (
            "estimate lasso d.csv:y --sigma 1 --penalty 1 --design d.csv",
            "includes the observations",
        ),
        ("estimate subspace d.mat:y --sigma 1 --threshold 1 --design cov.txt", "3 rows"),
        ("estimate winner d.csv:y --sigma 1 --contrasts 1,-1", "12 weights"),
        ("estimate winner absent.csv --plot r.doc", "ends in .png"),
        ("estimate lepski T.csv", "--cov"),
        ("lepski T.csv --thresholds 3,2,1", "decrease"),
        ("lepski T.csv --sd spread", "no columns called 'spread'"),
        ("bounds winner --phi 1,2 --sweep penalty --values 1,2", "no --penalty"),
        ("bounds winner --phi 1,2 --sweep n --values 2,3", "2 rows"),
        ("bounds winner --phi 1,2 --sweep sigma --values 1:2", "FIRST:LAST:COUNT"),
    ],
)
def test_errors_are_one_line(line, message):
    done = run(line, 1)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_lepski():
    s = ps.lepski.thresholds([0.1, 0.2, 0.4], 0.05)
    found = record("lepski T.csv --plot T.png")
    assert (found["index"], found["name"], found["rejections"][0]["against"]) == (1, "mid", 1)
    assert found["benchmark"]["guarantee"] == pytest.approx(6 * s[1])
    assert record("lepski T.csv --thresholds 1,1,1")["index"] == 0
    after = record("estimate lepski T.csv --cov cov.txt")
    wanted = ps.lepski.problem(COV, s).infer([5, 1, 1.2])
    assert np.array(after["theta_interval"]) == pytest.approx(wanted.interval + [-0.5, 0.5])


def test_bounds_at_a_point_and_along_sweeps():
    phi = np.array([1, 2, 0, -1.0])
    line = "bounds subspace --phi 1,2,0,-1 --intercept --sigma 0.8 --estimator psml"

    def wanted(phi, threshold):
        problem = ps.subspace_detection(np.ones((len(phi), 1)), threshold, 0.8)
        return pytest.approx(problem.bound(phi, "selective").trace)

    assert record(f"{line} --threshold 4")["bound_selective"] == wanted(phi, 4)
    rows = record(f"{line} --sweep threshold --values 1:9:3:log --plot s.png")["rows"]
    assert [row["bound_selective"] for row in rows] == [wanted(phi, g) for g in (1, 3, 9)]
    rows = record(f"{line} --threshold 4 --sweep N --values 3,4")["rows"]
    assert [row["bound_selective"] for row in rows] == [wanted(phi[:3], 4), wanted(phi, 4)]
    (row,) = record(f"{line} --threshold 4 --sweep snr --values 10")["rows"]
    assert row["bound_selective"] == wanted(phi * np.sqrt(10 * 4 * 0.64 / 6), 4)


@pytest.mark.parametrize(
    ("line", "build", "phi"),
    [
        ("winner --phi 0.5 --n 3", lambda: ps.winner(3), [0.5] * 3),
        ("thresholding --phi 0,2 --threshold 1.5", lambda: ps.thresholding(2, 1.5), [0, 2]),
        (
            "order --design d.mat:X --coefficients 1,.2,0 --penalty aic",
            lambda: ps.order_selection(X, 2),
            X @ [1, 0.2, 0],
        ),
    ],
)
def test_bounds_of_other_problems(line, build, phi):
    assert record(f"bounds {line} --estimator msl")["mse_msl"] == pytest.approx(
        build().risk(phi, "msl").trace
    )


def test_output_never_replaces_an_input():
    before = Path("d.csv").read_text()
    done = run("estimate winner d.csv:y --sigma 1 --out ./d.csv", code=1)
    assert "overwrite the input" in done.output and Path("d.csv").read_text() == before


@pytest.mark.parametrize("values", ["1,2,3:log", "1,2:3", "", "1:2"])
def test_malformed_sweep_values_are_refused(values):
    done = run(f"bounds winner --phi 0,1 --sweep sigma --values={values}", code=1)
    assert "FIRST:LAST:COUNT" in done.output


def test_a_sweep_fits_a_terminal():
    line = "bounds subspace --phi 1,2 --sweep threshold --values 1,2"
    table = run(line).stdout.partition("Note:")[0]
    assert max(map(len, table.splitlines())) <= 100
    assert set(record(line)["rows"][0]) <= set(table.split())


def test_typed_contrasts_and_bias_bounds():
    found = record("estimate lepski T.csv --cov cov.txt --contrasts 0,1,-1 --bias-bounds 0.5")
    assert found["estimate"] == pytest.approx([-0.2])
    assert np.subtract(found["theta_interval"], found["interval"])[0] == pytest.approx([-0.5, 0.5])
    assert "4 was read as a column" in run("lepski T.csv --bias-bounds 4").stdout


def test_a_small_constant_selects_without_a_guarantee():
    found = record("lepski T.csv --constant 1")
    assert found["index"] == 1 and "benchmark" not in found
    assert "needs 4 or more" in run("lepski T.csv --constant 1 --bias-bounds 2,1,0", 1).output


def test_dates_name_the_rows():
    pd.Series(y, pd.date_range("2020-01-01", periods=12, name="day"), name="y").to_csv("days.csv")
    found = record("estimate winner days.csv --sigma 1")
    assert found["targets"] == [f"2020-01-{y.argmax() + 1:02}"]
    found = record("estimate order days.csv:y --degree 2 --penalty bic --sigma 1")
    assert found["design"][1] == "P1(row)" and "evenly spaced" in found["notes"][0]
