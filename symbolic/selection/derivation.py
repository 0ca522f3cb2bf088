"""One candidate's formulas under one interpretation, and how to show them as a paper would."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import sympy as sp

from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.trees import free, nodes, replaced
from postselect.symbolic.models.model import Model
from postselect.symbolic.printing import Formulas
from postselect.symbolic.selection import interpretations
from postselect.symbolic.selection.interpretations import Jet, ScoreMoments, has_affine_score
from postselect.symbolic.special import (
    LogAddExp,
    LogFunction,
    Ncx2LogCdf,
    Ncx2LogPdf,
    Ncx2LogSf,
    as_paper,
)

_LAMBDA = sp.Symbol("lambda")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LATEX = {
    "∇²": r"\nabla^2", "∇": r"\nabla", "log ": r"\log ", "π": r"\pi", "α": r"\alpha",
    "μ": r"\boldsymbol{\mu}", "Σ": r"\boldsymbol{\Sigma}", "E[": r"\operatorname{E}[",
    "Cov[": r"\operatorname{Cov}[", "|": r"\mid", "Ψ": r"\Psi", "A": r"\mathbf{A}",
    "B": r"\mathbf{B}", "ϑ": r"\boldsymbol{\vartheta}",
}  # fmt: skip


class Named(sp.MatrixSymbol):
    """A matrix that stands for something defined elsewhere, such as ∇log π₁."""

    def _latex(self, printer: Any) -> str:
        text = re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found[0]], self.name)
        return re.sub("[₀-₉]+", lambda found: f"_{{{_digits(found[0])}}}", text)


def _digits(subscript: str) -> str:
    return "".join(str(ord(letter) - ord("₀")) for letter in subscript)


@dataclass(frozen=True)
class RegionFormulas:
    """log f = log f_k − log Z_k on region k, up to a constant, and what follows from it.

    The last three fields are None where the rule has no closed form. A and B are written in `mu`
    and `Sigma`, the mean and covariance of the data given the selection; `conditional_mean` and
    `conditional_covariance` give those in φ.
    """

    k: int
    interpretation: str
    model: Model
    truth: Model
    closed_log_pi: sp.Expr | None
    closed_log_p: sp.Expr | None
    """As a function of the mean of a Gaussian truth."""
    log_minima: tuple[Any, ...] | None
    """Of the other candidates."""

    @property
    def data(self) -> Any:
        return self.model.data

    @property
    def params(self) -> Any:
        return self.model.params

    def _label(self, letter: str) -> str:
        return letter + str(self.k).translate(_SUBSCRIPTS)

    def _named_jet(self, letter: str, arguments: tuple[Any, ...], size: Any) -> Jet:
        name = {"π": "pi", "α": "alpha"}.get(letter, letter)
        labels = (
            sp.Symbol(argument.name, real=True) if argument.is_Matrix else argument
            for argument in arguments
        )
        value = sp.log(sp.Function(f"{name}_{self.k}", positive=True)(*labels))
        label = self._label(letter)
        return Jet(value, Named(f"∇log {label}", size, 1), Named(f"∇²log {label}", size, size))

    def _jet_of(self, expr: sp.Expr) -> Jet:
        if not self.model.blocks:
            return Jet(expr, self.model.score, self.model.hessian)
        return Jet.of(expr, self.params)

    @cached_property
    def log_pi(self) -> Jet:
        """log π_k of (11), with its gradient and Hessian."""
        if self.closed_log_pi is not None:
            return self._jet_of(self.closed_log_pi)
        if not self.model.blocks:
            return self._jet_of(sp.log(sp.Symbol(f"pi_{self.k}", positive=True)))
        return self._named_jet("π", self.model.blocks, self.model.score.rows)

    @cached_property
    def log_floor(self) -> sp.Expr:
        """log Σ_{l≠k} min π_l of (34); the sum is the symbol c_k where it has no closed form."""
        if self.log_minima is None:
            return sp.log(sp.Symbol(f"c_{self.k}", positive=True))
        return reduce(LogAddExp, self.log_minima, -sp.oo)

    @cached_property
    def log_z(self) -> Jet:
        """log Z_k: zero, log α_k or log π_k."""

        def normaliser(log_pi: sp.Expr) -> sp.Expr:
            return interpretations.log_normaliser(self.interpretation, log_pi, self.log_floor)

        if self.closed_log_pi is None and self.model.blocks and self.interpretation != "naive":
            return Jet(*map(simplify, self.log_pi.through(normaliser)))
        return self._jet_of(normaliser(self.log_pi.value))

    @cached_property
    def log_pdf(self) -> sp.Expr:
        return simplify(self.model.log_pdf) - self.log_z.value

    @cached_property
    def score(self) -> Any:
        return _minus(self.model.score, self.log_z.gradient)

    @cached_property
    def hessian(self) -> Any:
        return _minus(self.model.hessian, self.log_z.hessian)

    @property
    def mu(self) -> Any:
        return Named(self._label("μ"), self.data.rows, 1)

    @property
    def Sigma(self) -> Any:
        return Named(self._label("Σ"), self.data.rows, self.data.rows)

    @cached_property
    def _score_moments(self) -> ScoreMoments:
        if has_affine_score(self.model):
            return interpretations.affine_score_moments(self.model, self.mu, self.Sigma)
        size, given = self.model.score.rows, f"log {self._label('f')} | Ψ = {self.k}]"
        return ScoreMoments(
            Named(f"E[∇{given}", size, 1),
            Named(f"Cov[∇{given}", size, size),
            Named(f"E[∇²{given}", size, size),
        )

    @cached_property
    def _information(self) -> tuple[Any, ...]:
        if not self.model.blocks:
            return self.model.hessian, self.model.hessian
        return tuple(map(simplify, interpretations.information(self._score_moments, self.log_z)))

    @property
    def A(self) -> Any:
        """(56), at any θ."""
        return self._information[0]

    @property
    def B(self) -> Any:
        """(59), at any θ."""
        return self._information[1]

    @cached_property
    def B_at_pseudo_true(self) -> Any:
        """B where the mean score vanishes, as in (103)."""
        return simplify(self._score_moments.covariance)

    @cached_property
    def _conditional_moments(self) -> tuple[Any, ...]:
        if not has_affine_score(self.truth):
            return None, None
        free_mean = interpretations.free_mean(self.truth)
        mean = free_mean.params
        if self.closed_log_p is None:
            log_p = self._named_jet("p", free_mean.blocks, mean.rows)
        else:
            log_p = Jet.of(self.closed_log_p, mean)
        moments = interpretations.conditional_moments(mean, self.truth.cov, log_p)
        at_truth = {} if mean == self.truth.mean else {mean: self.truth.mean}
        return tuple(simplify(replaced(replaced(m, at_truth), self._as_phi)) for m in moments)

    @cached_property
    def _as_phi(self) -> dict[Any, Any]:
        """New names for the truth's parameters where the candidate uses the same ones."""
        taken = {block.name for block in self.model.blocks}
        return subscripted([block for block in self.truth.blocks if block.name in taken], "true")

    @property
    def phi(self) -> Any:
        """The symbols of the true parameters, in the conditional moments."""
        return replaced(sp.sympify(self.truth.params), self._as_phi)

    @property
    def conditional_mean(self) -> Any:
        """μ of (94); None unless the truth is Gaussian with a known covariance."""
        return self._conditional_moments[0]

    @property
    def conditional_covariance(self) -> Any:
        """Σ of (104), on the same terms."""
        return self._conditional_moments[1]

    @cached_property
    def formulas(self) -> Formulas:
        """All of it for reading: long parts are named, and log tails show as the paper's F_r."""
        size = self.model.score.rows
        rows: dict[Any, Any] = {"log f": self.log_pdf}
        where: dict[Any, Any] = {}
        if self.model.blocks:
            brief = self.log_z
            if self.closed_log_pi is not None and self.closed_log_pi.has(*self.model.blocks):
                letter = {"normalized": "α", "selective": "π"}.get(self.interpretation)
                if letter:
                    brief = self._named_jet(letter, self.model.blocks, size)
                    where = {brief.gradient: self.log_z.gradient, brief.hessian: self.log_z.hessian}
            A, B = map(simplify, interpretations.information(self._score_moments, brief))
            hessian = _minus(self.model.hessian, brief.hessian)
            rows |= {"score": self.score, "Hessian": hessian, "A": A, "B": B}
            rows["B at the pseudo-true θ"] = self.B_at_pseudo_true
            if has_affine_score(self.model) and self.conditional_mean is not None:
                where |= {self.mu: self.conditional_mean, self.Sigma: self.conditional_covariance}
        names = self._noncentralities([*rows.values(), *where.values()])

        where = {name: replaced(expr, names) for name, expr in where.items()}
        ratios, meanings = _name_ratios(list(where.values()))
        where = {name: replaced(expr, ratios) for name, expr in where.items()} | meanings

        def readable(expr: Any) -> Any:
            plain = as_paper(replaced(expr, names), cdf_differences=True)
            return simplify(replaced(plain, {sp.log(1, evaluate=False): sp.S.Zero}))

        return Formulas(
            f"Candidate {self.k}, {self.interpretation} interpretation",
            {name: readable(expr) for name, expr in rows.items()},
            {name: readable(expr) for name, expr in where.items()}
            | {name: expr for expr, name in names.items()},
        )

    def _noncentralities(self, exprs: list[Any]) -> dict[Any, Any]:
        tails = Ncx2LogCdf | Ncx2LogSf | Ncx2LogPdf
        found = {n.args[-1] for expr in exprs for n in nodes(expr) if isinstance(n, tails)}
        found = _unbound(found, exprs)
        assumed = [nc for nc in sp.ordered(found) if nc.has(*self.model.blocks)]
        actual = [nc for nc in sp.ordered(found) if free(nc) & free(self.phi)]
        names = dict(zip(actual, [_LAMBDA], strict=False))
        return names | dict(zip(assumed, [sp.Symbol(f"lambda_{self.k}")], strict=False))


