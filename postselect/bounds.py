"""Lower bounds for a user's own model: Cramér–Rao, misspecified, Van Trees and Barankin."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.information import InformationBound, estimable, require_comparable
from postselect.numeric.arrays import Array
from postselect.numeric.bounds import barankin as numeric_barankin
from postselect.numeric.bounds import constraints as numeric_constraints
from postselect.numeric.bounds import priors as numeric_priors
from postselect.numeric.bounds.projection import with_trials
from postselect.numeric.models.batches import Values, shape_of, swept
from postselect.numeric.models.information import Evaluation
from postselect.numeric.models.values import read_values
from postselect.symbolic.bounds import barankin as symbolic_barankin
from postselect.symbolic.bounds import constraints as symbolic_constraints
from postselect.symbolic.bounds import priors as symbolic_priors
from postselect.symbolic.bounds.barankin import Offset, as_offsets, has_crb
from postselect.symbolic.bounds.closed_form import ClosedForm
from postselect.symbolic.bounds.constraints import Constraints, as_constraints
from postselect.symbolic.bounds.priors import Prior, as_priors
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.trees import as_square
from postselect.symbolic.models.closed_forms import bounded
from postselect.symbolic.models.expectations import InfiniteMoment
from postselect.symbolic.models.information import Unidentified
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Namer
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.printing import Formulas


def crb(
    model: Model, of: Any = None, *, constraints: Any = None, prior: Mapping[Any, Any] | None = None
) -> InformationBound:
    """The Cramér–Rao bound of `model`.

    of: some parameters, or functions of them; the others are still unknown.
    constraints: expressions in the parameters that are known to be zero, or equations.
    prior: {parameter: sympy.stats variable}, for the Van Trees bound on the mean squared error
        over the prior. It is the hybrid bound if some parameters have none.
    """
    equations = as_constraints(constraints, estimable(model, "model"))
    priors = as_priors({} if prior is None else prior, model)
    if equations and priors:
        raise InputError(
            "give constraints or a prior; for both, solve the constraints in the model"
        )
    if priors:
        return BayesianBound(model, None, priors=priors).of(of)
    return _under(equations, model, None).of(of)


def mcrb(
    assumed: Model, truth: Model, of: Any = None, *, constraints: Any = None
) -> InformationBound:
    """The misspecified bound A⁻¹BA⁻¹ of (6), for `assumed` fitted to data from `truth`.

    The fit obeys the `constraints`, as in `crb`; the truth need not.
    """
    require_comparable(assumed, truth)
    return _under(as_constraints(constraints, assumed), assumed, truth).of(of)


def barankin(model: Model, test_points: Any = None, of: Any = None) -> InformationBound:
    """A Barankin bound, which shows the threshold effect and is never below the CRB.

    `test_points` are offsets from the true parameters: numbers for one parameter, and else
    sequences or dicts. By default the best single offset is found, within half a period.
    """
    if not isinstance(model, Model) or not model.blocks or has_crb(model):
        estimable(model, "model")
    offsets = None if test_points is None else as_offsets(test_points, model)
    return BarankinBound(model, None, offsets=offsets).of(of)


def _under(constraints: Constraints, model: Model, truth: Model | None) -> InformationBound:
    if constraints:
        return ConstrainedBound(model, truth, constraints=constraints)
    return EstimableBound(model, truth)


@dataclass(frozen=True, repr=False)
class EstimableBound(InformationBound):
    """A CRB or MCRB. If the information is singular, it bounds the functions that are estimable."""

    @property
    def name(self) -> str:
        return "MCRB" if self.truth else "CRB"

    @property
    def _singular(self) -> "ConstrainedBound":
        return ConstrainedBound(self.model, self.truth, self.functions)

    def _formula(self, name: str) -> Any:
        found = super()._formula(name)
        if isinstance(found, Unidentified) and self.functions is not None:
            return self._singular._formula(name)
        return found

    def _numbers(self, values: dict[Any, Any], dps: int | None) -> Array:
        if self.functions is None or self.truth is not None:
            return super()._numbers(values, dps)
        try:
            return InformationBound(self.model, None, self.functions)._numbers(values, dps)
        except Unidentified:
            return self._singular._numbers(values, dps)

    def _evaluate(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        try:
            return super()._evaluate(values, dps)
        except Unidentified:
            if self.functions is None:
                raise
        return self._singular._evaluate(values, dps)


class _OtherBound(InformationBound):
    """What the bounds beyond the plain ones share."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def _symbols(self) -> set[sp.Basic]:
        """Those that this kind of bound adds to the models'."""
        raise NotImplementedError

    def _closed_form(self, large_n: bool) -> ClosedForm:
        raise NotImplementedError

    def _formula(self, name: str) -> Any:
        form = _closed_form(self, name == "large_n")
        if isinstance(form, DerivationError):
            return form
        if name in ("matrix", "large_n"):
            return form.bound.whole
        own = {"bound": form.bound, "conditions": list(form.conditions), **form.parts}
        return own[name] if name in own else super()._formula(name)

    def _read(self, values: Any, dps: int | None) -> dict[Any, Any]:
        others = self._symbols | (
            set() if self.functions is None else named_symbols(self.functions)
        )
        models = [self.model, self.truth or self.model]
        return read_values({} if values is None else values, models, others, dps)

    def _looped(self, values: Values, symbols: Any, dps: int | None) -> Array:
        """One evaluation for each value of `symbols`. The other arrays go through whole."""
        arrays = swept(values)
        shape = shape_of(values)
        outer = np.broadcast_shapes(
            (1,) * len(shape), *(v.shape for s, v in arrays.items() if s in symbols)
        )
        whole = None
        for place in np.ndindex(outer):
            index = tuple(k if n > 1 else slice(None) for k, n in zip(place, outer, strict=True))
            part = {s: np.asarray(np.broadcast_to(v, shape)[index]) for s, v in arrays.items()}
            part |= {s: np.asarray(v.flat[0]) for s, v in part.items() if s in symbols}
            matrix = self._evaluate({**values, **part}, dps).matrix
            whole = np.empty(shape + matrix.shape[-2:], matrix.dtype) if whole is None else whole
            whole[index] = matrix
        return np.empty((*shape, 0, 0)) if whole is None else whole

    def formulas(self) -> Formulas:
        """The closed form, ready to print."""
        subject = self.model.blocks if self.functions is None else self.functions
        subject = subject if isinstance(subject, tuple | sp.MatrixBase) else [subject]
        title = f"{self.name} on {', '.join(map(str, subject))}"
        if isinstance(form := _closed_form(self, False), DerivationError):
            return Formulas(f"{title} ({form})", {})
        title += f", if {' and '.join(map(str, form.conditions))}" * bool(form.conditions)
        where = dict(reversed(form.bound.where.items()))
        return Formulas(title, {self.name: as_square(form.bound.expr)}, where)


