"""Cramér–Rao bounds for a user's own model, right or wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.bridge.functions import lambdify, numpy_source
from postselect.numeric.models.arithmetic import (
    floats,
)
from postselect.numeric.models.expectations import QuadratureError
from postselect.numeric.models.information import Evaluation, evaluate
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.values import read_values
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import as_expression, as_square, replaced
from postselect.symbolic.models.closed_forms import bounded, leading_term, tidy, without_oscillation
from postselect.symbolic.models.expectations import InfiniteMoment
from postselect.symbolic.models.floats import with_floats, without_floats
from postselect.symbolic.models.gaussian_information import information
from postselect.symbolic.models.information import UNNORMALISED, Information, Unidentified
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.printing import Formulas


def crb(model: Model, of: Any = None) -> "InformationBound":
    """The Cramér–Rao bound of `model`.

    `of` picks some parameters, or functions of them; the others are still unknown.
    """
    return InformationBound(estimable(model, "model"), None).of(of)


def mcrb(assumed: Model, truth: Model, of: Any = None) -> "InformationBound":
    """The misspecified bound A⁻¹BA⁻¹ of (6), for `assumed` fitted to data from `truth`."""
    estimable(assumed, "assumed")
    if not isinstance(truth, Model):
        raise InputError(f"truth must be a ps.Model, not {type(truth).__name__}")
    _require_real_data(truth)
    if assumed.complex != truth.complex:
        raise InputError(
            "one model is complex and the other real; both must describe the same data"
        )
    if assumed.shape != truth.shape:
        raise InputError(
            f"the models' data have shapes {assumed.shape} and {truth.shape}; use the same sizes"
        )
    stored = {constant[0]: constant for constant in assumed.constants}
    for constant in truth.constants:
        if stored.get(constant[0], constant) != constant:
            raise InputError(f"the models give {constant[0]} different values; use two symbols")
    if (assumed.support.low - truth.support.low).is_extended_positive or (
        truth.support.high - assumed.support.high
    ).is_extended_positive:
        raise DerivationError("the truth gives data outside the assumed model's support")
    return InformationBound(assumed, truth).of(of)


def estimable(model: Any, name: str) -> Model:
    """`model`, once it is known to have parameters and a regular likelihood."""
    if not isinstance(model, Model):
        raise InputError(f"{name} must be a ps.Model, not {type(model).__name__}")
    if not model.blocks:
        raise InputError(f"{name} has no parameters")
    model.require_regular()
    _require_real_data(model)
    return model


def _require_real_data(model: Model) -> None:
    """Moments of a log-density are taken over the real line."""
    if model.mean is None and any(map(is_complex, model.data_symbols)):
        raise DerivationError(
            "bounds for complex data need Model.gaussian(..., complex=True), or a log-density of "
            "the real and imaginary parts"
        )


@dataclass(frozen=True, repr=False)
class InformationBound:
    """A CRB or MCRB. Formulas are derived when first asked for; `at` does not need them."""

    model: Model
    truth: Model | None
    functions: Any = None

    def of(self, functions: Any) -> "InformationBound":
        """The bound on some of the parameters, or on functions of them."""
        if functions is None:
            return self
        if isinstance(functions, list | tuple | np.ndarray):
            items = [as_expression(item, "of") for item in functions]
            functions = (
                sp.BlockMatrix([[i if i.is_Matrix else sp.Matrix([i])] for i in items])
                if any(i.is_Matrix for i in items)
                else sp.Matrix(items)
            )
        functions = as_expression(functions, "of")
        functions = functions if functions.is_Matrix else sp.ImmutableMatrix([functions])
        functions = functions.xreplace(dict(self.model.forms))
        if not named_symbols(functions) & set(self.model.blocks):
            raise InputError(f"of must depend on the parameters {list(self.model.blocks)}")
        if (
            functions.has(sp.I)
            and isinstance(functions, sp.MatrixBase)
            and not all(f.is_real for f in functions)
        ):
            raise InputError("of must be real; list the real and imaginary parts")
        return InformationBound(self.model, self.truth, functions)

    @property
    def matrix(self) -> Any:
        """The bound, exact for every size."""
        return self._derived("matrix")

    @property
    def pseudo_true(self) -> Any:
        """The parameters that bring the assumed model closest to the truth."""
        return self._derived("pseudo_true")

    @property
    def A(self) -> Any:
        """The expected Hessian at the pseudo-true parameters."""
        return self._derived("A")

    @property
    def B(self) -> Any:
        """The covariance of the score there; for a CRB, the Fisher information."""
        return self._derived("B")

    @property
    def conditions(self) -> list[Any]:
        """What must hold for the moments in A and B to exist, such as ν > 4."""
        return self._derived("conditions")

    def large_n(self, leading: bool = False) -> Any:
        """The bound without the sums that oscillate, which is only true for many observations.

        With `leading`, each entry is cut to its first term in the number of observations.
        """
        matrix, shape = self._derived("large_n"), self.model.shape
        if not leading:
            return matrix
        if not (shape and shape[-1].is_Symbol and isinstance(matrix, sp.MatrixBase)):
            raise DerivationError("leading terms need a symbolic size, and scalar parameters")
        return matrix.applyfunc(lambda entry: leading_term(entry, shape[-1]))

    def _derived(self, name: str) -> Any:
        result = _derive(self, name)
        if isinstance(result, DerivationError):
            raise DerivationError(str(result))
        return result

    def at(self, values: Mapping[Any, Any] | None = None, dps: int | None = None) -> Array:
        """The bound as an array. Arrays of values for scalar symbols give leading axes."""
        checked = self._read(values, dps)
        swept = _swept(checked)
        try:
            grids = np.broadcast_arrays(*swept.values())
        except ValueError:
            raise InputError(
                f"the values of {list(swept)} have shapes that do not broadcast"
            ) from None
        shape = grids[0].shape if grids else ()
        points = (
            {key: np.asarray(grid[k]) for key, grid in zip(swept, grids, strict=True)}
            for k in np.ndindex(shape)
        )
        matrices = np.array([self._evaluate(checked | point, dps).matrix for point in points])
        return matrices.reshape(shape + matrices.shape[1:])

    def evaluate(
        self, values: Mapping[Any, Any] | None = None, dps: int | None = None
    ) -> Evaluation:
        """Like `at`, with the pseudo-true vector, A, B, the method and the accuracy."""
        checked = self._read(values, dps)
        if swept := list(_swept(checked)):
            raise InputError(f"{swept[0]} must be one number here; .at() takes arrays")
        return self._evaluate(checked, dps)

    def _read(self, values: Any, dps: int | None) -> dict[Any, Any]:
        others = () if self.functions is None else named_symbols(self.functions)
        return read_values(
            {} if values is None else values, [self.model, self.truth or self.model], others, dps
        )

    def _evaluate(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        try:
            return evaluate(self.model, self.truth, self.functions, values, dps)
        except QuadratureError:
            # The moment rules can say why an integral fails, and may not need it at all.
            if isinstance(_derive(self, "matrix"), DerivationError):
                raise
            return self._from_formulas(values, dps)

    def _from_formulas(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        source = NumericModel(self.truth or self.model, values)
        known = NumericModel(self.model, values).known | source.known | source.values

        def number(expr: Any) -> Any:
            args = list(named_symbols(expr))
            arrays = [np.ravel(known[a]) if a.is_Matrix and a.cols == 1 else known[a] for a in args]
            value = lambdify(args, expr, dps or 20)(*arrays)
            return value if dps else floats(value)

        for condition in self.conditions:
            if not np.all(number(condition.gts - condition.lts) > 0):
                raise DerivationError(f"the bound needs moments that exist only if {condition}")
        theta = np.ravel(number(self.pseudo_true))
        A, B, matrix = (number(part) for part in (self.A, self.B, self.matrix))
        A, B, matrix = (part.reshape(len(part), -1) for part in (A, B, matrix))
        return Evaluation(matrix, theta, A, B, "closed form", 10.0 ** -(dps or 15))

    def formulas(self) -> Formulas:
        """The closed forms that are within reach, ready to print."""
        name, B = "MCRB" if self.truth else "CRB", _derive(self, "B")
        labels = {"pseudo_true": "pseudo-true", "A": "A", "B": "B"}
        labels = (labels if self.truth else {"B": "Fisher information"}) | {"matrix": name}
        if not isinstance(B, DerivationError) and without_oscillation(B) != B:
            labels["large_n"] = f"{name}, large N"
        found = {label: _derive(self, key) for key, label in labels.items()}
        entries = {label: part for label, part in found.items() if isinstance(part, sp.Basic)}
        subject = self.model.blocks if self.functions is None else self.functions
        subject = subject if isinstance(subject, tuple | sp.MatrixBase) else [subject]
        title = f"{name} on {', '.join(map(str, subject))}"
        if name not in entries:
            title += f" ({found[name]})"
        elif self.conditions:
            title += f", if {' and '.join(map(str, self.conditions))}"
        return Formulas(title, entries)

    def latex(self) -> str:
        """The formulas as an align block."""
        return self.formulas().latex()

    def numpy_source(self, name: str = "bound") -> str:
        """Stand-alone source of a function that evaluates `matrix`; arguments are in name order.

        It gives NaN where the `conditions` fail, since the formula is no bound there.
        """
        matrix = self.matrix * sp.Piecewise((1, sp.And(*self.conditions)), (sp.nan, True))
        return numpy_source(sorted(named_symbols(matrix), key=str), matrix, name=name)

    def __repr__(self) -> str:
        return str(self.formulas())

    def _repr_latex_(self) -> str:
        return self.formulas()._repr_latex_()


def _swept(values: dict[Any, Any]) -> dict[Any, Any]:
    """The scalar symbols that were given an array of values."""
    return {s: value for s, value in values.items() if isinstance(s, sp.Symbol) and np.ndim(value)}


def _step(derivation: Information, name: str, of: Any) -> Any:
    if name in ("pseudo_true", "A", "B"):
        return getattr(derivation, name)
    A, B = derivation.A, derivation.B
    if name == "matrix":
        return derivation.bound(A, B, of)
    if name == "large_n":
        A, B = (tidy(without_oscillation(part)) for part in (A, B))
        return tidy(without_oscillation(derivation.bound(A, B, of)))
    found = list(sp.ordered(derivation.conditions))
    implied = {a for a in found for b in found if a.gts == b.gts and (b.lts - a.lts).is_positive}
    return [condition for condition in found if condition not in implied]


@lru_cache(maxsize=512)
def _derive(bound: InformationBound, name: str) -> Any:
    """One formula, or else the error that says why there is none, so that failures are kept too."""
    model, truth = bound.model, bound.truth
    of = None if bound.functions is None else without_floats(bound.functions)

    def work() -> Any:
        derivation = information(model.exact(), truth and truth.exact())
        result = _step(derivation, name, of)
        if name == "conditions":
            return result
        parts = set(derivation.model.parts) - set(model.parts)
        result = replaced(sp.S(result), {part.block: part.whole[part.place] for part in parts})
        if any(one.has_floats for one in (model, truth or model)):
            result = with_floats(result)
        return result if name == "pseudo_true" else as_square(result)

    try:
        with model.declared(), (truth or model).declared():
            return bounded("the closed form", work)
    except DerivationError as error:
        is_final = isinstance(error, Unidentified | InfiniteMoment) or str(error) == UNNORMALISED
        return DerivationError(str(error) if is_final else f"{error}; .at() gives numbers")
