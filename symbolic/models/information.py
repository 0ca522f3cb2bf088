"""The pseudo-true parameter, A, B and the bound (6), in closed form."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import sympy as sp

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.calculus import gradient, jacobian
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.structure import real_matrix
from postselect.symbolic.matrices.trees import Explicit, holds, raw
from postselect.symbolic.models.closed_forms import (
    Singular,
    inverse,
    is_zero,
    only_root,
    resummed,
    summed,
    tidy,
)
from postselect.symbolic.models.draws import INDEX, Draws
from postselect.symbolic.models.expectations import Conditions, draws_of, mean_of
from postselect.symbolic.models.floats import with_floats
from postselect.symbolic.models.intricate import inverse_by_entries, is_intricate, null_vector
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree, entries_of
from postselect.symbolic.models.rewriting import in_scalars

UNNORMALISED = (
    "the score does not have mean zero, so log_pdf is not a density for every value of the "
    "parameters: include the normalising terms that depend on them, and state the support"
)


class Information:
    """The derivation for one pair of models, step by step. Without a truth it is Fisher's.

    The assumed parameters are renamed, since the truth may use the same symbols.
    """

    def __init__(self, assumed: Model, truth: Model | None) -> None:
        self.model, self.truth = assumed, truth
        self.copies = sp.S.One
        self.conditions: Conditions = set()
        self.names = {block: _twin(block) if truth else block for block in assumed.blocks}
        self.theta = list(self.names.values())

    def slopes(self) -> list[Any]:
        """E[score], a block at a time."""
        raise NotImplementedError

    def curvature(self) -> Any:
        raise NotImplementedError

    def spread(self) -> Any:
        raise NotImplementedError

    def matched(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def solution(self) -> dict[Any, Any]:
        """The one point where E[score] vanishes, by solving for one block after another."""
        if self.truth is None:
            return {}
        solved = self.matched()
        is_solved = len(solved) == len(self.theta)
        pending = {} if is_solved else dict(zip(self.theta, self.slopes(), strict=True))
        while unknown := [block for block in self.theta if block not in solved]:
            pairs = [(b, b) for b in unknown if b in pending]
            pairs += [
                (a, b) for a in pending for b in unknown if a != b and a.is_Symbol and b.is_Symbol
            ]
            for source, block in pairs:
                root = _root(tidy(resummed(pending[source].xreplace(solved))), block, unknown)
                if root is not None:
                    break
            else:
                raise DerivationError("the pseudo-true parameter has no closed form here")
            del pending[source]
            solved = {key: tidy(value.xreplace({block: root})) for key, value in solved.items()}
            solved[block] = root
        for block, root in solved.items():
            if block.is_Symbol and (
                root.has(sp.zoo, sp.nan) or (block.is_positive and root.is_positive is False)
            ):
                raise DerivationError(
                    f"the best {block.name} is {root}, outside the parameter space"
                )
        return solved

    def at_solution(self, expr: Any) -> Any:
        """`expr`, a function of the assumed parameters, at their pseudo-true values."""
        return expr.xreplace(self.names).xreplace(self.solution)

    @cached_property
    def pseudo_true(self) -> Any:
        return stacked([[self.at_solution(block)] for block in self.model.blocks])

    @cached_property
    def B(self) -> Any:
        return tidy(_scaled(self.copies, self.spread()))

    @cached_property
    def A(self) -> Any:
        if self.truth is None:
            return _scaled(-1, self.B)
        A = tidy(_scaled(self.copies, self.curvature()))
        if isinstance(A, sp.MatrixBase) and any(entry.is_positive for entry in A.diagonal()):
            raise DerivationError("the expected log-likelihood has no maximum")
        return A

    def bound(self, A: Any, B: Any, of: Any) -> Any:
        """A⁻¹BA⁻¹, for the functions `of` if there are any."""
        inverted, product = B if self.truth is None else A, _product
        if isinstance(inverted, Explicit) and is_intricate(inverted):
            if (lost := null_vector(inverted)) is not None:
                raise unidentified(entries_of(self.model.blocks), lost)
            left, product = inverse_by_entries(inverted), product_as_written
        else:
            try:
                left = inverse(inverted)
            except Singular as error:
                raise unidentified(entries_of(self.model.blocks), error.args[0]) from None
        matrix = left if self.truth is None else product(left, B, left)
        if of is None:
            return matrix
        of = of.xreplace(dict(self.model.forms))
        slope = self.at_solution(jacobian(of, self.model.params, complex=False))
        slope = slope.as_explicit() if isinstance(matrix, sp.MatrixBase) else slope
        return product(
            slope, matrix, slope.T if isinstance(slope, sp.MatrixBase) else sp.transpose(slope)
        )

    def table(self, entry: Callable[[int, int], Any]) -> Any:
        """A symmetric matrix, from its blocks on and above the diagonal."""
        span = range(len(self.theta))
        upper = {(i, j): tidy(entry(i, j)) for i in span for j in span if i <= j}
        flipped = {
            (j, i): simplify(block.T) if block.is_Matrix else block
            for (i, j), block in upper.items()
        }
        return stacked([[(flipped | upper)[i, j] for j in span] for i in span])


class Unidentified(DerivationError):
    """The information matrix is singular."""


def unidentified(names: Any, direction: Any) -> Unidentified:
    """The error for a matrix with this null vector."""
    moving = [
        (name, with_floats(sp.S(weight)))
        for name, weight in zip(names, direction, strict=True)
        if weight != 0
    ]
    lost, weights = (sp.Tuple(*part) for part in zip(*moving, strict=True))
    combination = lost if weights.free_symbols else sp.Add(*(a * b for a, b in moving))
    reason = "depend on it here" if len(lost) == 1 else f"change as {lost} moves along {weights}"
    return Unidentified(
        f"the information matrix is singular: {combination} cannot be identified, since the "
        f"likelihood does not {reason}"
    )


class Independent(Information):
    """Both models are independent scalar observations, so everything is a sum over those."""

    @cached_property
    def _groups(self) -> list[tuple[sp.Expr, Draws]]:
        """The assumed log-density and the true draws: one pair, or one for each observation."""
        assumed, truth = draws_of(self.model), draws_of(self.truth or self.model)
        if assumed is None or truth is None:
            raise DerivationError("no moment rule covers dependent data that are not Gaussian")
        term = assumed.term.xreplace(self.names)
        both = sp.Tuple(term, truth.term)
        if not holds(both, sp.MatrixBase) and not any(
            case.has(INDEX) for case in both.atoms(sp.Eq)
        ):
            return [(term, truth)]
        pairs = [map(canonical, both.xreplace({INDEX: sp.Integer(k)})) for k in range(truth.count)]
        return [(one, Draws(other, sp.S.One, truth.support)) for one, other in pairs]

    def total(self, function: Callable[..., sp.Expr], *args: Any) -> sp.Expr:
        """The sum over the observations of function(log-density, E, *args)."""
        total = sp.S.Zero
        for term, draws in self._groups:
            E = partial(mean_of, draws=draws, conditions=self.conditions)
            total += summed(function(term, E, *args), draws.count)
        return total

    def matched(self) -> dict[Any, Any]:
        """The truth's own parameters, if the assumed model is then exactly right."""
        assert self.truth is not None
        for names in (self.model.blocks, self.truth.blocks):
            guess = dict(zip(self.theta, names, strict=False))
            is_right = all(term.xreplace(guess) == truth.term for term, truth in self._groups)
            if is_right and len(guess) == len(names) and self.model.support == self.truth.support:
                return guess
        return {}

    def mean_score(self, block: Any) -> sp.Expr:
        return self.total(lambda term, E: E(gradient(term, block)))

    def slopes(self) -> list[Any]:
        if self.model.has_corners:
            raise DerivationError("the log-density has a corner, which no moment rule covers")
        return [self.mean_score(block) for block in self.theta]

    def curvature(self) -> Any:
        if self.matched():
            return _scaled(-1, self.spread())

        def mean(term: sp.Expr, E: Any, i: int, j: int) -> sp.Expr:
            return E(gradient(gradient(term, self.theta[i]), self.theta[j]).xreplace(self.solution))

        return self.table(partial(self.total, mean))

    def spread(self) -> Any:
        def covariance(term: sp.Expr, E: Any, i: int, j: int) -> sp.Expr:
            u, v = (gradient(term, self.theta[k]).xreplace(self.solution) for k in (i, j))
            return E(u * v) - E(u) * E(v)

        B = self.table(partial(self.total, covariance))
        require_normalised(self.model)
        return B


