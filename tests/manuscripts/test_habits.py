"""Habits of authors that a literal reading would misjudge."""

import pytest

from postselect.manuscripts.paper import verify_manuscript

DECLARED = r"""
\def\H{\mathbf{H}} \def\C{\mathbf{C}} \def\I{\mathbf{I}} \def\t{\bm\theta}
\def\u{\mathbf{u}} \def\w{\mathbf{w}} \def\x{\mathbf{x}} \def\v{\mathbf{v}} \def\N{\mathcal{N}}
%ps \H: real N x M
%ps \C: positive definite N
%ps \u: real N
%ps \t: real M
%ps \sigma: positive
%ps \w: normal(\mathbf{0}, \sigma^2\I_N)
"""


@pytest.fixture
def last(tmp_path):
    def run(text):
        path = tmp_path / "paper.tex"
        path.write_text(DECLARED + "".join(rf"\[{each} \]" for each in text.split(";;")))
        return verify_manuscript(path)[-1]

    return run


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (r"\x = \H\t + \v, \quad \v \sim \N(0, \C) ;; E[\x] = \H\t", "holds"),
        (r"\x = \H\t + \v, \quad \v \sim \N(0, \C) ;; E[\x] = 2\H\t", "refuted"),
        (r"\x = \v + \bm{z} ;; \v \sim \N(\u, \C), \bm{z} \sim \N(0, \C) ;; E[\x] = \u", "holds"),
        (r"\C^+ = \C - \C(\C + \I)^{-1}\C ;; (\C^+)^{-1} = \C^{-1} + \I", "holds"),
        (r"E[\w^T\w] = \operatorname{tr}\C, \quad \w \sim \N(0, \C)", "holds"),
        (r"a^2 \le a, \quad a \sim \mathcal{U}(0, 1)", "unread"),
        (r"\x = \H\t + \u ;; \x \sim \N(\H\t, \C) ;; \x - \u = \H\t", "holds"),
        (r"\H^+ = (\H^T\H)^{-1}\H^T", "holds"),
        (r"\u^+ = \u - \C\u", "unread"),
        (r"\x = \H\t + \w ;; \nabla_{\t}(E[\x^T\x] + \t^T\t) = 2\H^T\H\t + 2\t", "holds"),
        (
            r"\mathbf{S} = E[\w\w^T] = \sigma^2\I ;; \partial_\sigma \mathbf{S} = \sigma\I",
            "refuted",
        ),
        (r"E(\u^T\w)^2 = \sigma^2\|\u\|^2", "unread"),
        (r"E\|\w\|^2 = N\sigma^2", "holds"),
        (r"\H^T\H\t = \H^T\u", "unread"),
        (r"\pi^2/6 = 1.645", "unread"),
        (r"\pi^2/6 = 1.654", "refuted"),
        (r"\u^T\C\u \le \lambda_{\max}(\C)\|\u\|^2", "holds"),
        (r"\u^T\C\u \le \lambda_{\min}(\C)\|\u\|^2", "refuted"),
        (r"\|\H\t\|_2 \le \|\H\|_2\|\t\|_2", "holds"),
        (r"\|\H\|_2 = \|\H\|_F", "refuted"),
        (r"\|\u\|_\infty \le \|\u\|_2 \le \sqrt{N}\|\u\|_\infty", "holds"),
        (r"\|\u\|_1 \le \sqrt{N}\|\u\|_\infty", "refuted"),
    ],
)
def test_the_last_display_gets_its_verdict(last, text, verdict):
    found = last(text)
    assert found.verdict in (("proved", "agrees") if verdict == "holds" else (verdict,)), found


def test_the_report_shows_the_conditions(last):
    assert "a ≥ 0" in last(r"|a| = a, \quad a \ge 0").notes
