"""A bound's closed forms as numbers, with as many digits as their cancellation needs."""

from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.bridge.functions import lambdify
from postselect.numeric.models.arithmetic import floats
from postselect.numeric.models.model import NumericModel
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.trees import as_square
from postselect.symbolic.models.derivation import Derivation
from postselect.symbolic.models.parameters import named_symbols


def closed_values(
    formulas: Derivation, values: dict[Any, Any], dps: int | None, seconds: float | None
) -> tuple[Array, Array, Array, Array] | None:
    """The bound, the pseudo-true vector, A and B, if they can be derived in time."""
    if isinstance(formulas.get("matrix", seconds), DerivationError):
        return None
    source = NumericModel(formulas.truth or formulas.model, values)
    known = NumericModel(formulas.model, values).known | source.known | source.values

    def number(expr: Any) -> Any:
        args = list(named_symbols(expr))
        arrays = [np.ravel(known[a]) if a.is_Matrix and a.cols == 1 else known[a] for a in args]
        value = lambdify(args, expr, dps or 20)(*arrays)
        return value if dps else floats(value)

    for condition in formulas.get("conditions"):
        if not np.all(number(condition.gts - condition.lts) > 0):
            raise DerivationError(f"the bound needs moments that exist only if {condition}")
    theta = np.ravel(number(formulas.get("pseudo_true")))
    A, B, matrix = (number(as_square(formulas.get(name))) for name in ("A", "B", "matrix"))
    A, B, matrix = (part.reshape(len(part), -1) for part in (A, B, matrix))
    return matrix, theta, A, B
