"""Cramér–Rao bounds for a user's own model, right or wrong."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.bridge.functions import matlab_source, numpy_source
from postselect.numeric.models.batches import swept
from postselect.numeric.models.fisher import bounds
from postselect.numeric.models.information import Evaluation, evaluate
from postselect.numeric.models.kinks import require_smooth
from postselect.numeric.models.values import read_values
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.normal import canonical, conjugate
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import as_expression, as_square
from postselect.symbolic.models.closed_forms import leading_term, without_oscillation
from postselect.symbolic.models.derivation import Derivation, derivation
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.printing import Formulas


def require_comparable(assumed: Model, truth: Model) -> None:
    """Refuse a pair of models that cannot have an MCRB."""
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
        stated, functions = canonical(functions), functions.xreplace(dict(self.model.forms))
        if not named_symbols(functions) & set(self.model.blocks):
            raise InputError(f"of must depend on the parameters {list(self.model.blocks)}")
        if (
            functions.has(sp.I)
            and isinstance(functions, sp.MatrixBase)
            and not all(f.is_real for f in functions)
            and conjugate(stated) != stated
        ):
            raise InputError("of must be real; list the real and imaginary parts")
        return replace(self, functions=functions)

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

    @property
    def _derivation(self) -> Derivation:
        return derivation(self.model, self.truth, self.functions)

    def _formula(self, name: str) -> Any:
        """One formula, or else the DerivationError that says why there is none."""
        return self._derivation.get(name)

    def _derived(self, name: str) -> Any:
        if isinstance(result := self._formula(name), DerivationError):
            raise type(result)(str(result))
        return result if name == "pseudo_true" else as_square(result)

    def at(self, values: Mapping[Any, Any] | None = None, dps: int | None = None) -> Array:
        """The bound as an array. Arrays of values for scalar symbols give leading axes."""
        checked = self._read(values, dps)
        found = self._numbers(checked, dps)
        self._require_smooth(checked, found)
        return found

    def _require_smooth(self, values: dict[Any, Any], found: Array) -> None:
        require_smooth(self.model, values, found, lambda moved: self._numbers({**moved}, None))

    def _numbers(self, values: dict[Any, Any], dps: int | None) -> Array:
        at_point = partial(self._evaluate, dps=dps)
        return bounds(self.model, self.truth, self.functions, values, dps, at_point)

    def evaluate(
        self, values: Mapping[Any, Any] | None = None, dps: int | None = None
    ) -> Evaluation:
        """Like `at`, with the pseudo-true vector, A, B, the method and the accuracy."""
        checked = self._read(values, dps)
        if arrays := list(swept(checked)):
            raise InputError(f"{arrays[0]} must be one number here; .at() takes arrays")
        found = self._evaluate(checked, dps)
        self._require_smooth(checked, found.matrix)
        return found

    def _read(self, values: Any, dps: int | None) -> dict[Any, Any]:
        others = () if self.functions is None else named_symbols(self.functions)
        return read_values(
            {} if values is None else values, [self.model, self.truth or self.model], others, dps
        )

    def _evaluate(self, values: dict[Any, Any], dps: int | None) -> Evaluation:
        return evaluate(self.model, self.truth, self.functions, values, dps)

    def formulas(self) -> Formulas:
        """The closed forms that are within reach, ready to print."""
        name = "MCRB" if self.truth else "CRB"
        subject = self.model.blocks if self.functions is None else self.functions
        subject = subject.blocks if isinstance(subject, sp.BlockMatrix) else subject
        subject = subject if isinstance(subject, tuple | sp.MatrixBase) else [subject]
        title = f"{name} on {', '.join(map(str, subject))}"
        found = self._formula("shown")
        if isinstance(found, DerivationError):
            return Formulas(f"{title} ({found})", {})
        entries, failure = self._closed_forms(name) if found is None else ({}, None)
        entries, where = found or self._derivation.abridged(entries, name)
        if name not in entries:
            title += f" ({failure or self._formula('matrix')})"
        elif self.conditions:
            title += f", if {' and '.join(map(str, self.conditions))}"
        return Formulas(title, entries, where, is_abbreviated=True)

    def _closed_forms(self, name: str) -> tuple[dict[str, Any], DerivationError | None]:
        """Each by its label, up to the first that cannot be derived; and why that cannot."""
        labels = {"pseudo_true": "pseudo-true", "A": "A", "B": "B"}
        labels = (labels if self.truth else {"B": "Fisher information"}) | {"matrix": name}
        found: dict[str, Any] = {}
        for key, label in labels.items():
            if isinstance(part := self._formula(key), DerivationError):
                return found, part
            found[label] = part
        B = self._formula("B")
        if without_oscillation(B) != B and isinstance(part := self._formula("large_n"), sp.Basic):
            found[f"{name}, large N"] = part
        return found, None

    def latex(self) -> str:
        """The formulas as an align block."""
        return self.formulas().latex()

    def numpy_source(self, name: str = "bound") -> str:
        """Stand-alone source of a function that evaluates `matrix`; arguments are in name order.

        It gives NaN where the `conditions` fail, since the formula is no bound there.
        """
        return self._source(numpy_source, name)

    def matlab_source(self, name: str = "bound") -> str:
        """The same function for MATLAB and Octave, as the text of the file `name`.m."""
        return self._source(matlab_source, name)

    def _source(self, export: Callable[..., str], name: str) -> str:
        bound = self._derived("bound")
        matrix, where = as_square(bound.expr), bound.where
        if self.conditions:
            matrix = matrix * sp.Piecewise((1, sp.And(*self.conditions)), (sp.nan, True))
        args = sorted(named_symbols(matrix, *where.values()) - set(where), key=str)
        return export(args, matrix, name=name, where=where)

    def __repr__(self) -> str:
        return str(self.formulas())

    def _repr_latex_(self) -> str:
        return self.formulas()._repr_latex_()
