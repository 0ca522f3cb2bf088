"""The pseudo-true parameter, A, B and the bound (6), in closed form."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import sympy as sp

from postselect.symbolic.calculus import derivative, gradient, hessian, jacobian
from postselect.symbolic.closed_forms import (
    Singular,
    inverse,
    is_zero,
    only_root,
    real_part,
    resummed,
    summed,
    tidy,
)
from postselect.symbolic.draws import INDEX, VALUE, Draws, Support, entry_of
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.expectations import Conditions, draws_of, expectation, mean_of
from postselect.symbolic.models import Model, in_scalars
from postselect.symbolic.parameters import degree
from postselect.symbolic.simplify import simplify
from postselect.symbolic.structure import real_matrix
from postselect.symbolic.trees import holds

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
        pending = dict(zip(self.theta, self.slopes(), strict=True))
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
        return self.spread()

    @cached_property
    def A(self) -> Any:
        if self.truth is None:
            return _scaled(-1, self.B)
        A = self.curvature()
        if isinstance(A, sp.MatrixBase) and any(entry.is_positive for entry in A.diagonal()):
            raise DerivationError("the expected log-likelihood has no maximum")
        return A

    def bound(self, A: Any, B: Any, of: Any) -> Any:
        """A⁻¹BA⁻¹, for the functions `of` if there are any."""
        try:
            left = inverse(B if self.truth is None else A)
        except Singular as error:
            raise DerivationError(unidentified(self.model.blocks, error.args[0])) from None
        matrix = left if self.truth is None else _product(left, B, left)
        if of is None:
            return matrix
        slope = self.at_solution(jacobian(of, self.model.params, complex=False))
        slope = slope.as_explicit() if isinstance(matrix, sp.MatrixBase) else slope
        return _product(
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


def unidentified(names: Any, direction: Any) -> str:
    """The message for a singular matrix with this null vector."""
    combination = sp.Add(*(weight * name for weight, name in zip(direction, names, strict=True)))
    return (
        f"the information matrix is singular: {combination} cannot be identified, since the "
        "likelihood does not change along that direction; fix or merge those parameters"
    )


class _Independent(Information):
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
        pairs = [simplify_each(both.xreplace({INDEX: sp.Integer(k)})) for k in range(truth.count)]
        return [(one, Draws(other, sp.S.One, truth.support)) for one, other in pairs]

    def _total(
        self, function: Callable[[sp.Expr, Callable[[sp.Expr], sp.Expr]], sp.Expr]
    ) -> sp.Expr:
        return sp.Add(
            *(
                summed(
                    function(term, lambda expr, draws=draws: mean_of(expr, draws, self.conditions)),
                    draws.count,
                )  # type: ignore[misc]
                for term, draws in self._groups
            )
        )

    def slopes(self) -> list[Any]:
        if self.model.has_corners:
            raise DerivationError("the log-density has a corner, which no moment rule covers")
        return [self._total(lambda term, E, b=b: E(gradient(term, b))) for b in self.theta]  # type: ignore[misc]

    def curvature(self) -> Any:
        def entry(i: int, j: int) -> sp.Expr:
            a, b = self.theta[i], self.theta[j]
            return self._total(
                lambda term, E: E(gradient(gradient(term, a), b).xreplace(self.solution))
            )

        return self.table(entry)

    def spread(self) -> Any:
        def covariance(i: int, j: int, term: sp.Expr, E: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
            u, v = (gradient(term, self.theta[k]).xreplace(self.solution) for k in (i, j))
            return E(u * v) - (E(u) * E(v) if self.truth else 0)

        B = self.table(lambda i, j: self._total(lambda term, E: covariance(i, j, term, E)))
        require_normalised(self.model)
        return B


class _FixedHessian(Information):
    """A regression of symbolic size with a canonical link, whose Hessian holds no data."""

    def spread(self) -> Any:
        return _scaled(-1, self.model.hessian)


def require_normalised(model: Model) -> None:
    """The rules see the distribution only up to a constant, which must be free of θ."""
    if model.draws is None or model.draws.is_normalised:
        return
    for term, draws in _Independent(model, None)._groups:
        for block in model.blocks:
            mean = tidy(mean_of(gradient(term, block), draws, set()))
            if mean != 0 and sp.simplify(sp.expand_log(mean, force=True)) != 0:
                raise DerivationError(UNNORMALISED)


def simplify_each(pair: sp.Tuple) -> list[sp.Expr]:
    return [simplify(expr) if holds(expr, sp.MatrixExpr) else expr for expr in pair]


class _Gaussian(Information):
    """A Gaussian assumed model, whose score is quadratic in the data.

    With c = 1/2 for real data and 1 for complex, e = x − E x, d = E x − μ, Gᵢ = C⁻¹(∂ᵢC)C⁻¹ and
    aᵢ = C⁻¹∂ᵢμ + Gᵢd, the score is a constant plus 2c Re aᵢᴴe + c eᴴGᵢe. Where one formula
    gives every entry and the covariances are diagonal, scalars in INDEX stand for the matrices.
    """

    def __init__(self, assumed: Model, truth: Model | None) -> None:
        super().__init__(assumed, truth)
        source = truth or assumed
        self.c = sp.S.One if assumed.complex else sp.S.Half
        self.rows, self.columns = assumed.mean.rows, assumed.data.cols
        mean, cov = assumed.mean.xreplace(self.names), assumed.cov.xreplace(self.names)
        if source.mean is None:
            self.draws = draws_of(source)
            if self.draws is None or self.columns != 1:
                raise DerivationError("no moment rule covers this true model")
            require_normalised(source)
            true_entry, true_variance = self._cumulant(1), self._cumulant(2)
        else:
            self.draws, true_entry, true_variance = None, entry_of(source.mean), source.variance
        entries = entry_of(mean), assumed.variance, true_entry, true_variance
        self.by_entry = None not in entries and all(block.is_Symbol for block in self.theta)
        if self.by_entry:
            self.mu, self.m, self.Sigma = entries[0], true_entry, true_variance
            self.C = assumed.variance.xreplace(self.names)  # type: ignore[union-attr]
            return
        self.mu, self.C, self.m, self.Sigma = mean, cov, source.mean, source.cov
        if self.draws is not None:
            self.m = sp.FunctionMatrix(self.rows, 1, sp.Lambda((INDEX, sp.Dummy()), true_entry))
            self.m = self.m.as_explicit() if isinstance(mean, sp.MatrixBase) else self.m
            if true_variance.has(INDEX):
                raise DerivationError("no moment rule covers unequal variances with a matrix mean")
            self.Sigma = true_variance * sp.Identity(self.rows)
        if self.mu.cols != self.m.cols:
            wide = sp.OneMatrix(1, self.columns)
            self.mu, self.m = (
                side * wide if side.cols == 1 else side for side in (self.mu, self.m)
            )

    def _cumulant(self, order: int) -> sp.Expr:
        assert self.draws is not None
        centre = self._cumulant(1) if order > 1 else 0
        moment = mean_of((VALUE - centre) ** order, self.draws, self.conditions)
        return tidy(moment - 3 * self._cumulant(2) ** 2 if order == 4 else moment)

    def _chain(self, *factors: Any) -> Any:
        return sp.Mul(*factors) if self.by_entry else simplify(sp.MatMul(*factors))

    def _inverse(self, C: Any) -> Any:
        return 1 / C if self.by_entry else inverse(simplify(C))

    def _real(self, expr: Any) -> Any:
        return real_part(expr) if self.model.complex else expr

    def _trace(self, *factors: Any) -> sp.Expr:
        """Over all the snapshots."""
        square = self._chain(*factors)
        total = summed(square, self.rows) if self.by_entry else simplify(sp.Trace(square))
        return self.columns * self._real(total)

    def _form(self, a: Any, weight: Any, b: Any, is_scalar: bool = True) -> Any:
        """Re aᴴ·weight·b, over all the snapshots."""
        if self.by_entry:
            left = sp.conjugate(a) if self.model.complex else a
            return self.columns * summed(self._real(left * weight * b), self.rows)
        form = sp.MatMul(sp.Adjoint(a) if self.model.complex else sp.Transpose(a), weight, b)
        copies = self.columns if self.mu.cols == 1 else 1
        return copies * self._real(simplify(sp.Trace(form) if is_scalar else form))

    @cached_property
    def _expected(self) -> sp.Expr:
        """E[log f], but for a constant."""
        W, d = self._inverse(self.C) if self.by_entry else sp.Inverse(self.C), self.m - self.mu
        volume = self.rows * sp.log(self.C) if self.by_entry else sp.log(sp.Determinant(self.C))
        return -self.c * (self.columns * volume + self._trace(W, self.Sigma) + self._form(d, W, d))

    def _closed(self, expr: Any) -> Any:
        """With explicit inverses written out, and sums closed where the solution allows."""
        expr = expr.replace(
            lambda node: isinstance(node, sp.Inverse), lambda node: inverse(node.arg)
        )
        return resummed(expr) if self.by_entry else expr

    def matched(self) -> dict[Any, Any]:
        """Parameters that make the mean exactly right, which nothing can better."""
        own = [block for block in self.theta if self.mu.has(block)]
        if not own or self.C.has(*own):
            return {}
        assert self.truth is not None
        guesses = [
            {twin: block for block, twin in self.names.items()},
            dict(zip(self.theta, self.truth.blocks, strict=False)),
        ]
        if self.by_entry and degree(self.mu, own) > 1:
            wilds = {block: sp.Wild(f"w{k}", exclude=[INDEX]) for k, block in enumerate(own)}
            found = self.m.match(self.mu.xreplace(wilds)) or {}
            guesses.append({block: found[wild] for block, wild in wilds.items() if wild in found})
        for guess in guesses:
            fits = all(
                b in guess and getattr(b, "shape", ()) == getattr(guess[b], "shape", ())
                for b in own
            )
            if fits and self.mu.xreplace(guess) == self.m:
                return {block: guess[block] for block in own}
        return {}

    def slopes(self) -> list[Any]:
        return [
            self._closed(gradient(self._expected, block, complex=False)) for block in self.theta
        ]

    def curvature(self) -> Any:
        if all(block.is_Symbol for block in self.theta) or len(self.theta) > 1:
            whole = hessian(self._expected, self.theta, complex=False)
            blocks = whole.blocks if isinstance(whole, sp.BlockMatrix) else whole
            return self.table(lambda i, j: self._closed(blocks[i, j].xreplace(self.solution)))
        return tidy(
            self._closed(
                hessian(self._expected, self.theta[0], complex=False).xreplace(self.solution)
            )
        )

    def spread(self) -> Any:
        C, d = self.C.xreplace(self.solution), self.m - self.mu.xreplace(self.solution)
        W, a, G = self._inverse(C), [], []
        for block in self.theta:
            slope = (derivative if block.is_Symbol else jacobian)(self.mu, block, complex=False)
            a.append(self._chain(W, slope.xreplace(self.solution)))
            G.append(
                self._chain(W, derivative(self.C, block).xreplace(self.solution), W)
                if self.C.has(block)
                else None
            )
            a[-1] += self._chain(G[-1], d) if self.truth and G[-1] is not None else 0 * a[-1]

        def entry(i: int, j: int) -> Any:
            is_scalar = self.theta[i].is_Symbol and self.theta[j].is_Symbol
            total = 2 * self.c * self._form(a[i], self.Sigma, a[j], is_scalar)
            if G[i] is not None and G[j] is not None:
                total += self.c * self._trace(G[i], self.Sigma, G[j], self.Sigma)
            for skewed in self._beyond_gaussian(a[i], G[i], a[j], G[j], is_scalar):
                total += skewed
            return total

        return self.table(entry)

    def _beyond_gaussian(self, a: Any, G: Any, b: Any, H: Any, is_scalar: bool) -> list[Any]:
        """What the third and fourth cumulants of independent true draws add to B."""
        if self.draws is None or (G is None and H is None):
            return []
        third, fourth = self._cumulant(3), self._cumulant(4)
        if not self.by_entry and (
            self.model.variance is None or (third + sp.I * fourth).has(INDEX)
        ):
            raise DerivationError("no moment rule covers this covariance with non-Gaussian data")
        ones = sp.S.One if self.by_entry else sp.OneMatrix(self.rows, 1)
        terms = [] if G is None or H is None else [self._trace(fourth * G, H) / 4]
        terms += [] if H is None else [self._form(a, third * H / 2, ones, is_scalar)]
        return terms + ([] if G is None else [self._form(ones, third * G / 2, b, is_scalar)])


@lru_cache(maxsize=128)
def information(assumed: Model, truth: Model | None) -> Information:
    """The derivation that suits these models."""
    vectors = [block for block in assumed.blocks if block.is_Matrix]
    if assumed.mean is not None:
        if vectors and (assumed.cov.has(*vectors) or assumed.mean.cols != 1):
            assumed = in_scalars(assumed, ())
        return _Gaussian(assumed, truth)
    is_sized = all(sp.S(block.rows).is_Integer for block in vectors)
    if (
        not is_sized
        and truth is None
        and assumed.draws
        and assumed.draws.is_normalised
        and assumed.has_fixed_hessian
    ):
        return _FixedHessian(assumed, None)
    if not is_sized:
        raise DerivationError("the parameter vector needs a numeric size")
    if truth is not None:
        require_normalised(truth)
    return _Independent(in_scalars(assumed, ()), truth)


@lru_cache(maxsize=128)
def as_gaussian(model: Model) -> Model | None:
    """The Gaussian model whose log-density is the user's quadratic one, up to a constant."""
    data = model.data
    entries = list(data) if isinstance(data, sp.MatrixBase) else [data]
    if model.single is not None and model.mean is None:
        one = as_gaussian(model.single)
        return one and Model.gaussian(one.mean, one.cov, one.blocks, snapshots=model.repeats)
    if model.mean is not None or model.draws or model.support != Support() or not data.is_Matrix:
        return None
    if data.cols != 1 or degree(model.log_pdf, entries) != 2:
        return None
    cov = sp.Inverse(_scaled(-1, hessian(model.log_pdf, data)))
    origin = {entry: sp.ZeroMatrix(*entry.shape) if entry.is_Matrix else 0 for entry in entries}
    mean = simplify(sp.MatMul(cov, gradient(model.log_pdf, data).xreplace(origin)))
    guides = {"start": dict(model.start), "bounds": dict(model.bounds)}
    return Model.gaussian(mean, simplify(cov), model.blocks, **guides)


