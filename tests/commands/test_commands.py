"""`reproduce` and `derive`, and what the command does before any of them."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from postselect.cli import main

CURVES = ["mse_msl", "mse_msnl", "mse_psml", "bound_naive", "bound_normalized", "bound_selective"]


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("figures")
    assert "ours is another" in run("reproduce", "--out", out, "--trials", 5000, "--seed", 7)
    return out


@pytest.mark.parametrize(
    ("name", "oracle", "ends"),
    [
        ("figure2", 2, ["conventional_mcrb", "oracle_crb"]),
        ("figure3", 4, ["oracle_crb", "conventional_mcrb"]),
    ],
)
def test_reproduce(folder, name, oracle, ends):
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    table = pd.read_csv(folder / f"{name}.csv")
    assert_allclose(table["oracle_crb"], oracle)
    assert_allclose(table["bound_naive"], table["mse_msl"], rtol=1e-12)
    first, last = table.iloc[0], table.iloc[-1]
    assert first["p_1"] > 0.999 and last["p_0"] > 1 - 1e-9
    assert_allclose(first[CURVES], first[ends[0]], rtol=1e-3)
    assert_allclose(last[CURVES], last[ends[1]], rtol=1e-7)
    assert_allclose(last["bias_psml"], last["bias_anti_oracle"], atol=1e-7)
    points = table.dropna()
    for estimator in ("msl", "msnl", "psml", "oracle_ml", "anti_oracle"):
        error = points[f"simulated_mse_{estimator}"] - points[f"mse_{estimator}"]
        assert len(error) == 13
        assert np.all(error.abs() < 4.5 * points[f"simulated_mse_{estimator}_se"])


def test_derive_prints_the_papers_formulas():
    text = run("derive", "-i", "selective")
    assert "score = (x - θ)/σ² - a P⊥ θ/σ²" in text
    assert "a = (F_r(γ; λ_1) - F_{r+2}(γ; λ_1))/(1 - F_r(γ; λ_1))" in text
    assert max(map(len, text.splitlines())) < 100
    for line in [
        "Candidate 1 (the paper's k = 2, with mean θ)",
        "PSML estimate = (Hᵀ H)⁻¹ Hᵀ x",
        "pseudo-true ϑ₁ = φ",
        "MCRB₁ = σ⁴ Σ₁⁻¹",
        "PS-MCRB = ",
        "P⊥ = I - H (Hᵀ H)⁻¹ Hᵀ",
        "r = N - M",
    ]:
        assert line in text
    document = run("derive", "--latex")
    assert r"\begin{document}" in document and r"\frac{b - a^{2} - a}{\sigma^{4}}" in document


def test_derive_keeps_one_meaning_for_each_letter():
    meanings = {}
    for section in json.loads(run("derive", "--json")):
        for letter, meaning in section["where"].items():
            assert meanings.setdefault(letter, meaning) == meaning
    assert {"a", "b", "r", "P_perp"} < set(meanings)


def test_help_imports_no_mathematics():
    code = (
        "import sys; from postselect.cli import main; main(['--help'], standalone_mode=False);"
        "sys.exit(bool({'sympy', 'scipy', 'numpy'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "reproduce" in done.stdout


MODELS = """
import sympy as sp, postselect as ps
a, s = sp.symbols("a s", positive=True)
line = ps.Model.gaussian([a, 2 * a], s**2, a)
curve = ps.Model.gaussian([a, a**2], s**2, a)
"""


def test_derive_exports_the_bound_that_the_file_is_named_after(tmp_path):
    (models := tmp_path / "models.py").write_text(MODELS)
    run("derive", models, "--out", tmp_path / "curve.py")
    assert_allclose(runpy.run_path(tmp_path / "curve.py")["curve"](2, 3), 9 / 17)
    for out, words in [("bound.py", "line, curve"), ("models.py", "overwrite")]:
        result = CliRunner().invoke(main, ["derive", str(models), "--out", str(tmp_path / out)])
        assert result.exit_code and words in result.output
    assert models.read_text() == MODELS and not (tmp_path / "bound.py").exists()


def test_derive_exports_to_matlab(tmp_path, octave):
    (models := tmp_path / "models.py").write_text(MODELS)
    run("derive", models, "--out", out := tmp_path / "curve.m")
    assert_allclose(octave("value = curve(2, 3);", {"curve": out.read_text()})["value"], 9 / 17)