@lru_cache(maxsize=256)
def _closed_form(bound: _OtherBound, large_n: bool) -> ClosedForm | DerivationError:
    """The formula, or else the error that says why there is none, so that failures are kept too."""
    try:
        with bound.model.declared(), (bound.truth or bound.model).declared():
            return bounded("the closed form", lambda: bound._closed_form(large_n))
    except DerivationError as error:
        is_final = isinstance(error, Unidentified | InfiniteMoment)
        return type(error)(str(error) if is_final else f"{error}; .at() gives numbers")


@dataclass(frozen=True, repr=False)
class ConstrainedBound(_OtherBound):
    """A CRB or MCRB for parameters that meet equality constraints."""

    constraints: Constraints = ()

    @property
    def name(self) -> str:
        return "constrained " + ("MCRB" if self.truth else "CRB")

    @property
    def _symbols(self) -> set[sp.Basic]:
        return named_symbols(*self.constraints)

    def _closed_form(self, large_n: bool) -> ClosedForm:
        arguments = self.model, self.truth, self.functions, self.constraints
        return symbolic_constraints.constrained(*arguments, large_n)

    def _numbers(self, values: dict[Any, Any], dps: int | None) -> Array:
        return self._looped(values, set(values) if self.truth else _sizes(self.model), dps)

    def _evaluate(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        arguments = self.model, self.truth, self.functions, self.constraints
        return numeric_constraints.constrained(*arguments, values, dps)


@dataclass(frozen=True, repr=False)
class BayesianBound(_OtherBound):
    """The Van Trees bound, or the hybrid one. Its B includes the prior's information."""

    priors: tuple[Prior, ...] = ()

    @property
    def name(self) -> str:
        is_whole = sum(len(prior.blocks) for prior in self.priors) == len(self.model.blocks)
        return "Van Trees bound" if is_whole else "hybrid bound"

    @property
    def _symbols(self) -> set[sp.Basic]:
        return {symbol for prior in self.priors for symbol in prior.symbols}

    def _closed_form(self, large_n: bool) -> ClosedForm:
        return symbolic_priors.bayesian(self.model, self.functions, self.priors, large_n)

    def _numbers(self, values: dict[Any, Any], dps: int | None) -> Array:
        random = {block for prior in self.priors for block in prior.blocks}
        return self._looped(values, self._symbols | random | _sizes(self.model), dps)

    def _evaluate(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        return numeric_priors.bayesian(self.model, self.functions, self.priors, values, dps)


@dataclass(frozen=True, repr=False)
class BarankinBound(_OtherBound):
    """A Barankin bound. `evaluate().test_points` has the offsets that it used."""

    offsets: tuple[Offset, ...] | None = None

    @property
    def name(self) -> str:
        return "Barankin bound"

    @property
    def _symbols(self) -> set[sp.Basic]:
        return named_symbols(*(part for offset in self.offsets or () for part in offset))

    def _closed_form(self, large_n: bool) -> ClosedForm:
        if large_n:
            raise DerivationError("a Barankin bound has no form for large N")
        if self.offsets is None:
            raise DerivationError("the best test point has no formula, but given test_points do")
        return symbolic_barankin.barankin(self.model, self.functions, self.offsets)

    def formulas(self) -> Formulas:
        """With no test points given, the formula that is maximised over one offset."""
        moving = set(self.model.blocks) & named_symbols(
            self.model.params if self.functions is None else self.functions
        )
        if self.offsets is not None or len(moving) > 1 or not (block := moving.pop()).is_Symbol:
            return super().formulas()
        h = sp.Symbol(Namer([self.model.log_pdf], self.model.blocks, False).letter("h"), real=True)
        found = replace(self, offsets=as_offsets({block: h}, self.model)).formulas()
        return replace(found, title=f"{found.title}, at the best {h}") if found.entries else found

    def _numbers(self, values: dict[Any, Any], dps: int | None) -> Array:
        return self._looped(values, set(values), dps)

    def _evaluate(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        def at_point(values: Values) -> Evaluation:
            plain = EstimableBound(self.model, None, self.functions)
            floor = plain._evaluate(dict(values), dps) if has_crb(self.model) else None
            return numeric_barankin.barankin(
                self.model, self.functions, self.offsets, floor, values, dps
            )

        return with_trials(at_point, self.model, None, values)


def _sizes(model: Model) -> set[sp.Basic]:
    return named_symbols(*model.shape, *(block.shape for block in model.blocks if block.is_Matrix))
