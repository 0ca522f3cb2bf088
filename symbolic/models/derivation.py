"""The formulas of one bound: which derivation gives the information, and the bound from it."""

from functools import cached_property, lru_cache
from typing import Any

import sympy as sp

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.algebra import joined
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.matrices.structure import is_hermitian
from postselect.symbolic.matrices.trees import Explicit, children, free, raw, replaced
from postselect.symbolic.models import slepian_bangs
from postselect.symbolic.models.closed_forms import SUMMED, bounded, tidy, without_oscillation
from postselect.symbolic.models.expectations import Conditions, InfiniteMoment, strongest
from postselect.symbolic.models.floats import with_floats, without_floats
from postselect.symbolic.models.gaussian_information import information
from postselect.symbolic.models.information import (
    UNNORMALISED,
    Information,
    Unidentified,
    unidentified,
)
from postselect.symbolic.models.intricate import LARGEST_WRITTEN, inverse_by_entries, kept_inverse
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer, Where
from postselect.symbolic.models.nuisance import Reduced, without_columns, without_matrix
from postselect.symbolic.models.outer_products import outer_products
from postselect.symbolic.models.parameters import entries_of, named_symbols
from postselect.symbolic.models.rank_one import spike_of
from postselect.symbolic.models.rewriting import as_stated

_LONGEST = 600
"""A bound with more nodes is printed as the inverse of its information."""


@lru_cache(maxsize=128)
def structured(model: Model) -> tuple[Named, Conditions] | None:
    """Fisher's information with named intermediates, unless closed sums make a shorter formula."""
    conditions: Conditions = set()
    if spike_of(model) is not None:
        return None
    try:
        found = outer_products(model, conditions)
    except DerivationError as error:
        if _is_final(error):
            raise
        return None
    if found is None and model.mean is not None and slepian_bangs.suits(model):
        found = slepian_bangs.slepian_bangs(model)
    return None if found is None else (found, conditions)


