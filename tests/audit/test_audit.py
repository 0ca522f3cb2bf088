import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from click.testing import CliRunner

import postselect as ps
from postselect.audit import detection, simulation
from postselect.audit.cases import GENERAL
from postselect.audit.unbiasedness import laplace_median, locally_unbiased, uniform_midrange
from postselect.cli import main
from postselect.symbolic.matrices.trees import children, is_matrix, raw, with_children
from postselect.symbolic.special import LogFunction

ROOT = Path(__file__).parents[2]
NOT_GENERAL = {
    "VII-D-ranking",
    "VIII-lowest-bound",
    "lepski-neighbours",
    "lepski-confidence-radius",
}
REFUTED = NOT_GENERAL | {
    *("6", "57", "63", "65", "79", "theorem-1", "theorem-2", "remark-6", "before-72", "before-77"),
    *("VII-D-validity", "VII-D-extremes"),
}


def verdicts(page):
    return re.findall(r"^\| (\S+) \| ([a-z ]+) \|", page, re.M)


def test_the_whole_audit(tmp_path):
    """One test, so that the audit runs once however the tests are spread over workers."""
    page = tmp_path / "audit.md"
    run = CliRunner().invoke(main, ["verify", "--json", "--markdown", str(page)])
    rows = json.loads(run.stdout)
    assert [row["id"] for row in rows if not row["as_expected"]] == []
    assert run.exit_code == 0
    entries = {row["id"]: row for row in rows}
    assert len(entries) == len(rows)
    assert [int(id) for id in entries if id.isdigit()] == list(range(1, 105))
    assert {f"remark-{k}" for k in range(1, 7)} | {"claim-1", "claim-2"} < set(entries)
    assert {id for id, row in entries.items() if row["verdict"] == "refuted"} == REFUTED
    for id in REFUTED:
        assert entries[id]["counterexample"]
        assert entries[id]["correction"]["verdict"] in ("proved", "agrees")
    for id, row in entries.items():
        if row["verdict"] == "definition":
            assert row["implemented_by"].startswith("postselect.")
            assert ".audit." not in row["implemented_by"] or id in ("2", "55")
        elif id.isdigit() and int(id) < 80:
            assert len(row["tried"]) > 1
    assert entries["63"]["tried"][0]["lhs"].startswith("0.39429")
    assert "4.64394" in entries["VII-D-ranking"]["tried"][0]["rhs"]
    # In Figure 2's setting the normalized bound is 2 + 10e⁻⁴/(1 + 4e⁻⁴)², by hand.
    (msnl,) = (
        t for t in entries["VII-D-validity"]["tried"] if re.match("MSNL.*λ = 0", t["problem"])
    )
    assert msnl["verdict"] == "refuted"
    assert float(msnl["rhs"]) == pytest.approx(
        2 + 10 * np.exp(-4) / (1 + 4 * np.exp(-4)) ** 2, 1e-5
    )
    stale = "run: postselect verify --markdown docs/audit.md"
    stored = verdicts((ROOT / "docs" / "audit.md").read_text("utf-8"))
    assert stored == verdicts(page.read_text("utf-8")), stale
    assert stored == [(row["id"], row.get("label", row["verdict"])) for row in rows]
    assert {id for id, verdict in stored if verdict == "does not generalise"} == NOT_GENERAL
    assert len({entries[id]["finding"] for id in REFUTED - NOT_GENERAL}) == 6
    assert "12 refuted (6 distinct findings)" in page.read_text("utf-8")


def test_an_error_that_bounds_and_risks_share_is_caught(monkeypatch):
    right = simulation.results
    monkeypatch.setattr(
        simulation,
        "results",
        lambda *key: [SimpleNamespace(matrix=7 * result.matrix) for result in right(*key)],
    )
    (validity,) = (claim for claim in simulation.CLAIMS if claim.id == "VII-D-validity")
    assert [aside.check().verdict for aside in validity.asides] == ["refuted"] * 2


