"""LaTeX and terminal forms."""

import shutil
import subprocess

import pytest
import sympy as sp

import postselect as ps
from postselect.symbolic.printing import Formulas, latex_document, text
from postselect.symbolic.special import Ncx2LogSf

N, r = sp.symbols("N r", integer=True, positive=True)
sigma, gamma, lam = sp.symbols("sigma gamma lambda", positive=True)
x, theta, P = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("theta", N, 1), ps.projector("P_perp", N)
z, A = ps.complex_matrix("z", N), ps.complex_matrix("A", N, N)
form = sp.Trace(theta.T * P * theta)
HOSTILE = [r"\input{/no/such/file}", "a_b_%&$#", "x}", "^^5cinput", "a^b^c", "名", "a\nb"]


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (form, "θᵀ P⊥ θ"),
        (form**2 / sigma, "(θᵀ P⊥ θ)²/σ"),
        (sp.Trace(P * A), "tr(P⊥ A)"),
        (1 - sp.Trace(x.T * x + x.T * theta), "1 - (xᵀ θ + xᵀ x)"),
        ((x - theta).T * (x - theta), "(x - θ)ᵀ (x - θ)"),
        (ps.simplify((z - A * z).adjoint() * (z - A * z)), "(z - A z)ᴴ (z - A z)"),
        (sp.MatMul(sigma - 1, x), "(σ - 1) x"),
    ],
)
def test_text(expr, expected):
    assert text(expr) == expected


NAMES = ["ϕ", "φ", "ϵ", "ε", "ℓ", "ϱ", "ρ", "ząb", "zęb", "Ж", "Щ", "θ̂", "σ²", "Δt", "x'", "ħ"]
IN_TEX = [r"\sigma_{\rm w}", r"\dot{x}", r"\mathbb{E}", r"x^{(1)}", r"\Delta t", r"\|x\|", "x^*"]


def test_names_stay_distinct_and_tex_stays_tex():
    assert len({ps.latex(sp.Symbol(name)) for name in NAMES}) == len(NAMES)
    assert ps.latex(sp.Symbol("ϕ") * sp.Symbol("σ²")) == r"\sigma^{2} \phi"
    for symbol in map(sp.Symbol, IN_TEX):
        assert ps.latex(symbol) == sp.latex(symbol)


def test_constants_and_words_are_not_mistaken_for_symbols():
    i, e, snr = sp.symbols("i e snr")
    assert ps.latex(sp.exp(sp.I * i) * e) == r"e \exp\left(\mathrm{i} i\right)"
    assert ps.latex(snr**2) == r"\mathrm{snr}^{2}"


def test_a_table_gives_its_range():
    table = ps.simplify(x.applyfunc(sp.exp))
    assert ps.latex(table) == r"\left[e^{{\mathbf{x}}_{i}}\right]_{i=0}^{N - 1}"


def test_latex():
    plain = r"{\boldsymbol{\theta}}^{\top} \mathbf{P}_{\perp} \boldsymbol{\theta}"
    assert ps.latex(form) == plain
    assert ps.latex(form**r) == rf"\left({plain}\right)^{{r}}"
    assert ps.latex(sp.Symbol(r"\hat{\theta}")) == r"\hat{\theta}"


def test_bound_index_avoids_the_users_letters():
    i, k = sp.symbols("i k", integer=True)
    assert text(ps.simplify(sp.Sum(sp.cos(i * k), (k, 0, N)))) == "Σ(cos(i·j); j=0..N)"


def tail_formulas():
    tail = Ncx2LogSf(gamma, r, form / sigma**2)
    entries = {"∇ score": ps.gradient(tail, theta), "H": ps.hessian(tail, [theta, sigma])}
    return Formulas("100% of θ_k & more", entries, where={lam: form / sigma**2})


def test_formulas_abbreviate():
    formulas = tail_formulas()
    assert str(formulas).count("θᵀ P⊥ θ") == 1
    assert formulas.to_dict()["where"]["lambda"]["text"] == "(θᵀ P⊥ θ)/σ²"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_document_compiles_fits_the_page_and_keeps_names_as_text(tmp_path):
    odd = [
        Formulas(
            name, {name: sp.Symbol(name) ** 2 * sp.Function(name)(r) * sp.MatrixSymbol(name, N, 1)}
        )
        for name in HOSTILE + NAMES + IN_TEX
    ]
    source = latex_document([tail_formulas(), *odd])
    assert r"\input" not in source
    (tmp_path / "page.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
