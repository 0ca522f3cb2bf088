"""The commands choose, drop and encode a table's rows and columns only as they are asked to."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import savemat

import postselect as ps
from postselect.cli import main

rng = np.random.default_rng(1)
FRAME = pd.DataFrame({"a": rng.normal(size=12), "site": [*"cab"] * 4, "wet": np.arange(12) % 4 < 2})
FRAME["y"] = 3 * FRAME.a + 2 * (FRAME.site == "b") + rng.normal(size=12)
# With so high a threshold the design is kept, and the estimates are those of least squares.
FIT = "estimate subspace --threshold 1e6 --sigma 1.5"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("d.csv", index=False)
    gaps = FRAME.copy()
    gaps.loc[1, "a"] = gaps.loc[4, "y"] = gaps.loc[7, "site"] = np.nan
    gaps.to_csv("gaps.csv", index=False, na_rep="NA")
    gaps.to_excel("gaps.xlsx", index=False)
    savemat("gaps.mat", {"a": gaps.a.to_numpy(), "y": gaps.y.to_numpy()})


def record(line):
    done = CliRunner().invoke(main, [*line.split(), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def least_squares(frame, *columns):
    return pytest.approx(np.linalg.lstsq(np.column_stack(columns).astype(float), frame.y)[0])


@pytest.mark.parametrize("file", ["gaps.csv", "gaps.xlsx"])
def test_indicators_and_dropped_rows(file):
    found = record(f"{FIT} {file}:y --intercept --categorical site,wet --drop-incomplete")
    d = FRAME.drop([1, 4, 7])
    assert found["design"] == ["constant", "a", "site=b", "site=c", "wet=TRUE"]
    assert found["estimate"] == least_squares(d, [1] * 9, d.a, d.site == "b", d.site == "c", d.wet)
    assert "3 of 12 rows were dropped as incomplete" in found["notes"]


def test_with_no_constant_every_level_has_an_indicator():
    found = record(f"{FIT} d.csv:y --design site --categorical site")
    assert found["estimate"] == pytest.approx(FRAME.groupby("site").y.mean().to_numpy())


@pytest.mark.parametrize(
    "source", ["gaps.csv:y --exclude site --exclude wet", "gaps.mat:y --design gaps.mat:a"]
)
def test_only_the_columns_in_use_make_a_row_incomplete(source):
    d = FRAME.drop([1, 4])
    assert record(f"{FIT} {source} --drop-incomplete")["estimate"] == least_squares(d, d.a)


def test_rows_keep_their_numbers_when_others_are_dropped():
    d = FRAME.drop(4)
    found = record(f"{FIT} gaps.mat:y --degree 1 --drop-incomplete")
    assert found["estimate"] == least_squares(d, [1] * 11, d.index / 5.5 - 1)
    found = record("estimate thresholding gaps.mat:y --sigma 1 --threshold 1e-9 --drop-incomplete")
    assert found["targets"] == [f"row {i + 1}" for i in d.index]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("d.csv:y", "'site', 'wet' hold no numbers; name them in --categorical"),
        ("gaps.csv:y --design a", "line 6 (data row 5), column 'y' holds 'NA'"),
        ("gaps.xlsx:y --design a", "--drop-incomplete"),
        ("d.csv:y --exclude y", "names the observations"),
        ("d.csv:y --exclude b", "no columns called 'b'"),
        ("d.csv:y --design a --categorical site", "not in the design"),
        ("d.csv:y --design a --categorical a", "another level in every row"),
    ],
)
def test_refusals(options, message):
    done = CliRunner().invoke(main, f"{FIT} {options}".split(), catch_exceptions=False)
    assert done.exit_code == 1 and message in done.stderr


def test_output_is_utf_8_whatever_the_code_page():
    line = [sys.executable, "-m", "postselect", "estimate", "--help"]
    done = subprocess.run(
        line, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.returncode == 0 and "σ" in done.stdout.decode("utf-8")


def test_bounds_print_only_the_likeliest_candidates():
    line = "bounds winner --estimator msl --phi " + ",".join(map(str, range(12)))
    shown = CliRunner().invoke(main, line.split(), catch_exceptions=False).stdout.split()
    assert [word for word in shown if word.startswith("p_")] == [f"p_{k}" for k in range(4, 12)]
    assert "p_0" in record(line)


def test_options_that_name_columns_give_the_library_s_intervals(tmp_path):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    y = 1 + 0.9 * frame.a + 0.7 * frame.b + 0.8 * rng.normal(size=40)
    site, won, X = np.tile(["north", "south", "east", "west"], 10), y > 1, frame.to_numpy()
    frame.assign(y=y, site=site, won=won).to_csv(path := tmp_path / "t.csv", index=False)
    G = np.c_[np.ones(40), X]
    cases = {
        f"subspace {path}:y --design a --within a,b --intercept --threshold 4 --estimate-sigma": (
            ps.subspace_detection(G[:, :2], 4, "unknown", within=G).infer(y)
        ),
        f"lasso_cv {path}:y --design a,b --penalties 1,9 --folds site --sigma 0.8": (
            ps.lasso_cv(X, [1, 9], site, sigma=0.8).infer(y)
        ),
        f"lasso {path}:won --design a,b --penalty 2 --family binomial": (
            ps.lasso(X, 2, family="binomial").infer(1.0 * won)
        ),
    }
    for line, wanted in cases.items():
        done = CliRunner().invoke(main, ["estimate", *line.split(), "--json"])
        assert done.exit_code == 0, done.output
        assert json.loads(done.stdout)["interval"] == pytest.approx(wanted.interval)


def test_a_gap_in_the_noise_levels_drops_its_row(tmp_path):
    (path := tmp_path / "arms.csv").write_text("mean,se\n1.5,0.4\n9.5,\n0.3,0.7\n2.1,0.5\n")
    line = f"estimate winner {path}:mean --sigma se --drop-incomplete --json"
    found = json.loads(CliRunner().invoke(main, line.split()).stdout)
    wanted = ps.winner(3, [0.4, 0.7, 0.5]).infer([1.5, 0.3, 2.1])
    assert found["interval"] == pytest.approx(wanted.interval)
