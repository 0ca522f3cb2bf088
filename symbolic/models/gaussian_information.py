"""A and B in closed form for a Gaussian assumed model, and the choice of a derivation."""

from functools import cached_property, lru_cache
from typing import Any

import sympy as sp

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.calculus import derivative, gradient, hessian, jacobian
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.models.closed_forms import (
    inverse,
    is_zero,
    real_part,
    resummed,
    summed,
    tidy,
)
from postselect.symbolic.models.draws import INDEX, VALUE, Support, entry_of
from postselect.symbolic.models.expectations import draws_of, expectation, mean_of
from postselect.symbolic.models.gaussian_score import Truth, pairings
from postselect.symbolic.models.information import (
    FixedHessian,
    Independent,
    Information,
    require_normalised,
)
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree
from postselect.symbolic.models.rank_one import RankOne, spike_of
from postselect.symbolic.models.rewriting import in_scalars


class _Gaussian(Information):
    """A Gaussian assumed model.

    Where one formula gives every entry and the covariances are diagonal, scalars in INDEX stand
    for the matrices.
    """

    def __init__(self, assumed: Model, truth: Model | None) -> None:
        super().__init__(assumed, truth)
        source = truth or assumed
        self.c = sp.S.One if assumed.complex else sp.S.Half
        self.rows, self.columns = assumed.mean.rows, assumed.data.cols
        mean, cov = (
            _written_out(part.xreplace(self.names)) for part in (assumed.mean, assumed.cov)
        )
        if source.mean is None:
            self.draws = draws_of(source)
            if self.draws is None or self.columns != 1:
                raise DerivationError("no moment rule covers this true model")
            require_normalised(source)
            true_entry, true_variance = self._cumulant(1), self._cumulant(2)
        else:
            self.draws, true_entry, true_variance = None, entry_of(source.mean), source.variance
        entries: Any = entry_of(mean), assumed.variance, true_entry, true_variance
        self.by_entry = None not in entries and all(block.is_Symbol for block in self.theta)
        if self.by_entry:
            self.mu, self.m, self.Sigma = entries[0], true_entry, true_variance
            self.C = assumed.variance.xreplace(self.names)  # type: ignore[union-attr]
            return
        self.mu, self.C = mean, cov
        if self.draws is None:
            self.m, self.Sigma = _written_out(source.mean), _written_out(source.cov)
        else:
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
        if self.by_entry:
            return sp.Mul(*factors)
        chain = canonical(sp.MatMul(*factors))
        return tidy(chain) if isinstance(chain, sp.MatrixBase) else chain

    def _inverse(self, C: Any) -> Any:
        return 1 / C if self.by_entry else inverse(canonical(C))

    def _real(self, expr: Any) -> Any:
        return real_part(expr) if self.model.complex else expr

    def _trace(self, *factors: Any) -> sp.Expr:
        """Over all the snapshots."""
        square = self._chain(*factors)
        total = summed(square, self.rows) if self.by_entry else canonical(sp.Trace(square))
        return self.columns * self._real(total)

    def _form(self, a: Any, weight: Any, b: Any, is_scalar: bool = True) -> Any:
        """Re aᴴ·weight·b, over all the snapshots."""
        if self.by_entry:
            left = sp.conjugate(a) if self.model.complex else a
            return self.columns * summed(self._real(left * weight * b), self.rows)
        form = sp.MatMul(sp.Adjoint(a) if self.model.complex else sp.Transpose(a), weight, b)
        copies = self.columns if self.mu.cols == 1 else 1
        return copies * self._real(canonical(sp.Trace(form) if is_scalar else form))

    @cached_property
    def _expected(self) -> sp.Expr:
        """E[log f], but for a constant."""
        W, d = self._inverse(self.C) if self.by_entry else sp.Inverse(self.C), self.m - self.mu
        volume = self.rows * sp.log(self.C) if self.by_entry else sp.log(sp.Determinant(self.C))
        return -self.c * (self.columns * volume + self._trace(W, self.Sigma) + self._form(d, W, d))

    def _closed(self, expr: Any) -> Any:
        """With explicit inverses written out, and sums closed where the solution allows."""
        return resummed(expr) if self.by_entry else _written_out(expr)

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
        whole = hessian(self._expected, self.theta, complex=False)
        if len(self.theta) == 1 and self.theta[0].is_Matrix:
            return self._closed(whole.xreplace(self.solution))
        blocks = whole.blocks if isinstance(whole, sp.BlockMatrix) else whole
        return self.table(lambda i, j: self._closed(blocks[i, j].xreplace(self.solution)))

    def spread(self) -> Any:
        W, truth = self._inverse(self.C.xreplace(self.solution)), None
        if self.truth is not None:
            truth = Truth(self.m - self.mu.xreplace(self.solution), self.Sigma, self._cumulants())
        sides = []
        for block in self.theta:
            slope = (derivative if block.is_Symbol else jacobian)(self.mu, block, complex=False)
            rate = derivative(self.C, block).xreplace(self.solution) if self.C.has(block) else None
            sides.append(pairings(W, slope.xreplace(self.solution), rate, truth, self._chain))

        def entry(i: int, j: int) -> Any:
            is_scalar = self.theta[i].is_Symbol and self.theta[j].is_Symbol
            found = [
                self.c * weight * self._trace(left, right)
                if middle is None
                else self.c * weight * self._form(left, middle, right, is_scalar)
                for (weight, left, middle, _), (*_, right) in zip(sides[i], sides[j], strict=True)
                if left is not None and right is not None
            ]
            return sum(found[1:], found[0])

        return self.table(entry)

    def _cumulants(self) -> tuple[Any, ...]:
        """The third and fourth of independent true draws, where B depends on them."""
        if self.draws is None or not self.C.has(*self.theta):
            return ()
        found = self._cumulant(3), self._cumulant(4)
        if not self.by_entry and (self.model.variance is None or sp.Tuple(*found).has(INDEX)):
            raise DerivationError("no moment rule covers this covariance with non-Gaussian data")
        return found


