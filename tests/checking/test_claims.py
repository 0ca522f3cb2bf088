import json
from pathlib import Path

import pytest
import sympy as sp
from click.testing import CliRunner

import postselect as ps
from postselect.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_claims.py"
HEAD = "import sympy as sp, postselect as ps\nx = sp.Symbol('x')\n"
x = sp.Symbol("x")


def run(*args):
    return CliRunner().invoke(main, ["verify", *map(str, args)])


def test_findings_are_true_only_when_as_expected():
    right, wrong = ps.Claim("a", (x + 1) ** 2, x**2 + 2 * x + 1), ps.Claim("b", x**2, x)
    assert ps.verify([right]) and right.check()
    findings = ps.verify([right, wrong])
    assert not findings and not wrong.check()
    assert findings["b"].verdict == "refuted" and x in findings[1].counterexample
    assert "Not as expected: b" in repr(findings)
    assert ps.verify(ps.Claim("b", x**2, x, expect="refuted", correction=right))
    assert not ps.verify(ps.Claim("c", x, 1, expect="refuted", correction=wrong))


def test_the_worst_case_decides():
    finding = ps.Claim(1, lambda n: n**2, lambda n: 2 * n, on={"two": 2, "three": 3}).check()
    assert finding.verdict == "refuted" and finding.counterexample == {"case": "three"}


@pytest.mark.parametrize(
    "bad",
    [
        lambda: ps.Claim(x, x),
        lambda: ps.Claim("1"),
        lambda: ps.Claim("1", x, x, expect="true"),
        lambda: ps.Claim("1", x, x, tolerence=1),
        lambda: ps.Claim("1", defines="postselect.nothing").check(),
        lambda: ps.verify([ps.Claim("1", "x", "x")]),
        lambda: ps.verify([ps.Claim("1", x, x)] * 2),
        lambda: ps.verify([]),
    ],
)
def test_bad_claims_are_refused(bad):
    with pytest.raises(ps.InputError):
        bad()


def test_the_example():
    done = run(EXAMPLE, "--json")
    rows = json.loads(done.stdout)
    assert done.exit_code == 0
    assert [row["verdict"] for row in rows] == ["proved", "proved", "agrees", "refuted"]


def test_a_surprise_fails_the_command_and_text_stays_text(tmp_path):
    file, page = tmp_path / "claims.py", tmp_path / "page.md"
    file.write_text(HEAD + "one = ps.Claim('a|b', sp.sqrt(x**2), x, says='<b>*')\n")
    done = run(file, "--markdown", page)
    assert done.exit_code == 1 and "counterexample: x = -" in done.stdout
    assert r"| a\|b | refuted | \<b>\* |" in page.read_text("utf-8")


def test_mistakes_take_one_line(tmp_path):
    (file := tmp_path / "empty.py").write_text(HEAD)
    assert "names no ps.Claim" in run(file).stderr
    assert "names no entry: 9" in run(EXAMPLE, "--only", "9").stderr
