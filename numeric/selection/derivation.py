"""A problem's formulas, and their values at a point."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, as_vector, working_digits
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import HoldsFunctions, Quantity, Replicated, replica_numbers
from postselect.numeric.routes import CLOSED_FORM, SAMPLING, Effort, Route
from postselect.numeric.selection import bounds
from postselect.numeric.selection.fits import normalisers
from postselect.numeric.selection.keys import ByLabel, Label, Lookup, Masks
from postselect.numeric.selection.results import Result
from postselect.numeric.selection.selector import NO_FLOOR, Event, Selector
from postselect.numeric.selection.weights import log_chance, truths
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.trees import replaced
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.selection import interpretations
from postselect.symbolic.selection.derivation import RegionFormulas, subscripted

FIELDS = ("log_pdf", "score", "hessian", "A", "B")

Source = Callable[[bool], Selector]
"""The selector that gives the numbers; it is told whether they are wanted in mpmath."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Values(Result):
    """A field is None if its input was not given. `se` holds the errors of those sampled."""

    log_pdf: Array | None = None
    score: Array | None = None
    hessian: Array | None = None
    A: Array | None = None
    B: Array | None = None
    se: dict[str, Array] | None

    shown = (*FIELDS, "units", "method", "accuracy")


@lru_cache(maxsize=256)
def _shared(formulas: RegionFormulas) -> RegionFormulas:
    """The first equal object, which holds what has been derived."""
    return formulas


class Derivation(HoldsFunctions):
    """One candidate's `log_pdf`, `score`, `hessian`, `A` and `B`, in `data` and `params`.

    See `RegionFormulas` for these and the other expressions.
    """

    def __init__(
        self, formulas: RegionFormulas, source: Source, label: Label, noise: Noise | None
    ) -> None:
        self._formulas, self._source = _shared(formulas), source
        self._label, self._noise = label, noise

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._formulas, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._formulas), "at", "latex"]

    def __repr__(self) -> str:
        return str(self._formulas.formulas)

    def latex(self) -> str:
        return self._formulas.formulas.latex()

    def _repr_latex_(self) -> str:
        return self._formulas.formulas._repr_latex_()

    def at(
        self,
        x: ArrayLike | None = None,
        theta: ArrayLike = (),
        phi: ArrayLike | None = None,
        dps: int | None = None,
    ) -> Values:
        """The same fields as numbers at θ. The first three need `x`; A and B need `phi`."""
        if x is None and phi is None:
            raise InputError("give x for the log pdf, score and Hessian, or phi for A and B")
        if x is not None and self._noise is not None:
            self._noise.require("the log pdf of data")
        with working_digits(dps):
            selector, vector = self._source(dps is not None), partial(as_vector, exact=bool(dps))
            own = selector.candidates
            point = vector(theta, "theta", own.width(self._label))[None]
            data = None if x is None else vector(x, "x", own.size, allow_complex=own.complex_data)
            mean = None if phi is None else vector(phi, "phi", own.dimension)
            found = _values(selector, self._label, self.interpretation, data, point, mean, dps)
        if not all(np.isfinite(np.asarray(q.value, dtype=float)).all() for q in found.values()):
            raise InputError("the formulas are not finite here; check that x and theta are allowed")
        errors = {name: part.se for name, part in found.items() if part.se is not None}
        exact: Route = CLOSED_FORM if selector.route.is_sampled else selector.route
        return Values(
            **{name: part.value for name, part in found.items()},
            se=errors or None,
            route=SAMPLING if errors else exact.to_digits(dps),
            units="" if self._noise is None else self._noise.units,
        )


def _values(
    selector: Selector,
    label: Label,
    interpretation: str,
    x: Array | None,
    theta: Array,
    phi: Array | None,
    dps: int | None,
) -> dict[str, Quantity]:
    candidates, effort = selector.candidates, Effort(dps)
    found: dict[str, Quantity] = {}
    route = _AsStated if candidates.is_stated else _ByMoments
    numbers = route(selector, label, x, effort)
    log_z = Replicated(formulas.constant(0 * theta.sum(axis=1), theta))
    if interpretation != "naive" and not selector.is_fixed:
        log_z = numbers.log_z(theta, interpretation)
    if x is not None:
        constant = candidates.constant(x)
        plain = numbers.model.jet((x if constant is None else x - constant)[None], theta)
        jets = [formulas.minus(plain, log_z[r]) for r in replica_numbers(log_z)]
        found |= {FIELDS[n]: Quantity.gather([jet[n][0] for jet in jets]) for n in range(3)}
    if phi is not None:
        moments = numbers.score_moments(theta, phi)
        every = replica_numbers(moments, log_z)
        pairs = [formulas.information(moments[r], log_z[r]) for r in every]
        found |= {FIELDS[3 + n]: Quantity.gather([pair[n][0] for pair in pairs]) for n in range(2)}
    return found


