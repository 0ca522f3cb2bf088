"""A problem's formulas, and their values at a point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_vector, working_digits
from postselect.numeric.quantities import Lookup, Quantity
from postselect.numeric.report import Report
from postselect.numeric.selection import bounds, clouds, formulas
from postselect.numeric.selection.regions import flat
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.tilting import Tilting
from postselect.symbolic.errors import ConvergenceError, InputError
from postselect.symbolic.matrices.trees import replaced
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.selection import interpretations
from postselect.symbolic.selection.derivation import RegionFormulas, subscripted
from postselect.symbolic.selection.interpretations import Candidate, free_mean, has_affine_score
from postselect.symbolic.selection.rules import Rule

if TYPE_CHECKING:
    from postselect.numeric.selection.spine import Spine

FIELDS = ("log_pdf", "score", "hessian", "A", "B")


@dataclass(frozen=True, repr=False, eq=False)
class Values(Report):
    """A field is None if its input was not given. `se` holds the errors of those sampled."""

    log_pdf: Any
    score: Any
    hessian: Any
    A: Any
    B: Any
    se: dict[str, Any] | None
    method: str
    accuracy: str

    shown = (*FIELDS, "method", "accuracy")

    @classmethod
    def of(cls, found: dict[str, Quantity], route: dict[str, Any]) -> "Values":
        numbers: Any = {name: found[name].value if name in found else None for name in FIELDS}
        errors = {name: part.se for name, part in found.items() if part.se is not None}
        return cls(**numbers, se=errors or None, method=route["method"], accuracy=route["accuracy"])


@lru_cache(maxsize=256)
def _shared(formulas: RegionFormulas) -> RegionFormulas:
    """The first equal object, which holds what has been derived."""
    return formulas


class Derivation:
    """One candidate's `log_pdf`, `score`, `hessian`, `A` and `B`, in `data` and `params`.

    See `RegionFormulas` for these and the other expressions. `spine` gives their numbers; it is
    told whether they are wanted at mpmath's working precision.
    """

    def __init__(self, formulas: RegionFormulas, spine: Callable[[bool], "Spine"]) -> None:
        self._formulas, self._spine = _shared(formulas), spine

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
        with working_digits(dps):
            spine, vector = self._spine(dps is not None), partial(as_vector, exact=dps is not None)
            point = vector(theta, "theta", spine.regions[self.k].model.dimension)[None]
            is_complex = spine.complex_data
            data = None if x is None else vector(x, "x", spine.size, allow_complex=is_complex)[None]
            truth = None if phi is None else vector(phi, "phi", spine.dimension)
            found = _evaluate(spine, self.k, self.interpretation, data, point, truth, Effort(dps))
        sampled = any(len(part.replicas) for part in found.values())
        return Values.of(found, bounds.route(spine, sampled, Effort(dps)))


def _evaluate(
    spine: "Spine",
    k: int,
    interpretation: str,
    x: Array | None,
    theta: Array,
    phi: Array | None,
    effort: Effort,
) -> dict[str, Quantity]:
    region, found = spine.regions[k], {}
    laws = [] if phi is None else bounds.Conditioning(spine, phi, effort).laws(k)
    log_z = Quantity(flat(0 * theta.sum(axis=1), theta))
    if interpretation != "naive":
        typical = laws[0].typical() if x is None else x
        floor = spine.floors.without(region, interpretation, typical, effort)
        log_pi = _log_pi(spine, k, theta, effort)
        log_z = Quantity.gather(
            [
                formulas.log_normaliser(interpretation, log_pi[r], floor[r])
                for r in range(len(log_pi.replicas) + 1)
            ]
        )
    if x is not None:
        for order, part in enumerate(region.model.jet(x, theta)):
            found[FIELDS[order]] = log_z.map(lambda jet, n=order, part=part: (part - jet[n])[0])  # type: ignore[misc]
    if laws:
        law = Quantity.gather(laws)
        pairs = [
            bounds.information(region, law[r], theta, log_z[r])
            for r in range(max(len(laws), len(log_z.replicas) + 1))
        ]
        found |= {
            name: Quantity.gather([pair[n][0] for pair in pairs]) for n, name in enumerate("AB")
        }
    if not all(np.isfinite(np.asarray(part.value, dtype=float)).all() for part in found.values()):
        raise InputError("the formulas are not finite here; check that x and theta are allowed")
    return found


def _log_pi(spine: "Spine", k: int, theta: Array, effort: Effort) -> Quantity:
    region = spine.regions[k]
    if spine.rule.is_exact:
        return Quantity(region.log_pi(theta))
    effort.refuse_digits()
    samples, rng = clouds.default_samples(spine.size), np.random.default_rng(effort.seed)
    tilting = Tilting.around(region.contains, region.model, theta[0], samples, rng)
    if tilting is None:
        raise ConvergenceError(f"the samples do not reach region {k} at this theta")
    return Quantity.gather([tilting.replica(r).jet(theta) for r in range(clouds.SCRAMBLINGS + 1)])


class Derivations(Lookup[Derivation]):
    """One `Derivation` per candidate, and the assumed `pdf` that joins them."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        rule: Rule,
        truth: Model,
        interpretation: str,
        spine: Callable[[bool], "Spine"],
    ) -> None:
        self.interpretation, self._candidates = interpretation, candidates

        def closed(k: int, model: Model) -> Any:
            return rule.log_probability and sp.sympify(rule.log_probability(k, model), strict=True)

        def least(k: int) -> Any:
            if (declared := rule.declared_minimum(k)) is not None:
                return declared
            log_pi = closed(k, candidates[k].model)
            return None if log_pi is None or log_pi.has(*candidates[k].model.blocks) else log_pi

        def build(k: int) -> Derivation:
            model, others = candidates[k].model, set(range(len(candidates))) - {k}
            minima = tuple(least(j) for j in sorted(others) if interpretation == "normalized")
            unknown = any(minimum is None or minimum.is_Float for minimum in minima)
            log_p = closed(k, free_mean(truth)) if has_affine_score(truth) else None
            parts = closed(k, model), log_p, None if unknown else minima
            return Derivation(RegionFormulas(k, interpretation, model, truth, *parts), spine)

        super().__init__(len(candidates), build)

    @property
    def pdf(self) -> sp.Expr:
        """f_I (15), f_II (19) or f_III (26), in Ψ and each candidate's own θ_k."""

        def own(k: int, expr: sp.Expr) -> sp.Expr:
            symbols = named_symbols(*self[k].model.blocks, *self._candidates[k].values)
            symbols -= named_symbols(self[k].data)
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