class FixedHessian(Information):
    """A regression of symbolic size with a canonical link, whose Hessian holds no data."""

    def spread(self) -> Any:
        return _scaled(-1, self.model.hessian)


def require_normalised(model: Model) -> None:
    """The rules see the distribution only up to a constant, which must be free of θ."""
    if model.draws is None or model.draws.is_normalised:
        return
    model = in_scalars(model, ())
    for block in model.blocks:
        if not vanishes(Independent(model, None).mean_score(block)):
            raise DerivationError(UNNORMALISED)


def vanishes(mean: sp.Expr) -> bool:
    mean = tidy(mean)
    return bool(mean == 0 or sp.simplify(sp.expand_log(mean, force=True)) == 0)


def _root(equation: Any, block: Any, unknown: list[Any]) -> Any:
    if block.is_Symbol:
        return only_root(equation, block, unknown)
    if degree(equation, [block]) != 1:
        return None
    origin = equation.xreplace({block: sp.ZeroMatrix(*block.shape)})
    return tidy(sp.MatMul(-1, inverse(tidy(jacobian(equation, block, complex=False))), origin))


def _twin(block: Any) -> Any:
    if block.is_Symbol:
        return sp.Dummy(block.name, **{"real": True, **block.assumptions0})
    return real_matrix(f"{block.name} assumed", block.rows)


