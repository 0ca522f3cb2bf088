"""One candidate's formulas under one interpretation, and how to show them as a paper would."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import sympy as sp

from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.trees import free, nodes, replaced
from postselect.symbolic.models.model import Model
from postselect.symbolic.noncentral_f import NcfLogCdf, NcfLogSf
from postselect.symbolic.printing import Formulas, text
from postselect.symbolic.selection import interpretations, subspace
from postselect.symbolic.selection.interpretations import Jet, ScoreMoments, has_affine_score
from postselect.symbolic.selection.names import INTERPRETATIONS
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
    "MCRB": r"\mathbf{MCRB}",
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
        if isinstance(self.model.score, sp.BlockMatrix) and not expr.has(*self.model.blocks):
            size = self.model.score.rows  # Blocks of zeros would show in the formulas.
            return Jet(expr, sp.ZeroMatrix(size, 1), sp.ZeroMatrix(size, size))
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
            rows |= self._solutions(brief, A)
            if has_affine_score(self.model) and self.conditional_mean is not None:
                where |= {self.mu: self.conditional_mean, self.Sigma: self.conditional_covariance}
        names = self._noncentralities([*rows.values(), *where.values()])

        where = {name: replaced(expr, names) for name, expr in where.items()}
        ratios, meanings = _name_ratios(list(where.values()), self._letters(rows, where))
        rows = {name: replaced(replaced(expr, names), ratios) for name, expr in rows.items()}
        where = {name: replaced(expr, ratios) for name, expr in where.items()} | meanings

        def readable(expr: Any) -> Any:
            plain = as_paper(expr, cdf_differences=True)
            return simplify(replaced(plain, {sp.log(1, evaluate=False): sp.S.Zero}))

        rows, where = ({n: readable(e) for n, e in part.items()} for part in (rows, where))
        where |= {name: expr for expr, name in names.items()}
        where |= subspace.definitions(sp.Tuple(*rows.values(), *where.values()))
        return Formulas(f"Candidate {self.k}, {self.interpretation} interpretation", rows, where)

    def _solutions(self, log_z: Jet, A: Any) -> dict[str, Any]:
        """The estimate, the pseudo-true vector and the MCRB, for a Gaussian with a linear mean."""
        theta, curvature = self.model.params, self.model.hessian
        linear = has_affine_score(self.model) and free(curvature).isdisjoint(self.model.blocks)
        if not linear or not isinstance(theta, sp.MatrixSymbol):
            return {}
        # The score is zero where θ equals this.
        at_zero = replaced(self.model.score, {theta: sp.ZeroMatrix(*theta.shape)})
        root = simplify(sp.Inverse(curvature) * sp.MatAdd(log_z.gradient, -at_zero))
        solves = f" solves {text(theta)}" * any(
            s == theta or isinstance(s, Named) for s in free(root)
        )
        name, true = INTERPRETATIONS[self.interpretation].upper(), self._label("ϑ")
        rows = {f"{name} estimate{solves}": root}
        bound, B = self._label("MCRB"), self.B_at_pseudo_true
        if self._is_correctly_specified():
            return rows | {f"pseudo-true {true}": self.phi, bound: sp.Inverse(B)}
        bound = f"at {text(theta)} = {true}, {bound}" if solves else bound
        return rows | {
            f"pseudo-true {true}{solves}": replaced(root, {self.data: self.mu}),
            bound: sp.MatMul(sp.Inverse(A), B, sp.Inverse(A)),
        }

    def _is_correctly_specified(self) -> bool:
        """Whether the assumed pdf at θ = φ is the true one on this region, as in (98)."""
        if self.interpretation != "selective" or self.closed_log_pi is None:
            return False
        theta, phi = self.model.params, self.truth.params
        if not isinstance(phi, sp.MatrixSymbol) or phi.shape != theta.shape:
            return False
        assumed = sp.Tuple(self.model.log_pdf, self.closed_log_pi)
        true = sp.Tuple(self.truth.log_pdf, self.closed_log_p)
        return bool(canonical(replaced(assumed, {theta: phi})) == canonical(true))

    def _letters(self, *parts: dict[Any, Any]) -> tuple[Iterator[Any], Iterator[Any]]:
        """Unused letters for the ratios in θ and for those in φ. No two blocks share the latter."""
        taken = {str(s) for part in parts for expr in part.values() for s in free(expr)}
        taken |= {self._label(c) for c in "cd" if f"{c}_{self.k}" in taken}

        def unused(letters: str, suffix: str) -> Iterator[Any]:
            names = (f"{c}{n or ''}{suffix}" for n in itertools.count() for c in letters)
            return (sp.Symbol(name) for name in names if name not in taken)

        own = "gh" if self.interpretation == "normalized" else "ab"
        return unused(own, ""), unused("cd", self._label(""))

    def _noncentralities(self, exprs: list[Any]) -> dict[Any, Any]:
        tails = Ncx2LogCdf | Ncx2LogSf | Ncx2LogPdf | NcfLogCdf | NcfLogSf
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


def _name_ratios(
    exprs: list[Any], letters: tuple[Iterator[Any], Iterator[Any]]
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """A letter for each ratio of tails: what replaces it and its powers, and what it stands for."""
    found = {
        n for expr in exprs for n in nodes(expr) if isinstance(n, sp.exp) and n.has(LogFunction)
    }
    names: dict[Any, Any] = {}
    meanings: dict[Any, Any] = {}
    for power in sorted(
        _unbound(found, exprs), key=lambda n: (n.has(_LAMBDA), len(nodes(n)), str(n))
    ):
        degree, ratio = power.args[0].primitive()
        # Twice a density is the paper's difference of two cdfs.
        scale = 2 if ratio.has(Ncx2LogPdf) else 1
        meaning = scale * sp.exp(ratio)
        letter = meanings.get(meaning) or next(letters[power.has(_LAMBDA)])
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


def subspace_formulas(chosen: Collection[str]) -> list[Formulas]:
    """All of Section VII under these interpretations, ending with the bound (63)."""
    candidates, truth = subspace.models()
    regions = [
        RegionFormulas(
            k, name, candidate.model, truth,
            subspace.log_probability(k, candidate.model), subspace.log_probability(k, truth),
            (subspace.log_minimum(1 - k),),
        )
        for name in chosen
        for k, candidate in enumerate(candidates)
    ]  # fmt: skip
    means = [f"the paper's k = {k + 1}, with mean {text(c.phi)}" for k, c in enumerate(candidates)]
    titles = (f"Candidate {r.k} ({means[r.k]}), {r.interpretation} interpretation" for r in regions)
    blocks = [replace(region.formulas, title=t) for region, t in zip(regions, titles, strict=True)]

    terms, where = [], {}
    noncentrality = subspace.noncentrality(truth)
    for region, candidate in zip(regions, candidates, strict=False):
        theta, size = candidate.model.params, candidate.model.params.rows
        slope, mcrb = jacobian(candidate.phi, theta), Named(region._label("MCRB"), size, size)
        bias = replaced(candidate.phi, {theta: Named(region._label("ϑ"), size, 1)}) - subspace.phi
        p = sp.Symbol(region._label("p"))
        terms.append(
            sp.MatMul(
                p, canonical(sp.MatAdd(slope * mcrb * slope.T, sp.MatMul(bias, sp.Transpose(bias))))
            )
        )
        where[p] = as_paper(sp.exp(replaced(region.closed_log_p, {noncentrality: _LAMBDA}))).doit()
    where |= {_LAMBDA: noncentrality} | subspace.definitions(noncentrality * subspace.r)
    title = "The bound on the MSE matrix, from each interpretation's ϑ and MCRB"
    return [assumed_pdfs(), *blocks, Formulas(title, {"PS-MCRB": sp.MatAdd(*terms)}, where)]
