"""Each piece of notation, in a statement that holds only if it is read rightly."""

import pytest
import sympy as sp

import postselect as ps
from postselect.manuscripts.paper import verify_manuscript

PREAMBLE = r"""
\newcommand{\A}{\mathbf{A}} \newcommand\B{{\bf B}} \def\x{\bm{x}} \def\y{\boldsymbol y}
\def\H{\mathbf H} \def\C{\mathbf C} \def\th{\bm\theta} \def\a{\mathbf a} \def\w{\mathbf w}
\def\R{\mathbf R} \def\I{\mathbf I} \def\n{\mathbf n} \def\b{\mathbf b} \def\s{\mathbf s}
\def\pd#1#2{\frac{\partial #1}{\partial #2}}
%ps N, M, K: size
%ps \A, \B: real N x N
%ps \x, \y: real N
%ps \H: real N x M
%ps \C: positive definite N
%ps \th: real M
%ps \a, \w: complex N
%ps \R: complex positive definite N
%ps \sigma: positive
%ps z: complex
%ps \n: normal(\mathbf 0, \sigma^2\I_N)
"""

# Before each "@" stands a declaration, or after "=" an earlier equation.
TRUE = r"""
(\A\B)^{-T} = \A^{-\top}\mathbf{B^{-T}}
\mbox{\boldmath $x$}^T\pmb{y} = \textbf{y}^{\intercal}{\bf x}
||\x-\y||_2^2 = \|\x\|^2 - 2\x^T\y + \lVert \y\rVert^2
\left\|\A\right\|_F^2 = \mathrm{Tr}\,\A^T\A
|\a^H\w|^2 \leq |\a^H\a||\w^H\w|
\sum_{n=0}^{N-1} x[n]y_n = \x^T\y
[\A\B]_{ij} = \sum_{k=1}^N a_{ik}\B_{k,j}
\b_k: real N @ \x^T\sum_{k=1}^2 \b_k = \b_1^T\x + \b_2^T\x
\pd{\x^T\A\x}{\x^T} = \x^T(\A+\A^T)
\frac{\partial^2 \x^T\A\x}{\partial\x\partial\x^T} = \A+\A^T
\pd{\H\th}{\th} = \H
\partial: denominator layout @ \pd{\A\x}{\x} = \A^T
\pd{\w^H\R\w}{\w^*} = \R\w
\nabla: twice by the conjugate @ \nabla_\w \w^H\R\w = 2\R\w
\pd{}{\sigma^2}\ln 2\pi\sigma^2 = \sigma^{-2}
\partial^2\ln\sigma/\partial\sigma^2 = -\sigma^{-2}
\C(t): positive definite N @ \pd{\ln|\C(t)|}{t} = tr(\C^{-1}(t)\pd{\C}{t})
=\y = \H\th+\n @ =\ln p(\y;\th) = -\|\y-\H\th\|^2 @ \nabla_\th\ln p(\y;\th) = 2\H^T\n
=\y = \H\th+\n @ =\hat\th = \H^\dagger\y @ \mathrm{Cov}(\hat\th) = \sigma^2\H^\dagger\H^{\dagger T}
=J(\th) = \|\y-\H\th\|^2 @ \left.\nabla J(\th)\right|_{\th=0} = -2\H^T\y
=\b = \x+\y @ =\y \sim \mathcal N(0,\C) @ E[\b] = \x
\s: complex normal(0,\R) @ E\{\s(t)\s^H(t)\} = \R
v[n]: normal(\mu,\sigma^2) @ \mathrm{var}\Big(\frac1N\sum_{n=0}^{N-1}v[n]\Big) = \sigma^2/N
v: normal(0,1) @ =u = E[v^2] @ v: normal(0,2) @ =u = E[v^4] @ 2u = 24
v: normal(\mu,\sigma^2) @ E(v-\mu)^4 = 3\sigma^4
=\b(u) = [1, e^{ju},\ldots,e^{j(M-1)u}]^T @ \mathbf 1^T\b(2t) = \sum_{m=0}^{M-1}e^{2jmt}
\begin{vmatrix}\A&\B\\ \mathbf 0&\I\end{vmatrix} = |\A|
[a \; b]\,[a, b]^T = a^2+b^2
\max(t,0) = \left\{\begin{array}{ll} t, & \text{if } t> 0\\ 0 & \text{otherwise}\end{array}\right.
\mathrm{vec}(\A\B\C) = (\C^T\otimes\A)\operatorname{vec}\B
\a\a^H\odot\R = \mathrm{diag}(\a)\R\,\mathrm{diag}(\a^*)
\Re\{\R\} + j\Im\{\R\} = \R
\mathrm{Im}\,z = \frac{z-\bar z}{2i}
\lim_{\sigma\to0}(\C+\sigma^2\I)^{-1} = \C^{-1}
\sqrt{t^2} = t, \quad t \ge 0
e^t = 1+t+O(t^2), \quad t\to0
\int_0^1 \frac{dt}{1+t^2} = \frac\pi4
1+2+\cdots+N = {N+1 \choose 2}
\mathcal N(t; 1, \sigma^2) = e^{-(t-1)^2/2\sigma^2}/\sqrt{2\pi\sigma^2}
s: complex function @ \frac{d}{dt}|s(t)|^2 = 2\Re\{s'(t)s^*(t)\}
\mathbf U: orthogonal N @ \|\mathbf U\x\| = \|\x\|
\mathbf{P}\H = \H, \quad\text{where } \mathbf P = \H\H^\dagger
=\hat\sigma^2 = \|\x\|^2/N @ =\mathrm{SNR} = \hat\sigma^4 @ N^2 SNR = (\x^T\x)^2
=\A_i' = i\A @ \A_2' - \A_1' = \A
=\hat\th^{(k)} = k\th @ \hat\th^{(3)} = 3\th
\mathrm{tr}(\H^T\H)^{-1} = \|\H^\dagger\|_F^2, \quad N > M
\C \succeq \frac{\x\x^T}{\x^T\C^{-1}\x}
"""