def stacked(blocks: list[list[Any]]) -> Any:
    """An explicit matrix where the sizes allow, and else a matrix of blocks."""
    rows = [[b if b.is_Matrix else sp.ImmutableMatrix([b]) for b in row] for row in blocks]
    rows = [
        [b.as_explicit() if is_zero(b) and b.rows * b.cols in range(99) else b for b in row]
        for row in rows
    ]
    if all(isinstance(block, sp.MatrixBase) for row in rows for block in row):
        return sp.ImmutableMatrix(sp.Matrix.vstack(*(sp.Matrix.hstack(*row) for row in rows)))
    return rows[0][0] if len(rows) == 1 else sp.BlockMatrix(rows)


def _scaled(factor: Any, matrix: Any) -> Any:
    if isinstance(matrix, sp.BlockMatrix):
        return stacked(
            [[_scaled(factor, block) for block in row] for row in matrix.blocks.tolist()]
        )
    return factor * matrix if isinstance(matrix, sp.MatrixBase) else simplify(factor * matrix)


def product_as_written(*factors: Any) -> Any:
    """With no entry multiplied out."""
    is_explicit = all(isinstance(factor, Explicit) for factor in factors)
    return sp.prod(factors[1:], factors[0]) if is_explicit else raw(sp.MatMul, *factors)


def _product(*factors: Any) -> Any:
    if all(isinstance(factor, sp.MatrixBase) for factor in factors):
        return tidy(sp.prod(factors[1:], factors[0]))
    if not all(isinstance(factor, sp.BlockMatrix) for factor in factors):
        return tidy(sp.MatMul(*factors))
    left, middle, right = (factor.blocks for factor in factors)

    def block(i: int, j: int) -> Any:
        chains = [
            (left[i, k], middle[k, m], right[m, j])
            for k in range(middle.rows)
            for m in range(middle.cols)
        ]
        terms = [sp.MatMul(*chain) for chain in chains if not any(map(is_zero, chain))]
        return tidy(sp.MatAdd(sp.ZeroMatrix(left[i, 0].rows, right[0, j].cols), *terms))

    return stacked([[block(i, j) for j in range(right.cols)] for i in range(left.rows)])
