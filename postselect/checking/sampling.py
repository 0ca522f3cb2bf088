"""Expectations by sampling. A sample that has not resolved its tail decides nothing."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy as sp

from postselect.checking import compare
from postselect.checking.derivatives import worked_out
from postselect.checking.failures import Mismatch, Undefined, Unsettled
from postselect.checking.laws import RandomVariable, depends
from postselect.checking.nodes import Expected, Shaped
from postselect.checking.points import Points
from postselect.checking.result import Check, show
from postselect.checking.search import Effort
from postselect.checking.statement import Statement
from postselect.checking.values import Point, Values, as_point
from postselect.numeric.arrays import Array, to_mpmath
from postselect.numeric.bridge.functions import lambdify
from postselect.numeric.models.model import NumericModel
from postselect.symbolic.matrices.trees import free, holds, is_matrix, mapped, nodes, replaced

DRAWS = 2**17
STANDARD_ERRORS = 6
_GROUPS, _PILOT, _FEWEST = 32, 2**11, 1000
_UNRESOLVED = "the event is too rare, or the tails too heavy, for sampling"


class Sampler:
    """A statement with a symbol for each expectation, and the means to estimate those."""

    def __init__(self, stated: Statement, variables: list[RandomVariable]):
        self.means: dict[Any, Any] = {}
        """The symbol for each expectation, inner ones first."""
        exact = {f: sp.Rational(number) for f, (number, _) in stated.rounded.items()}
        lhs, rhs = (self.named(worked_out(replaced(s, exact))) for s in (stated.lhs, stated.rhs))
        self.statement = dataclasses.replace(stated, lhs=lhs, rhs=rhs, rounded={})
        self.variables = [x for x in variables if x.is_in(sp.Tuple(*self.means))]
        if any(depends(x, y) for x in self.variables for y in variables if x != y):
            raise Unsettled("sampling needs laws that do not depend on each other")

    def named(self, expr: Any) -> Any:
        if isinstance(expr, Shaped) and isinstance(expr.args[0], Expected):
            expr = expr.args[0]
        expr = mapped(self.named, expr) if holds(expr, Expected) else expr
        if not isinstance(expr, Expected):
            return expr
        name, body = f"mean′{len(self.means)}", expr.args[0]
        symbol = sp.MatrixSymbol(name, *body.shape) if is_matrix(body) else sp.Symbol(name)
        return self.means.setdefault(expr, symbol)

    def points(self, effort: Effort) -> Points:
        models = [x.model for x in self.variables]
        inside = [*self.means, *(part for m in models for part in (*m.blocks, *m.symbols))]
        sides = self.statement.lhs, self.statement.rhs
        frame = Statement(sp.Tuple(*inside), sp.Tuple(*sides), assuming=self.statement.assuming)
        points = Points(frame, effort.fixed, effort.seed)
        random = free(sp.Tuple(*(x.variable for x in self.variables))) - free(frame.rhs)
        supplied = {*random, *self.means.values(), *(c[0] for m in models for c in m.constants)}
        points.open = [symbol for symbol in points.open if symbol not in supplied]
        if any(isinstance(symbol, sp.IndexedBase) for symbol in points.open):
            raise Unsettled("sampling needs the model's covariates as numbers")
        return points

    def estimates(self, values: Values, count: int, rng: np.random.Generator) -> dict[Any, Array]:
        """Each mean from the whole sample, and then from each group of its draws."""
        numbers = {symbol: _floats(item, symbol) for symbol, item in values.items()}
        known = dict(numbers)
        for x in self.variables:
            model = NumericModel(x.model, numbers)
            theta = np.concatenate([np.empty(0), *(np.ravel(numbers[b]) for b in x.model.blocks)])
            known = model.values | known | _by_symbol(x, model.draw(theta, count, rng), values)
        found = {}
        for node, symbol in self.means.items():
            body, event = node.args
            inside = _evaluated(sp.Piecewise((1, event), (0, True)), known, count) > 0
            draws = _evaluated(body, known, count)[inside]
            if len(draws) < _FEWEST * count / DRAWS or not np.isfinite(draws).all():
                raise Unsettled(_UNRESOLVED)
            if any(x.is_in(body) for x in self.variables):
                _require_resolved(body, draws, lambda e, k=inside: _evaluated(e, known, count)[k])
            known[symbol] = draws.mean(axis=0)
            groups = [group.mean(axis=0) for group in np.array_split(draws, _GROUPS)]
            found[symbol] = np.array([known[symbol], *groups, np.abs(draws).mean(axis=0)])
        return found

    def resolved_samples(
        self, points: Points, draws: int, seed: int
    ) -> Iterator[tuple[Values, dict[Any, Array]]]:
        """The points where the sample resolves its tail, each with its estimates."""
        rng = np.random.default_rng(seed)
        for values in _trials(points):
            with contextlib.suppress(Undefined, Unsettled):
                if draws == DRAWS and points.sizes:
                    self.estimates(values, _PILOT, rng)
                yield values, self.estimates(values, draws, rng)

    def estimated_points(self, effort: Effort) -> Iterator[Point]:
        """One point that also holds the estimate of each mean, if there is such a point."""
        samples = self.resolved_samples(self.points(effort), DRAWS, effort.seed)
        return (_point(values, means, 0) for values, means in itertools.islice(samples, 1))

    def sides(self, values: Values, estimates: dict[Any, Array]) -> tuple[Array, Array]:
        """Both sides as matrices, at each of the estimates."""
        found = []
        for k in range(_GROUPS + 1):
            point = _point(values, estimates, k)
            found.append(compare.matrices_at(self.statement, point))
        left, right = np.array(found, dtype=object).astype(complex).swapaxes(0, 1)
        return (left, right) if left.imag.any() or right.imag.any() else (left.real, right.real)


def _point(values: Values, estimates: dict[Any, Array], group: int) -> Point:
    means = {symbol: to_mpmath(each[group]) for symbol, each in estimates.items()}
    return as_point(values) | {
        symbol: mean.reshape(len(mean), -1) if mean.ndim else mean.item()
        for symbol, mean in means.items()
    }


def _floats(item: Any, symbol: Any) -> Any:
    array = np.array(item.tolist() if is_matrix(item) else item).astype(complex)
    array = array if array.imag.any() else array.real
    return array[:, 0] if is_matrix(symbol) and symbol.cols == 1 else array


def _by_symbol(x: RandomVariable, data: Array, values: Values) -> dict[Any, Array]:
    if isinstance(x.variable, sp.MatrixBase | sp.Symbol):
        return dict(zip(x.variable if is_matrix(x.variable) else [x.variable], data.T, strict=True))
    if is_matrix(x.variable) and x.variable.cols != 1:
        data = data.reshape(len(data), int(sp.S(x.variable.rows).xreplace(values)), -1)
    return {x.variable: data}


def _evaluated(expr: Any, known: dict[Any, Any], count: int) -> Array:
    """At each draw."""
    shapes = (size for part in nodes(expr) if is_matrix(part) for size in part.shape)
    symbols = list(sp.ordered(free(expr) | (free(sp.Tuple(*shapes)) & known.keys())))
    if not symbols:
        return np.full(count, complex(expr).real)
    result = np.asarray(lambdify(symbols, expr).unchecked(*(known[s] for s in symbols)))
    axes = 1 + (expr.cols != 1) if is_matrix(expr) else 0
    return np.broadcast_to(result, (count, *result.shape[result.ndim - axes :]))


def _require_resolved(body: Any, draws: Array, evaluate: Any) -> None:
    """No term may owe its variance to a few draws, and each switch must have been seen to flip."""
    is_pilot = len(draws) <= _PILOT
    terms = [evaluate(term) for term in body.args] if body.is_Add and not is_pilot else []
    for term in (draws, *terms):
        squares = np.abs(term - term.mean(axis=0)).reshape(len(term), -1) ** 2
        top = np.partition(squares, -10, axis=0)[-10:].sum(axis=0)
        rounding = 1e-20 * len(term) * np.abs(term).max() ** 2
        if (top > squares.sum(axis=0) * (0.9 if is_pilot else 0.25) + rounding).any():
            raise Unsettled(_UNRESOLVED)
    if not np.ptp(draws, axis=0).any():
        raise Unsettled(_UNRESOLVED)
    for switch in _switches(body) if not is_pilot else ():
        flips = evaluate(sp.Piecewise((1, switch), (0, True)))
        if flips.strides[0] and not 10 <= flips.sum() <= len(flips) - 10:
            raise Unsettled(_UNRESOLVED)


def _switches(node: Any) -> Iterator[Any]:
    if isinstance(node, sp.Sum | sp.Product | sp.Lambda) or is_matrix(node) and node.is_symbol:
        return
    if isinstance(node, sp.Rel):
        yield node
    elif isinstance(node, sp.Heaviside):
        yield sp.Gt(node.args[0], 0, evaluate=False)
    elif isinstance(node, sp.Max | sp.Min) and len(node.args) == 2:
        yield sp.Gt(*node.args, evaluate=False)
    for part in node.args:
        yield from _switches(part)


def _trials(points: Points) -> Iterator[Values]:
    """Generic points, and then larger ones, where the inverses of random matrices have moments."""
    if not points.open:
        yield points.fixed
        return
    yield from itertools.islice(points.generic(), 2, 6)
    for size, _ in itertools.product(sp.ordered(points.sizes & {*points.open}), range(2)):
        yield from points.resized({size: 20})


def sampled(
    stated: Statement, variables: list[RandomVariable], effort: Effort, draws: int, most: int
) -> Check:
    """The verdict from `draws` draws at each of at most `most` points."""
    sampler = Sampler(stated, variables)
    points, errors = sampler.points(effort), []
    for values, estimates in sampler.resolved_samples(points, draws, effort.seed):
        try:
            left, right = sampler.sides(values, estimates)
        except Mismatch as mismatch:
            return Check("refuted", str(mismatch), counterexample=values)
        except (Undefined, Unsettled):
            continue
        spread = max(np.abs(means[-1]).max() for means in estimates.values())
        scale = np.abs(left[0]).max() + np.abs(right[0]).max() + spread
        error = (left - right)[1:].std(axis=0, ddof=1) / np.sqrt(_GROUPS) + 1e-12 * scale
        accuracy = f"standard error {error.max():.2g}, from {draws:,} draws"
        holds = _within_error(left[0] - right[0], STANDARD_ERRORS * error, stated.relation)
        if holds is None:
            return Check("undecided", f"the sides are too close to tell apart: {accuracy}")
        if not holds:
            reason = f"it fails by more than {STANDARD_ERRORS} standard errors"
            lhs, rhs = show(left[0], 6), show(right[0], 6)
            return Check("refuted", reason, "sampling", accuracy, values, lhs, rhs)
        errors.append(error.max() / scale)
        if len(errors) == most:
            break
    if len(errors) < (2 if points.open else 1):
        return Check("undecided", _UNRESOLVED)
    accuracy = (
        f"{len(errors)} points of {draws:,} draws; the standard error is {max(errors):.2%} of the "
        f"sides' size, and a slip below {STANDARD_ERRORS} of those would pass"
    )
    digits = max(0, int(-np.log10(STANDARD_ERRORS * max(errors))))
    return Check("agrees", method="sampling", accuracy=accuracy, points=len(errors), digits=digits)


def _within_error(gap: Array, error: Array, relation: str) -> bool | None:
    if relation in ("==", "!="):
        same = bool((np.abs(gap) <= error).all())
        return same if relation == "==" else None if same else True
    if gap.shape[0] != gap.shape[1]:
        return False
    least = np.linalg.eigvalsh((gap + gap.conj().T) / (2 if ">" in relation else -2))[0]
    room = np.linalg.norm(error)
    return bool(least > 0) if abs(least) > room else True if "=" in relation else None