@lru_cache(maxsize=128)
def information(assumed: Model, truth: Model | None) -> Information:
    """The derivation that suits these models."""
    if assumed.mean is None and assumed.single and (truth is None or truth.single):
        derivation = information.__wrapped__(assumed.single, truth and truth.single)
        derivation.copies = assumed.repeats
        return derivation
    assumed, truth = _recognised(assumed), truth and _recognised(truth)
    if truth is None and (spike := spike_of(assumed)):
        return RankOne(assumed, spike)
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
        return FixedHessian(assumed, None)
    if not is_sized:
        raise DerivationError("the parameter vector needs a numeric size")
    if truth is not None:
        require_normalised(truth)
    return Independent(in_scalars(assumed, ()), truth)


@lru_cache(maxsize=128)
def as_gaussian(model: Model) -> Model | None:
    """The Gaussian model whose log-density is the user's quadratic one, up to a constant."""
    data, entries = model.data, model.data_symbols
    is_termwise = model.draws and all(block.is_Symbol for block in model.blocks)
    if model.mean is not None or is_termwise or model.support != Support() or not data.is_Matrix:
        return None
    if data.cols != 1 or degree(model.log_pdf, entries) != 2:
        return None
    cov = sp.Inverse(canonical(-hessian(model.log_pdf, data, complex=False)))
    slope = gradient(model.log_pdf, data, complex=False)
    origin = {entry: sp.ZeroMatrix(*entry.shape) if entry.is_Matrix else 0 for entry in entries}
    mean = simplify(sp.MatMul(cov, slope.xreplace(origin)))
    # The μ of a written x − μ needs no inverse, which could not always be cancelled.
    for residual in sp.ordered(canonical(model.log_pdf).atoms(sp.MatAdd)):
        if residual.shape == data.shape:
            centre = canonical(data - residual)
            if not centre.has(*entries) and is_zero(simplify(slope.xreplace({data: centre}))):
                mean = centre
    guides: dict[str, Any] = {"start": dict(model.start), "bounds": dict(model.bounds)}
    return Model.gaussian(mean, simplify(cov), model.blocks, **guides)


def _recognised(one: Model) -> Model:
    """`as_gaussian`, once it is confirmed that the constant which that leaves out is free of θ."""
    twin, data = as_gaussian(one), one.data
    if twin is None:
        return one
    if isinstance(data, sp.MatrixBase):
        log_pdf = one.log_pdf.xreplace({entry: twin.data[k, 0] for k, entry in enumerate(data)})
    else:
        log_pdf = one.log_pdf.xreplace({data: twin.data})
    for block in one.blocks:
        mean = tidy(_written_out(expectation(gradient(log_pdf, block, complex=False), twin)))
        if mean != 0 and not is_zero(mean):
            raise DerivationError(f"cannot confirm that log_pdf is normalised: E[score] is {mean}")
    return twin


def _written_out(expr: Any) -> Any:
    """With the inverses of explicit matrices worked out."""
    return expr.replace(
        lambda node: isinstance(node, sp.Inverse), lambda node: inverse(canonical(node.arg))
    )
