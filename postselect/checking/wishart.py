"""The mean of an inverse Wishart matrix, whose tails are often too heavy for sampling."""

import itertools
from typing import Any

import sympy as sp

from postselect.checking.degrees import degree
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.algebra import split
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.trees import children, free, is_matrix, nodes, raw, replaced
from postselect.symbolic.models.model import Model


def inverse_wishart_mean(body: Any, X: Any, model: Model) -> tuple[Any, Any]:
    """E[body] where that is linear in (XXᴴ)⁻¹, and the condition for it to exist.

    For T centred columns of length N, E[(XXᴴ)⁻¹] = C⁻¹/(T − N − 1), without the 1 if complex.
    """
    if model.mean is None or model.constants or not is_matrix(X) or not _is_zero(model.mean):
        raise DerivationError("the Wishart rule is for centred Gaussian columns")
    flipped = raw(sp.Adjoint if model.complex else sp.Transpose, X)
    grams = [(X, flipped, model.cov)]
    if model.variance is not None:
        grams.append((flipped, X, model.variance * sp.Identity(X.cols)))
    inverses = [node for node in sp.ordered(nodes(body)) if isinstance(node, sp.Inverse)]
    for (left, right, cov), node in itertools.product(grams, inverses):
        scale, chain = split(canonical(node.arg))
        stand_in = sp.MatrixSymbol("W′", *node.shape)
        rest = replaced(body, {node: stand_in})
        is_gram = chain == split(canonical(raw(sp.MatMul, left, right)))[1]
        is_linear = degree(rest, frozenset([stand_in])) == 1 and X not in free(rest) | free(scale)
        spare = sp.S(left.cols - left.rows - int(not model.complex))
        if is_gram and is_linear and not spare.is_nonpositive:
            mean = raw(sp.MatMul, 1 / (scale * spare), raw(sp.Inverse, cov, sp.S.NegativeOne))
            return replaced(rest, {stand_in: mean}), spare > 0
    raise DerivationError("this is not linear in the inverse of a Wishart matrix")


def _is_zero(mean: Any) -> bool:
    if isinstance(mean, sp.MatrixBase):
        return not any(children(mean))
    return isinstance(canonical(mean), sp.ZeroMatrix)