class Derivation:
    """A CRB, or with a `truth` an MCRB, on the functions `of` or else on all the parameters."""

    def __init__(self, model: Model, truth: Model | None, of: Any) -> None:
        self.model, self.truth, self.of = model, truth, of
        self._failures: dict[tuple[str, float | None], DerivationError] = {}

    def get(self, name: str, seconds: float | None = None) -> Any:
        """One of the properties, derived in limited time; or the error that says why it is not."""
        if name in vars(self):
            return getattr(self, name)
        if (name, seconds) not in self._failures:
            try:
                with self.model.declared(), (self.truth or self.model).declared():
                    return bounded("the closed form", lambda: getattr(self, name), seconds)
            except DerivationError as error:
                self._failures[name, seconds] = (
                    type(error)(str(error))
                    if _is_final(error)
                    else DerivationError(f"{error}; .at() gives numbers")
                )
        return self._failures[name, seconds]

    @cached_property
    def closed(self) -> Information:
        return information(self.model.exact(), self.truth and self.truth.exact())

    @cached_property
    def structured(self) -> Named | None:
        found = structured(self.model) if self.truth is None else None
        return found and found[0]

    @cached_property
    def _wanted(self) -> frozenset[Any]:
        """The parameters in `of`, if a projector might take out the others."""
        model = self.model
        if self.truth is not None or self.of is None or model.mean is None or spike_of(model):
            return frozenset()
        return free(self.of) & set(model.blocks)

    @cached_property
    def projected(self) -> Reduced | None:
        """The information that is left by a matrix of linear nuisance parameters."""
        return without_matrix(self.model, self._wanted) if self._wanted else None

    @cached_property
    def reduced(self) -> Reduced | None:
        """The same for any linear nuisance parameters, unless closed sums are shorter."""
        if self.projected is not None or not self._wanted:
            return self.projected
        others = set(as_stated(self.model)[2]) - self._wanted
        is_long = len(self.model.blocks) > LARGEST_WRITTEN and self.structured is not None
        is_shorter = is_long or any(block.is_Matrix for block in others)
        return without_columns(self.model, self._wanted) if is_shorter else None

    @cached_property
    def pseudo_true(self) -> Any:
        if self.truth is None:
            return Information(self.model, None).pseudo_true
        return self._restored(self.closed.pseudo_true)

    @cached_property
    def A(self) -> Any:
        if self.structured is not None:
            return -self.B if isinstance(self.B, Explicit) else joined((-sp.S.One, self.B))
        return self._restored(self.closed.A)

    @cached_property
    def B(self) -> Any:
        return self._restored(self.closed.B) if self.structured is None else self.structured.whole

    @cached_property
    def information(self) -> Named | None:
        """What a CRB is the inverse of, if that has named intermediates."""
        return self.structured if self.reduced is None else self.reduced.information

    @cached_property
    def slope(self) -> Any:
        """The Jacobian of `of` in the parameters of `information`; None for the identity."""
        blocks = self.model.blocks if self.reduced is None else self.reduced.interest
        if self.of is None or _listed(self.of) == list(blocks):
            return None
        return jacobian(self.of, blocks, complex=False)

    def around(self, inverse: Any) -> Any:
        """The bound on `of`, from the inverse of `information`."""
        if self.slope is None:
            return inverse
        if isinstance(inverse, Explicit):
            slope = Explicit(self.slope.as_explicit())
            return slope * inverse * slope.T
        return joined((self.slope, inverse, raw(sp.Transpose, self.slope)))

    @cached_property
    def bound(self) -> Named:
        """The bound, as it is best computed."""
        if self.information is None:
            return Named(self._solved(self.matrix))
        J, where = self._regular(self.information).steps
        return Named(self.around(kept_inverse(J)), where)

    def _solved(self, matrix: Any) -> Any:
        """A determinant of sums cancels silently, where a solve checks its conditioning."""
        A, B = self.A, self.B
        if not (isinstance(A, Explicit) and A.rows > 1 and A.has(sp.Sum)):
            return matrix
        # What cancels out of the bound, as an assumed variance does, is no argument of an export.
        levels = {
            s: sp.S.One
            for s in named_symbols(A, B) - named_symbols(matrix)
            if s.is_positive and not s.is_integer
        }
        A, B = A.xreplace(levels), B.xreplace(levels)
        if self.truth is None:
            solved = self.around(kept_inverse(B))
        elif self.slope is None or not self.slope.has(*self.model.blocks):
            solved = self.around(joined((kept_inverse(A), B, kept_inverse(A))))
        else:
            return matrix
        is_same = named_symbols(solved) == named_symbols(matrix) and not A.has(sp.zoo, sp.nan)
        return solved if is_same else matrix

    @cached_property
    def matrix(self) -> Any:
        if self.information is None:
            return self._restored(self._closed_bound(self.closed.A, self.closed.B))
        J = self._regular(self.information).whole
        inverse = inverse_by_entries(J) if isinstance(J, Explicit) else kept_inverse(J)
        is_picked = self.slope is not None and all(sp.S(n).is_Integer for n in self.slope.shape)
        return self.around(inverse.as_explicit() if is_picked else inverse)

    def _regular(self, formula: Named) -> Named:
        if formula.null_vector is not None:
            raise unidentified(entries_of(self.model.blocks), formula.null_vector)
        return formula

    @cached_property
    def shown(self) -> tuple[dict[str, Any], Where] | None:
        """The entries and the "where" list of a CRB whose information has named intermediates."""
        if (formula := self.information) is None:
            return None
        taken = {str(symbol) for symbol in (*self.model.symbols, *self.model.blocks)}
        letter = next(name for name in ("J", "F", "J0", "J_F") if name not in taken)
        J = sp.MatrixSymbol(letter, *formula.expr.shape)
        shown = formula.shown or {J: formula.expr, **dict(reversed(formula.where.items()))}
        (label, value), *legend = shown.items()
        label = sp.IndexedBase(letter)[label.indices] if isinstance(label, sp.Indexed) else J
        where = {label: value, **dict(legend)}
        title = "Equivalent " * (self.reduced is not None) + "Fisher information"
        bound = {"CRB": self.around(raw(sp.Inverse, J, -sp.S.One))}
        return {title: J, **(bound if formula.null_vector is None else {})}, where

    def abridged(self, entries: dict[str, Any], name: str) -> tuple[dict[str, Any], Where]:
        """Closed forms with their distances named, and the bound `name` not written out if long."""
        names = Namer(list(entries.values()), self.model.blocks, False)
        where: dict[Any, Any] = {}
        if _length(entries.get(name, sp.S.One)) > _LONGEST:
            label = "Fisher information" if self.truth is None else "A"
            inverted = names.symbol(
                names.letter("J", "F") if self.truth is None else "A", *entries[label].shape
            )
            core = inverse = raw(sp.Inverse, inverted, -sp.S.One)
            if self.truth is None:
                where[inverted], entries = entries[label], entries | {label: inverted}
            else:
                core = joined((inverse, names.symbol("B", *inverted.shape), inverse))
            if self.truth is None or self.of is None:
                entries = entries | {name: self.around(core)}
        i = sp.Symbol(names.letter("i", "k", "n"), integer=True)
        both = {key: replaced(value, {SUMMED: i}) for key, value in (entries | where).items()}
        both = names.with_distances(both, i, others=False)
        return {key: both.pop(key) for key in entries}, both

    @cached_property
    def large_n(self) -> Any:
        A, B = (tidy(without_oscillation(part)) for part in (self.closed.A, self.closed.B))
        return self._restored(tidy(without_oscillation(self._closed_bound(A, B))))

    @cached_property
    def conditions(self) -> list[Any]:
        if self.truth is None and self.model.mean is not None:
            return []
        if self.truth is None and (found := structured(self.model)):
            needs = found[1]
        else:
            needs = (self.closed.A, self.closed.B, self.closed.conditions)[2]
        return strongest(needs)

    def _closed_bound(self, A: Any, B: Any) -> Any:
        return self.closed.bound(A, B, None if self.of is None else without_floats(self.of))

    def _restored(self, expr: Any) -> Any:
        """With the user's own parameter vectors and floats."""
        parts = set(self.closed.model.parts) - set(self.model.parts)
        parts |= {p for p in self.model.parts if is_hermitian(p.whole) and p.whole.rows == 1}
        expr = replaced(sp.S(expr), {part.block: part.whole[part.place] for part in parts})
        has_floats = any(one.has_floats for one in (self.model, self.truth or self.model))
        return with_floats(expr) if has_floats else expr


def _is_final(error: DerivationError) -> bool:
    """Whether there is no bound at all, and not only no formula."""
    return isinstance(error, Unidentified | InfiniteMoment) or str(error) == UNNORMALISED


def _length(expr: Any) -> int:
    return 1 + sum(map(_length, children(expr)))


def _listed(of: Any) -> list[Any]:
    if isinstance(of, sp.BlockMatrix):
        return [item for block in of.blocks for item in _listed(block)]
    return list(of) if isinstance(of, Explicit) else [of]


derivation = lru_cache(maxsize=256)(Derivation)
