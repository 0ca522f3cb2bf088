"""Operations on matrices: products in their cheapest order, and operators applied, not formed."""

from typing import Any

import sympy as sp

from postselect.numeric.bridge.code import Lines, missing
from postselect.numeric.bridge.operations import Value
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices import operators
from postselect.symbolic.matrices.algebra import Chain, joined, shape, split, terms, transpose
from postselect.symbolic.matrices.normal import conjugate
from postselect.symbolic.matrices.structure import is_projector, is_real
from postselect.symbolic.matrices.trees import Explicit, applied, children, is_matrix, remembered

_FOLDED = {
    sp.HadamardProduct: "multiply",
    sp.KroneckerProduct: "kronecker",
    operators.KhatriRao: "khatri_rao",
}
_UNARY = {
    sp.Transpose: "transpose",
    operators.Vec: "vec",
    operators.MatrixExponential: "matrix_exponential",
}
_SIZED = {sp.ZeroMatrix: "zeros", sp.OneMatrix: "ones"}


class MatrixCode(Lines):
    def _element(self, matrix: Any, i: Any, j: Any) -> Value:
        chain = split(matrix)[1]
        if not chain:
            return self.call("indicator", self.call("equal", self.whole(i), self.whole(j)))
        if shape(matrix)[1] == 1:
            return self.take(self.call("flat", matrix), i)
        if i == j and len(chain) > 1 and len(set(shape(matrix))) == 1:
            return self.take(self._diagonal(chain), i)
        return self.take(matrix, i, j)

    def _sizes(self, chain: Chain) -> tuple[int, ...]:
        """Stand-ins for the sizes along a chain: rectangular arguments are taken to be tall."""
        sizes = [shape(chain[0])[0], *(shape(factor)[1] for factor in chain)]
        return tuple(int(n) if n.is_Integer else 1000 if n in self.tall else 30 for n in sizes)

    def _trace(self, chain: Chain) -> Value:
        sizes = self._sizes(chain)
        start = sizes.index(min(sizes))
        chain = chain[start:] + chain[:start]
        if shape(chain[0])[0] == 1:
            return self.call("only_entry", joined(chain))
        return self.call("add_up", self._diagonal(chain))

    def _diagonal(self, chain: Chain) -> Value:
        if len(chain) == 1 and isinstance(chain[0], sp.DiagMatrix):
            return self.call("flat", chain[0].args[0])
        if len(chain) > 1:
            left, right = self._halves(chain)
            if not any(isinstance(half, sp.Inverse) for half in (left, right)):
                return self.call("diagonal_of_product", left, right)
        return self.call("diagonal", joined(chain))

    def _halves(self, chain: Chain) -> tuple[Any, Any]:
        k = _cheapest(self._sizes(chain))[1]
        return joined(chain[:k]), joined(chain[k:])

    def _matrix(self, expr: Any) -> Value:
        call, kind = self.call, type(expr)
        if isinstance(expr, sp.MatrixSymbol):
            raise missing(expr)
        if isinstance(expr, operators.AppliedMatrix):
            raise InputError(
                f"the expression needs a value for {expr}; add it to args, or say what "
                f"{expr.symbol} is with specified(expr, {{{expr.symbol}: function}})"
            )
        if kind in _FOLDED:
            return self.fold(_FOLDED[kind], expr.args)
        if kind in _UNARY:
            return call(_UNARY[kind], expr.args[0])
        if isinstance(expr, sp.MatAdd):
            return self._sum(expr.args)
        if isinstance(expr, sp.MatMul):
            return self._chain(expr.args)
        if isinstance(expr, sp.Adjoint):
            return call("transpose", call("conj", expr.arg))
        if isinstance(expr, operators.PseudoInverse):
            return call("pseudo_inverse", expr.args[0], self.strict)
        if isinstance(expr, operators.Commutation):
            return call("commutation", *map(self.whole, expr.args))
        if isinstance(expr, sp.BlockMatrix):
            return call("blocks", int(expr.blockshape[1]), *children(expr))
        rows, cols = shape(expr)
        if isinstance(expr, operators.Unvec):
            return call("unvec", expr.args[0], self.whole(rows), self.whole(cols))
        if isinstance(expr, Explicit):
            return call("matrix", int(rows), int(cols), *children(expr))
        if isinstance(expr, sp.FunctionMatrix):
            axis = self._next_axis(expr)
            i, down, _ = self._index(sp.S.Zero, rows - 1, axis + 1)
            j, across, _ = self._index(sp.S.Zero, cols - 1, axis)
            return call("table", applied(expr.lamda, i, j), down, across)
        if kind in _SIZED:
            return call(_SIZED[kind], self.whole(rows), self.whole(cols))
        if isinstance(expr, sp.Identity):
            return call("identity", self.whole(rows))
        if isinstance(expr, sp.Inverse | sp.DiagMatrix):
            return self._apply(expr, self.value(sp.Identity(rows)))
        if isinstance(expr, sp.MatPow):
            return call("matrix_power", expr.base, call("number", expr.exp))
        raise DerivationError(f"{kind.__name__} has no numerical form, in {expr}")

    def _chain(self, factors: Chain) -> Value:
        if not is_matrix(factors[0]):
            return self._scaled(factors[0], self.value(joined(factors[1:])))
        if squared := self._squared_norm(factors):
            return squared
        if len(factors) == 3 and isinstance(factors[1], sp.DiagMatrix):
            left, middle, right = factors
            is_wide = shape(left)[0] != 1 != shape(right)[1]
            if is_wide and not _acts(left, middle.args[0]) and not _acts(right, middle.args[0]):
                return self.call("weighted_dot", left, middle.args[0], right)
        left, right = self._halves(factors)
        if _acts(right, left) and not _acts(left, right):
            flipped = self._apply(transpose(right), self.call("transpose", left))
            return self.call("transpose", flipped)
        if _acts(left, right):
            return self._apply(left, self.value(right))
        return self.call("dot", left, right)

    def _scaled(self, factor: Any, matrix: Value) -> Value:
        if factor == -1:
            return self.call("negative", matrix)
        return matrix if factor == 1 else self.call("scale", factor, matrix)

    def _squared_norm(self, chain: Chain) -> Value | None:
        """vᵀPv as ‖Pv‖², which cannot round below zero."""
        k = len(chain) // 2
        if len(chain) % 2 and is_projector(chain[k]):
            left, right = joined(chain[:k]), transpose(joined(chain[k + 1 :]))
            adjoint = left == conjugate(right)
            if adjoint or left == right and is_real(chain[k]):
                half = self.value(joined(chain[k:]))
                other = self.call("conj", half) if adjoint else half
                return self.call("dot", self.call("transpose", other), half)
        return None

    def _apply(self, operator: Any, operand: Value) -> Value:
        """operator × operand, without forming the operator."""
        if isinstance(operator, sp.Inverse):
            return self.call("solve", operator.arg, operand, self.strict)
        if isinstance(operator, sp.DiagMatrix):
            return self.call("multiply", operator.args[0], operand)
        if isinstance(operator, sp.MatAdd) and _is_structured(operator):
            return self.fold("add", (self._apply(part, operand) for part in operator.args))
        factor, chain = split(operator)
        if (factor, chain) == (1, (operator,)):
            return self.call("dot", operator, operand)
        for part in reversed(chain):
            operand = self._apply(part, operand)
        return self._scaled(factor, operand)


def _is_structured(total: Any) -> bool:
    """Whether a sum of matrices is cheaper to apply term by term, as I − uuᵀ is."""
    chains = [split(part)[1] for part in terms(total)]
    return any(len(c) != 1 or isinstance(c[0], sp.DiagMatrix | sp.Inverse) for c in chains)


def _acts(operator: Any, operand: Any) -> bool:
    if isinstance(operator, sp.MatAdd):
        rows, cols = shape(operator)
        return rows == cols and shape(operand) != (rows, cols) and _is_structured(operator)
    return isinstance(operator, sp.Inverse | sp.DiagMatrix)


@remembered
def _cheapest(sizes: tuple[int, ...]) -> tuple[int, int]:
    """The least cost of a chain of products with these sizes, and where to split it."""
    costs = []
    for k in range(1, len(sizes) - 1):
        halves = _cheapest(sizes[: k + 1])[0] + _cheapest(sizes[k:])[0]
        costs.append((halves + sizes[0] * sizes[k] * sizes[-1], k))
    return min(costs, default=(0, 0))
