"""The digits that a model's own formulas lose near 0/0, as sin(u)/u and (1 − e⁻ᵘ)/u do."""

from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.models.batches import Batch, with_error
from postselect.numeric.models.compiled import Compiled
from postselect.symbolic.matrices.trees import children, raw
from postselect.symbolic.models.draws import INDEX, VALUE
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named


def cancellation(model: Model, batch: Batch) -> Any:
    """The relative error of such ratios and of their slopes, at each point of the batch."""
    probe = _probe(model)
    return 0.0 if probe is None else np.nan_to_num(with_error(probe, batch)[1], nan=0, posinf=1)


def cancellation_at(numeric: Compiled, theta: Array) -> float:
    """The same at one θ, in its arithmetic."""
    parts = np.split(theta, np.cumsum(numeric.widths))
    own = {
        b: p if b.is_Matrix else p.reshape(())
        for b, p in zip(numeric.model.blocks, parts, strict=False)
    }
    return float(cancellation(numeric.model, Batch(numeric.known | own, is_exact(theta))))


@lru_cache(maxsize=256)
def _probe(model: Model) -> Named | None:
    """On a diagonal: the sum of squares of the ratios, and that of each of their derivatives."""
    draws = (model.single or model).draws
    if model.mean is not None:
        ratios = _ratios(model.mean, ()) | _ratios(model.cov, ())
    else:
        ratios = _ratios(draws.term, ((INDEX, 0, draws.count - 1),)) if draws else {}
    if not ratios:
        return None

    def squares(block: Any) -> sp.Expr:
        total = []
        for ratio, limits in ratios:
            value = ratio if block is None else ratio.diff(block)
            term = sp.Abs(value, evaluate=False) ** 2 if value.has(sp.I) else value**2
            own = [sp.Tuple(*limit) for limit in limits if term.has(limit[0])]
            total.append(raw(sp.Sum, term, *own) if own else term)
        return sp.Add(*total)

    scalars = [block for block in model.blocks if block.is_Symbol]
    return Named(sp.ImmutableMatrix(sp.diag(*map(squares, [None, *scalars]))))


def _ratios(node: Any, limits: tuple[Any, ...]) -> dict[tuple[Any, ...], None]:
    """The outermost ratios that may be 0/0, each with the ranges of the indices around it."""
    if isinstance(node, sp.FunctionMatrix):
        ranges = zip(node.lamda.variables, node.shape, strict=True)
        return _ratios(node.lamda.expr, (*limits, *((i, 0, size - 1) for i, size in ranges)))
    if isinstance(node, sp.Sum | sp.Product):
        return _ratios(node.function, (*node.limits, *limits))
    if node.is_Mul and not node.is_Matrix and not node.has(VALUE):
        powers = [factor.as_base_exp() for factor in node.args if not factor.is_number]
        below = sp.Tuple(*(base for base, power in powers if power.is_negative)).free_symbols
        above = [base for base, power in powers if power.is_positive and _may_vanish(base)]
        if sp.Tuple(*above).free_symbols & below:
            return {(node, limits): None}
    return {found: None for child in children(node) for found in _ratios(child, limits)}


def _may_vanish(factor: sp.Expr) -> bool:
    """Whether it has zeros that no division could take out."""
    is_curved = any(not power.exp.is_Integer for power in factor.atoms(sp.Pow))
    return bool(factor.is_Function or (factor.is_Add and (is_curved or factor.has(sp.Function))))