def _unbound(parts: set[Any], exprs: list[Any]) -> set[Any]:
    """The parts that hold no index of a sum, and so can be named outside it."""
    outside = frozenset().union(*map(free, exprs))
    return {part for part in parts if free(part) <= outside}


def _name_ratios(exprs: list[Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """A letter for each ratio of tails: what replaces it and its powers, and what it stands for."""
    found = {
        n for expr in exprs for n in nodes(expr) if isinstance(n, sp.exp) and n.has(LogFunction)
    }
    taken = {str(symbol) for expr in exprs for symbol in free(expr)}
    letters = (sp.Symbol(letter) for letter in "abcdghuvw" if letter not in taken)
    names: dict[Any, Any] = {}
    meanings: dict[Any, Any] = {}
    for power in sorted(
        _unbound(found, exprs), key=lambda n: (n.has(_LAMBDA), len(nodes(n)), str(n))
    ):
        degree, ratio = power.args[0].primitive()
        # Twice a density is the paper's difference of two cdfs.
        scale = 2 if ratio.has(Ncx2LogPdf) else 1
        meaning = scale * sp.exp(ratio)
        if letter := meanings.get(meaning) or next(letters, None):
            meanings[meaning], names[power] = letter, (letter / scale) ** degree
    return names, {letter: meaning for meaning, letter in meanings.items()}


def subscripted(symbols: Collection[Any], label: Any) -> dict[Any, Any]:
    """A copy of each Symbol and MatrixSymbol, with a subscript; also in the matrices' sizes."""
    copies = {
        s: sp.Symbol(f"{s.name}_{label}", **s.assumptions0) for s in symbols if not s.is_Matrix
    }
    return copies | {
        s: sp.MatrixSymbol(f"{s.name}_{label}", *(copies.get(size, size) for size in s.shape))
        for s in symbols
        if s.is_Matrix
    }


def _minus(left: Any, right: Any) -> Any:
    return left if left.rows == 0 else simplify(sp.MatAdd(left, -right))


def assumed_pdfs() -> Formulas:
    """(15), (19) and (26), for K candidates."""
    count = sp.Symbol("K", integer=True, positive=True)
    names = {"naive": "f_I", "normalized": "f_II", "selective": "f_III"}
    return Formulas(
        "The assumed pdfs",
        {sp.Symbol(name): interpretations.assumed_pdf(key, count) for key, name in names.items()},
    )
