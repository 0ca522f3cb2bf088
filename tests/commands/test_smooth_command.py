"""`postselect smooth` gives the library's fit, from a file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import savemat

from postselect.cli import main
from postselect.smoothing import smooth

rng = np.random.default_rng(0)
t = np.sort(rng.choice(200, 50, replace=False))
y, sd = np.sin(t / 20) + 0.2 * rng.normal(size=50), rng.uniform(0.1, 0.3, 50)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"t": t, "a$_$": y}).to_csv("two.csv")
    pd.DataFrame({"y": y, "sd": sd, "t": t}).to_excel("three.xlsx", index=False)
    days = pd.Series(y, pd.Timestamp("2020-01-01") + pd.to_timedelta(t, "D"), name="y")
    days.to_csv("days.csv")
    days.rename_axis("day").to_csv("us.csv", date_format="%m/%d/%Y")
    savemat("d.mat", {"t": t, "y": y, "gap": np.where(np.arange(50) == 3, np.nan, y)})


def run(line, code=0):
    done = CliRunner().invoke(main, ["smooth", *line.split()], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("two.csv", (t, y)),
        ("days.csv", (t, y)),
        ("days.csv:y", (t, y)),
        ("two.csv --at 20,7.5 --sigma 1", (t, y, [20, 7.5], 1)),
        ("days.csv --at 2020-01-21,2020-01-08T12:00", (t, y, [20, 7.5])),
        ("three.xlsx:y --time t --sigma sd", (t, y, None, sd)),
        ("d.mat:y --time d.mat:t", (t, y)),
        ("d.mat:gap --drop-incomplete", (np.delete(np.arange(50), 3), np.delete(y, 3))),
    ],
)
def test_the_fit_is_the_library_s(line, arguments):
    found, wanted = json.loads(run(line + " --json").stdout), smooth(*arguments)
    assert found["estimate"] == pytest.approx(wanted.estimate)
    assert found["bandwidth"] == pytest.approx(wanted.bandwidth)
    assert found["constant"] == wanted.constant


def test_output():
    shown = run("two.csv --plot fit.svg").stdout
    assert "σ = " in shown and "10 more rows" in shown and "guarantee does not cover" in shown
    assert "a$_$" in Path("fit.svg").read_text("utf-8")
    assert run("days.csv --csv").stdout.splitlines()[1].startswith(f"2020-01-{t[0] + 1:02},")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("three.xlsx:y", "--time"),
        ("three.xlsx", "several columns"),
        ("us.csv", "write dates as 2020-01-31"),
        ("d.mat:gap", "--drop-incomplete"),
    ],
)
def test_refusals(line, message):
    assert message in run(line, 1).stderr