def require_same_score(model: Model, gaussian: Model) -> None:
    """Confirm that the constant which `as_gaussian` left out is free of θ."""
    one, twin = (
        (model.single, gaussian.single) if model.single and gaussian.single else (model, gaussian)
    )
    data = one.data
    if isinstance(data, sp.MatrixBase):
        log_pdf = one.log_pdf.xreplace({entry: twin.data[k, 0] for k, entry in enumerate(data)})
    else:
        log_pdf = one.log_pdf.xreplace({data: twin.data})
    for block in one.blocks:
        mean = tidy(expectation(gradient(log_pdf, block), twin))
        if mean != 0 and not is_zero(mean):
            raise DerivationError(f"cannot confirm that log_pdf is normalised: E[score] is {mean}")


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


def _product(*factors: Any) -> Any:
    if all(isinstance(factor, sp.MatrixBase) for factor in factors):
        return tidy(sp.prod(factors[1:], factors[0]))
    if not all(isinstance(factor, sp.BlockMatrix) for factor in factors):
        return tidy(sp.MatMul(*factors))
    left, middle, right = (factor.blocks for factor in factors)
    inner = [(k, m) for k in range(middle.rows) for m in range(middle.cols)]
    return stacked(
        [
            [
                tidy(
                    sp.MatAdd(*(sp.MatMul(left[i, k], middle[k, m], right[m, j]) for k, m in inner))
                )
                for j in range(right.cols)
            ]
            for i in range(left.rows)
        ]
    )