def test_the_counterexamples_have_their_known_values():
    assert laplace_median() == (sp.Rational(23, 36), sp.Rational(2, 3))
    assert uniform_midrange(2) == (sp.Rational(1, 10), sp.Rational(1, 9))


@pytest.mark.parametrize("bench", GENERAL.values(), ids=list(GENERAL))
def test_the_corrections_use_an_estimator_that_meets_their_condition(bench):
    error, vartheta = locally_unbiased(bench, "selective", 1), bench.vartheta("selective", 1)
    score = bench.score("selective", 1, vartheta)
    A, B = bench.A("selective", 1, vartheta), bench.B("selective", 1, vartheta)
    cross = bench.given(1, lambda x: error(x)[:, :, None] * score(x)[:, None, :])
    np.testing.assert_allclose(bench.given(1, error), 0, atol=1e-8)
    np.testing.assert_allclose(cross, -np.linalg.solve(A, B), atol=1e-8)


def changes(node):
    """A sign, a power of σ, a degree of freedom or a transpose, at this node."""
    if isinstance(node, sp.Add):
        for k, term in enumerate(node.args):
            flipped = raw(sp.MatMul, sp.S.NegativeOne, term) if is_matrix(term) else -term
            yield "sign", with_children(node, [*node.args[:k], flipped, *node.args[k + 1 :]])
    if node.is_Pow and node.base == detection.sigma:
        yield "sigma", node * detection.sigma
    if isinstance(node, LogFunction):
        yield "df", node.func(node.args[0], node.args[1] + 1, *node.args[2:])
    if isinstance(node, sp.Transpose):
        yield "transpose", node.arg


def mutants(node, seen):
    """One change at a time, at the first occurrence of each subexpression."""
    if node in seen:
        return
    seen.add(node)
    yield from changes(node)
    parts = children(node)
    for k, part in enumerate(parts):
        for kind, mutant in mutants(part, seen):
            yield kind, with_children(node, [*parts[:k], mutant, *parts[k + 1 :]])


def formulas():
    for claim in detection.CLAIMS:
        for name, row in (claim.on or {}).items():
            if isinstance(row, tuple):
                yield pytest.param(claim, row, id=f"{claim.id}, {name}")


def at_one_point(expr):
    """In float64, without the checker. None if the shapes do not fit."""
    d, rng = detection, np.random.default_rng(1)
    H, root = rng.normal(size=(5, 2)), rng.normal(size=(5, 5))
    values = {d.H: H, d.P: np.eye(5) - H @ np.linalg.pinv(H), d.Sigma: root @ root.T}
    values |= {v: rng.normal(size=5) for v in (d.x, d.theta, d.mu, d.phi)}
    try:
        return ps.lambdify([*values, d.sigma, d.gamma], expr)(*values.values(), 1.3, 2.5)
    except (ValueError, TypeError):
        return None


@pytest.mark.parametrize(("claim", "row"), list(formulas()))
def test_every_mutation_that_alters_a_formula_of_section_vii_is_refuted(claim, row):
    printed, derived = claim.sides(row)
    whole = [("sign", -printed), ("sigma", printed * detection.sigma)]
    if is_matrix(printed):
        whole.append(("transpose", sp.Transpose(printed)))
    original, altered = at_one_point(printed), 0
    # A sign changed inside N − M would leave negative degrees of freedom, and no value at all.
    for kind, mutant in [*whole, *mutants(printed, {detection.r + k for k in (0, 2, 4)})]:
        changed = at_one_point(mutant)
        fits = changed is not None and np.shape(changed) == np.shape(original)
        if fits and np.allclose(changed, original, rtol=1e-10, atol=0):
            continue
        altered += 1
        assert ps.check(mutant, derived, seconds=60).verdict == "refuted", (kind, mutant)
    assert altered >= 2
