"""Whole manuscripts: displays, macros, files, directions, the report and the limits."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import postselect as ps
from postselect.cli import main
from postselect.manuscripts.paper import verify_manuscript

EXAMPLE = Path(__file__).parents[2] / "examples" / "beamformer.tex"


@pytest.fixture
def findings(tmp_path):
    def run(text, declare=None, **files):
        for name, content in {"paper": text, **files}.items():
            (tmp_path / f"{name}.tex").write_text(content, "utf-8")
        (tmp_path / "paper.ps").write_text(declare or "")
        found = verify_manuscript(tmp_path / "paper.tex", declare and tmp_path / "paper.ps")
        return {finding.id: finding for finding in found}

    return run


def verdicts(found):
    return {name: each.verdict.replace("agrees", "proved") for name, each in found.items()}


def test_the_command_names_the_step_and_the_repair(tmp_path):
    path = tmp_path / "typo.tex"
    text = EXAMPLE.read_text().replace(r"p + \frac{\sigma^2}{M}", r"p - \frac{\sigma^2}{M}")
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    result = CliRunner().invoke(main, ["verify", str(path), "--json", "--only", "eq:power"])
    (found,) = json.loads(result.stdout)
    assert result.exit_code == 1
    assert (found["id"], found["line"], found["verdict"]) == ("eq:power", 40, "refuted")
    assert found["step"] == 2 and "sign" in found["repair"]


@pytest.mark.parametrize(
    "display",
    [
        r"$$(a+b)^2 = a^2+2ab+b^2$$",
        r"\begin{eqnarray}(a+b)^2 &=& a^2 + {} \\ && + 2ab \nonumber\\[2pt] && +b^2.\end{eqnarray}",
        r"\begin{multline*}(a+b)^2 = \bigl(a \\ + b\bigr) \times \\ \times (a+b)\end{multline*}",
        r"\begin{equation}\begin{split}&(a+b)^2 \\ &\quad= a(a+2b)+b^2\end{split},\end{equation}",
        r"\begin{align}a(b+c) &\overset{(a)}{=} ab+ac && \text{(by expanding)}\end{align}",
        r"\def\be{\begin{equation}}\def\ee{\end{equation}} \be a+b = b+a % +c" + "\n" + r"\ee",
        r"\newenvironment{m}{\[}{\]} \begin{m} \left. a+b \right. = b+a \end{m}",
        r"\newcommand{\p}[2][2]{(#2)^{#1}} \[\p{a+b}\p[1]{a+b} = (a+b)^3\]",
        r"\def\q(#1,#2){\frac{#1}{#2}} \let\old\q \def\q{0} \[\old(a,b) b = a + \q\]",
        r"\DeclareMathOperator*{\Ln}{ln} \DeclarePairedDelimiter\m|| \[\Ln\m*{-1} = 0\]",
        r"\newif\ifold \ifold \[1=2\] \else \[1=1\] \fi \iffalse\[1=3\]\fi",
        r"\begin{verbatim}\[1=2\]\end{verbatim} 5\% \verb|$$| $a$$b$ \[1=1\] \end{document}\[1=2\]",
        r"\def\c{1} \begin{document} {\def\c{2}} \[\c = 1\]",
    ],
)
def test_each_layout_is_one_true_equation(findings, display):
    assert list(verdicts(findings(display)).values()) == ["proved"]


def test_rows_are_equations_and_labels_cut_a_chain(findings):
    found = findings(r"""\begin{align}
        u &= a+b, & v &= a-b \\
        uv &= a^2-b^2 \label{first} \\
           &= (a-b)^2 \label{second} \\
        -u &= -a-b
        %ps skip
        \\ u &= v
    \end{align}""")
    expected = {"2": "definition", "first": "proved", "second": "refuted", "5": "proved"}
    assert verdicts(found) == expected | {"7": "skipped"}


def test_definitions_carry_forward_until_what_they_rest_on_changes(findings):
    found = findings(r"""\[ c = 2a + 1 \]
        \[ u := 2c \]
        \[ c := a \]
        \[ u - 2c = 0 \label{stale} \]
        \[ w = \arg\max_t t \]
        \[ 2w = a \label{lost} \]""")
    assert [found[name].verdict for name in ("stale", "lost")] == ["unread"] * 2
    assert "changed at line 3" in found["stale"].reason and "line 5" in found["lost"].reason
    found = findings(r"\[ cc = 4a^2 + 4a + 1 \label{early} \] where \[ c = 2a + 1 \]")
    assert found["early"].verdict == "proved"


def test_a_reviewer_declares_from_outside(findings):
    text = r"""Let $\bx \in \mathbb{C}^{2N}$.
        \[ \bx^T\bx = \bx^H\bx \label{real} \]
        \[ \bx^T\bx = \bx^H\bx \label{complex} \]
        \[ \bx^H\bx = 1 \]
        \[ \|\bx\|^4 = 1 \label{unit} \]
        \[ \bx = 2\bx \label{update} \]"""
    macro = r"\newcommand{\bx}{\mathbf{x}}"
    assert findings(macro + text)["real"].declare == (r"%ps \mathbf{x}: complex 2N",)
    lines = [macro, r"\bx: real 2N", "% a note", "skip update", "assume 4", "from complex"]
    found = findings(text, "\n".join([*lines, r"%ps \bx: complex 2N"]))
    assert list(verdicts(found).values()) == ["proved", "refuted", "skipped", "proved", "skipped"]
    with pytest.raises(ps.InputError, match="paper.ps line 1: no equation has the label"):
        findings(text, "skip absent")


def test_files_are_taken_in_only_from_the_folder(findings):
    found = findings("\\input{part}\n\\input{../other}\n\\input absent ", part="\n\\[1=1\\]")
    assert verdicts(found) == {"part.tex:2": "proved", "2": "unread", "3": "unread"}
    assert "outside" in found["2"].reason and "not found" in found["3"].reason


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"\def\a{\a} \[\a = 1\]", "calls itself"),
        (r"\def\a#1{\a{#1#1}} \[\a{x} = 1\]", "calls itself"),
        (r"\input{paper}", "takes in itself"),
        (r"\[" + "(" * 5000 + "1" + ")" * 5000 + r"=1\]", "nested"),
        (r"\[" + "{" * 5000 + "1" + "}" * 5000 + r"=1\]", "nested"),
        (r"\[" + r"\hat" * 5000 + r" x=1\]", "nested"),
        (r"\[" + "1+" * 20_000 + r"1=1\]", "20,000 tokens"),
        ("x" * 2_000_001, "larger than"),
    ],
    ids=range(8),
)
def test_input_past_a_limit_is_refused(findings, text, words):
    with pytest.raises(ps.LimitError, match=words):
        findings(text)


def test_the_report_holds_no_control_characters(findings):
    (found,) = findings("\\[ 1 = \x1b[2J] \\label{\x1b]0;x} \\]").values()
    assert found.verdict == "unread" and "\x1b" not in str(found)
