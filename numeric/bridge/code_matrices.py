"""Code for matrices: products in their cheapest order, and operators applied, not formed."""

from typing import Any

import sympy as sp

from postselect.numeric.bridge.code import Lines, missing
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.algebra import Chain, joined, shape, split, terms, transpose
from postselect.symbolic.matrices.normal import conjugate
from postselect.symbolic.matrices.structure import is_projector, is_real
from postselect.symbolic.matrices.trees import Explicit, applied, children, is_matrix, remembered


class MatrixCode(Lines):
    def _element(self, matrix: Any, i: Any, j: Any) -> str:
        chain = split(matrix)[1]
        if not chain:
            return f"number(1 * ({self.whole(i)} == {self.whole(j)}))"
        if shape(matrix)[1] == 1:
            return f"take({self.value(matrix)}[..., 0], {self.whole(i)})"
        if i == j and len(chain) > 1 and len(set(shape(matrix))) == 1:
            return self.call("take", self._diagonal(chain), self.whole(i))
        return self.call("take", matrix, self.whole(i), self.whole(j))

    def _sizes(self, chain: Chain) -> tuple[int, ...]:
        """Stand-ins for the sizes along a chain: rectangular arguments are taken to be tall."""
        sizes = [shape(chain[0])[0], *(shape(factor)[1] for factor in chain)]
        return tuple(int(n) if n.is_Integer else 1000 if n in self.tall else 30 for n in sizes)

    def _trace(self, chain: Chain) -> str:
        sizes = self._sizes(chain)
        start = sizes.index(min(sizes))
        chain = chain[start:] + chain[:start]
        if shape(chain[0])[0] == 1:
            return self.let(f"{self.value(joined(chain))}[..., 0, 0][()]")
        return self.let(f"number({self._diagonal(chain)}.sum(-1))")

    def _diagonal(self, chain: Chain) -> str:
        if len(chain) == 1 and isinstance(chain[0], sp.DiagMatrix):
            return self.let(f"{self.value(chain[0].args[0])}[..., 0]")
        if len(chain) > 1:
            left, right = self._halves(chain)
            if not any(isinstance(half, sp.Inverse) for half in (left, right)):
                return self.let(f"({self.value(left)} * {self.value(right)}.mT).sum(-1)")
        return self.let(f"{self.value(joined(chain))}.diagonal(0, -2, -1)")

    def _halves(self, chain: Chain) -> tuple[Any, Any]:
        k = _cheapest(self._sizes(chain))[1]
        return joined(chain[:k]), joined(chain[k:])

    def _matrix(self, expr: Any) -> str:
        if isinstance(expr, sp.MatrixSymbol):
            raise missing(expr)
        if isinstance(expr, sp.MatAdd):
            return self._sum(expr.args)
        if isinstance(expr, sp.HadamardProduct):
            return " * ".join(map(self.value, expr.args))
        if isinstance(expr, sp.MatMul):
            if not is_matrix(expr.args[0]):
                return self.call("scale", expr.args[0], joined(expr.args[1:]))
            if squared := self._squared_norm(expr.args):
                return squared
            left, right = self._halves(expr.args)
            if _acts(right, left) and not _acts(left, right):
                return self._apply(transpose(right), self.let(f"{self.value(left)}.mT")) + ".mT"
            if _acts(left, right):
                return self._apply(left, self.value(right))
            return self.call("dot", left, right)
        if isinstance(expr, sp.Transpose):
            return f"{self.value(expr.arg)}.mT"
        if isinstance(expr, sp.Adjoint):
            return f"conj({self.value(expr.arg)}).mT"
        if isinstance(expr, sp.BlockMatrix):
            rows = (", ".join(map(self.value, row)) for row in expr.blocks.tolist())
            return f"blocks([[{'], ['.join(rows)}]])"
        rows, cols = shape(expr)
        if isinstance(expr, Explicit):
            return f"matrix([{', '.join(map(self.value, children(expr)))}], {rows}, {cols})"
        if isinstance(expr, sp.FunctionMatrix):
            axis = self._next_axis(expr)
            i, down, _ = self._index(sp.S.Zero, rows - 1, axis + 1)
            j, across, _ = self._index(sp.S.Zero, cols - 1, axis)
            return self.call("table", applied(expr.lamda, i, j), down, across)
        if isinstance(expr, sp.ZeroMatrix | sp.OneMatrix):
            kind = "ones" if isinstance(expr, sp.OneMatrix) else "zeros"
            return f"array(np.{kind}(({self.whole(rows)}, {self.whole(cols)})))"
        if isinstance(expr, sp.Identity):
            return f"array(np.eye({self.whole(rows)}))"
        if isinstance(expr, sp.Inverse | sp.DiagMatrix):
            return self._apply(expr, self.value(sp.Identity(rows)))
        if isinstance(expr, sp.MatPow):
            return self.call("matrix_power", expr.base, self.call("number", expr.exp))
        raise DerivationError(f"{type(expr).__name__} has no numerical form, in {expr}")

    def _squared_norm(self, chain: Chain) -> str | None:
        """vᵀPv as ‖Pv‖², which cannot round below zero."""
        k = len(chain) // 2
        if len(chain) % 2 and is_projector(chain[k]):
            left, right = joined(chain[:k]), transpose(joined(chain[k + 1 :]))
            if left == conjugate(right):
                return self.let("dot(conj({0}).mT, {0})".format(self.value(joined(chain[k:]))))
            if left == right and is_real(chain[k]):
                return self.let("dot({0}.mT, {0})".format(self.value(joined(chain[k:]))))
        return None

    def _apply(self, operator: Any, operand: str) -> str:
        """operator × operand, without forming the operator."""
        if isinstance(operator, sp.Inverse):
            return self.call("solve", operator.arg, operand, "strict")
        if isinstance(operator, sp.DiagMatrix):
            return self.let(f"{self.value(operator.args[0])} * {operand}")
        if isinstance(operator, sp.MatAdd) and _is_structured(operator):
            return self.let(" + ".join(self._apply(part, operand) for part in operator.args))
        factor, chain = split(operator)
        if (factor, chain) == (1, (operator,)):
            return self.call("dot", operator, operand)
        for part in reversed(chain):
            operand = self._apply(part, operand)
        return operand if factor == 1 else self.call("scale", factor, operand)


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