# After the last "@" stands part of the reason or of the remedy.
DOUBTFUL = r"""
\mathbf{Q}\C = \C\mathbf{Q} @ %ps \mathbf{Q}: real N x M
\|\A\|^2 = \mathrm{tr}(\A^T\A) @ frobenius
\pd{\A\x}{\x} = \A @ numerator layout
\nabla_\w \w^H\R\w = \R\w @ by the conjugate
\pd{\C}{t} = \A @ not declared to depend on t
\R^*\R = \R\R^* @ %ps ^*: adjoint
\A'\x = \x @ %ps ': transpose
\A * \B = \B * \A @ several meanings
1/2\sigma = \sigma/2 @ no clear end
f(t+1) = ft + f @ may be a function
\A(t)\x = t\A\x @ may be a function
{\A\B}^T = \B^T\A^T @ braces do not print
\x_1^T\x_1 = x_1^2 @ may be an entry
u^Tv = v^Tu @ %ps u: real N
\ln(1+\sigma)^2 = 2\ln(1+\sigma) @ inside or outside
\sum_{k=1}^K u_k + v_k = \sum_{k=1}^K (u_k+v_k) @ outside its sum
\sum_k u_k = 1 @ %ps k: 1..N
E[\x\x^T] = \C @ has a law
\H\H = \H\H^T @ a transpose is missing
\A\B \approx \B @ no identity
\nabla_\x \x^T\A\x = 0 @ set to zero
\A\B = \B\A \quad\text{for commuting matrices} @ depends on the words
2\sigma = \gamma @ one side only
\foo{\A} = \A @ \foo is not known
(\A = \B @ brackets do not match
9^{9^{9^9}} = 1 @ above 10,000
"""


def last_finding(tmp_path, parts):
    *before, equation = parts
    lines = [rf"\[{part[1:]}\]" if part[0] == "=" else f"%ps {part}" for part in before]
    path = tmp_path / "paper.tex"
    path.write_text("\n".join([PREAMBLE, *lines, rf"\[{equation}\]"]))
    return verify_manuscript(path)[-1]


@pytest.mark.parametrize("case", TRUE.strip().splitlines())
def test_true_statements_hold(tmp_path, case):
    finding = last_finding(tmp_path, case.split(" @ "))
    assert finding.verdict in ("proved", "agrees"), str(finding)


@pytest.mark.parametrize("case", DOUBTFUL.strip().splitlines())
def test_doubtful_notation_is_unread(tmp_path, case):
    *parts, words = case.split(" @ ")
    finding = last_finding(tmp_path, parts)
    assert finding.verdict == "unread" and words in str(finding), str(finding)


def test_read_latex_gives_the_objects_that_a_user_would_build():
    N, M = sp.symbols("N M", integer=True, positive=True)
    H, C = ps.real_matrix("H", N, M), ps.positive_definite("C", N)
    declare = r"""
        \newcommand{\bH}{\mathbf{H}}
        %ps \bH: real N x M
        \bm{C}: positive definite N
        \sigma: positive
    """
    assert ps.read_latex(r"$\bH^T {\bf C}^{-1} \bH$", declare) == H.T * C.inv() * H
    sigma, t = sp.Symbol("sigma", positive=True), sp.Symbol("t", real=True)
    assert ps.read_latex(r"0.1 t / \sigma^2 \le 3.", declare) == (t / sigma**2 / 10 <= 3)
    assert ps.check(ps.read_latex(r"\mathrm{tr}\,\bH\bH^T = \|\bH\|_F^2", declare))


@pytest.mark.parametrize(
    ("text", "declare", "words"),
    [
        (r"\mathbf{x}^T", "", r"%ps \mathbf{x}: real N"),
        ("AB", "", "may be matrices"),
        ("__import__('os')", "", "script"),
        ("x", "x: quaternion", "declare line 1"),
        (r"x = 1, \quad y = 2", "", "one formula"),
        (None, "", "must be a string"),
    ],
)
def test_read_latex_refuses_with_a_remedy(text, declare, words):
    with pytest.raises(ps.InputError) as error:
        ps.read_latex(text, declare)
    assert words in str(error.value)