class _AsStated:
    """Where the engine's coordinates are the user's, the event itself has the numbers."""

    def __init__(self, selector: Selector, label: Label, x: Array | None, effort: Effort) -> None:
        self.selector, self.label, self.x, self.effort = selector, np.asarray(label), x, effort
        candidate, _, values = selector.statement(label)
        self.model = NumericModel(candidate.model, {**values, **candidate.values})

    def _event(self, y: Array) -> Event:
        return next(self.selector.events(self.label[None], y[None]))[1]

    def _floor(self, y: Array, interpretation: str) -> Quantity:
        if interpretation != "normalized":
            return NO_FLOOR
        return self.selector.log_floor(self._event(y), y[None], self.effort)

    def log_z(self, theta: Array, interpretation: str) -> Replicated[Jet]:
        y = self.x
        if y is None:
            y = self.model.draw(theta[0].astype(float), 1, self.effort.rng())[0].astype(theta.dtype)
        log_pi = self._event(y).log_pi(theta, self.effort)
        log_z = normalisers(log_pi, interpretation, self._floor(y, interpretation))
        jets = [log_z[r](theta, np.arange(1)) for r in replica_numbers(log_z)]
        return Replicated(jets[0], jets[1:])

    def score_moments(self, theta: Array, phi: Array) -> Replicated[Jet]:
        laws = self._event(phi).moments(truths(self.selector, phi, self.effort)[0]).laws
        jets = [laws[r].score_moments(theta) for r in replica_numbers(laws)]
        return Replicated(jets[0], jets[1:])


class _ByMoments(_AsStated):
    """A linear candidate's score is affine in θ, so its naive bound holds all the moments."""

    def score_moments(self, theta: Array, phi: Array) -> Replicated[Jet]:
        self.effort.refuse_digits()
        if self.x is not None:
            self._settle_signs()
        point = self.selector.candidates.place(phi).point
        parts = bounds.of_candidate(self.selector, point, "naive", self.effort, self.label).parts
        centre, A, B = parts["pseudo_true"], parts["A"], parts["B"]
        jets = [((theta - centre[r]) @ A[r], B[r][None], A[r][None]) for r in replica_numbers(B)]
        return Replicated(jets[0], jets[1:])

    def log_z(self, theta: Array, interpretation: str) -> Replicated[Jet]:
        """The derivatives of log π_k are moments of the score, where the candidate is true."""
        self._settle_signs()
        self.effort.refuse_digits()
        selector, mean = self.selector, self.model.mean(theta[0])[:, 0]
        moments, point = self.score_moments(theta, mean), selector.candidates.place(mean).point
        log_pi = log_chance(selector, self.label, truths(selector, point, self.effort)[0])
        floor = self._floor(point, interpretation).map(np.squeeze)
        jets = []
        for r in replica_numbers(moments, log_pi, floor):
            slope, cov, hessian = moments[r]
            jet = log_pi[r][None], slope, cov + hessian
            jets.append(
                formulas.log_normaliser(interpretation, jet, floor[r]) if theta.size else jet
            )
        return Replicated(jets[0], jets[1:])

    def _settle_signs(self) -> None:
        keys, members = self.selector.keys, self.selector.keys.members(self.label)
        if self.selector.is_fixed:
            return
        if members is not None and len(members) == 1:
            self.label = members[0]
            return
        if self.x is not None:
            key = self.selector.select_exactly(self.x[None])
            if keys.matching(key, self.label)[0]:
                self.label = key[0]
                return
        raise InputError(
            "these values depend on the signs: give an x that selects this support, or use "
            "derive(...).signed[signs]"
        )


class Derivations(Lookup[Derivation]):
    """One `Derivation` per candidate, and the assumed `pdf` that joins them."""

    def __init__(
        self, selector: Selector, interpretation: str, build: Callable[[int], Derivation]
    ) -> None:
        super().__init__(len(selector.keys.every(np.inf)), build)  # type: ignore[arg-type]
        self.interpretation, self._candidates = interpretation, selector.candidates

    @property
    def pdf(self) -> sp.Expr:
        """f_I (15), f_II (19) or f_III (26), in Ψ and each candidate's own θ_k."""

        def own(k: int, expr: sp.Expr) -> sp.Expr:
            values = self._candidates.statement(k).candidate.values
            symbols = named_symbols(*self[k].model.blocks, *values) - named_symbols(self[k].data)
            # A named function shows its vector argument as a Symbol.
            labels = {sp.Symbol(block.name, real=True) for block in self[k].model.blocks}
            return sp.exp(replaced(expr, subscripted(symbols | labels, k)))

        return interpretations.assumed_pdf(
            self.interpretation,
            len(self),
            lambda k: own(k, self[k].model.log_pdf),
            lambda k: own(k, self[k].log_pi.value),
        )

    def latex(self) -> str:
        return "\n".join(derivation.latex() for derivation in self)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self)) if len(self) <= 4 else super().__repr__()

    def _repr_latex_(self) -> str | None:
        return "\n\n".join(part._repr_latex_() for part in self) if len(self) <= 4 else None


def derivations(
    selector: Selector, interpretation: str, noise: Noise | None, source: Source | None = None
) -> ByLabel[Derivation]:
    """The formulas are the selector's. So are their values, unless another `source` is given."""
    is_listed = not isinstance(selector.keys, Masks)

    def build(label: Label) -> Derivation:
        if not (is_listed or selector.is_possible(label)):
            raise DerivationError("this support is never selected, so it has no formulas")
        stated = selector.formulas(label, interpretation)
        return Derivation(stated, source or (lambda exact: selector), label, noise)

    return (
        Derivations(selector, interpretation, build) if is_listed else selector.keys.lookup(build)
    )
