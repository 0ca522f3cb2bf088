"""Expectations under a model: by moment rules, else by quadrature, else by sampling."""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking.lowering import is_inverse
from postselect.checking.points import Points, Values
from postselect.checking.result import Check, show
from postselect.checking.statement import Statement, exact, worked_out
from postselect.numeric.arrays import Array
from postselect.numeric.models.model import NumericModel
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.trees import as_expression, free, is_matrix, nodes, replaced
from postselect.symbolic.models.draws import INDEX, VALUE
from postselect.symbolic.models.expectations import draws_of, expectation
from postselect.symbolic.models.floats import without_floats
from postselect.symbolic.models.model import Model

if TYPE_CHECKING:
    from postselect.checking.check import Search

DRAWS = 2**17
STANDARD_ERRORS = 6
_FROM_FLOATS = 1e-12
"""The tolerance under a model that holds rounded numbers."""
_POINTS, _CONFIRMING_DRAWS = 4, 2**13


def in_expectation(search: "Search", model: Any, given: Any) -> Callable[[], Check]:
    if not isinstance(model, Model):
        raise InputError(f"model must be a ps.Model, not {type(model).__name__}")
    event = sp.true if given is None else exact(as_expression(given, "given"))
    if isinstance(event, sp.Expr):
        raise InputError("given must be a relation in the model's data, such as x > 0")
    own = {symbol.name: symbol for symbol in free(sp.Tuple(model.data))}
    for symbol in search.statement.symbols:
        if own.get(symbol.name, symbol) != symbol:
            raise InputError(f"{symbol} is not the model's data of that name; use model.data")

    def work() -> Check:
        stated = search.statement
        if without_floats(model.log_pdf, long=False).has(sp.Float):
            stated = dataclasses.replace(stated, tolerance=max(stated.tolerance, _FROM_FLOATS))
        sides = [worked_out(side) for side in (stated.lhs, stated.rhs)]
        for route, name in (_by_rules, "moment rules"), (_by_quadrature, "quadrature"):
            conditions: set[Any] = set()
            try:
                lhs, rhs = (exact(route(side, model.exact(), event, conditions)) for side in sides)
            except DerivationError:
                continue
            assuming = sp.And(stated.assuming, *conditions, *_invertible(sides, model))
            search.statement = dataclasses.replace(stated, lhs=lhs, rhs=rhs, assuming=assuming)
            result = search.run()
            if route is _by_rules and result.verdict != "undecided":
                result = _confirmed(result, search, zip(sides, (lhs, rhs), strict=True), model)
            exists = f"; the expectation needs {sp.And(*conditions)}" if conditions else ""
            return dataclasses.replace(result, method=f"{name}, then {result.method}{exists}")
        return _by_sampling(search, sides, model, event, DRAWS, _POINTS)

    return work


def _is_random(side: Any, model: Model) -> bool:
    return not free(side).isdisjoint(free(sp.Tuple(model.data)))


def _invertible(sides: list[Any], model: Model) -> list[Any]:
    """Conditions that the inverses in the sides exist, since moment rules may cancel them."""
    inverses = [n for n in nodes(sp.Tuple(*sides)) if is_inverse(n) and not _is_random(n, model)]
    return [sp.Ne(sp.Trace(each), sp.oo, evaluate=False) for each in sp.ordered(inverses)]


def _confirmed(result: Check, search: "Search", means: Any, model: Model) -> Check:
    """Test points take the moment rules on trust, so each (side, mean) is also sampled."""
    search.so_far = result
    equal = dataclasses.replace(search.statement, relation="==")
    search, samples = dataclasses.replace(search, statement=equal), []
    for pair in (list(pair) for pair in means if pair[0] != pair[1]):
        attempt = partial(_by_sampling, search, pair, model, sp.true, _CONFIRMING_DRAWS, 2)
        samples.append(search.if_possible(attempt))
    if any(sample is not None and sample.verdict == "refuted" for sample in samples):
        return Check("undecided", "the moment rules and a sample give different expectations")
    if samples and all(samples) and result:
        accuracy = f"{result.accuracy}; the moments match {_CONFIRMING_DRAWS:,} draws"
        return dataclasses.replace(result, accuracy=accuracy)
    return result


def _by_rules(side: Any, model: Model, event: Any, conditions: set[Any]) -> Any:
    if not _is_random(side, model):
        return side
    if event is not sp.true or model.constants:
        raise DerivationError("the moment rules are unconditional and symbolic")
    return expectation(side, model, conditions)


def _by_quadrature(side: Any, model: Model, event: Any, conditions: set[Any]) -> Any:
    """An integral or a sum, where only one observation matters."""
    if not _is_random(side, model):
        return side
    if isinstance(side, sp.MatrixBase):
        return side.applyfunc(lambda entry: _by_quadrature(entry, model, event, conditions))
    pair, draws = sp.Tuple(side, event), draws_of(model)
    entries = [n for n in nodes(pair) if isinstance(n, MatrixElement) and n.parent == model.data]
    one = next(iter(entries), model.data)
    index = one.i if entries else 0
    alone = replaced(pair, {one: VALUE})
    if draws is None or model.constants or is_matrix(one) or alone.has(model.data, sp.MatrixExpr):
        raise DerivationError("this depends on several observations")
    if not sp.S(index).is_Integer:
        raise DerivationError("this depends on several observations")
    density, support = sp.exp(draws.term.xreplace({INDEX: index})), draws.support

    def total(f: Any) -> Any:
        f = sp.Piecewise((f * density, alone[1]), (0, True))
        if support.points:
            return sp.Add(*(f.subs(VALUE, point) for point in support.points))
        return (sp.Sum if support.discrete else sp.Integral)(f, (VALUE, support.low, support.high))

    whole = event is sp.true and (draws.is_normalised or model.mean is not None)
    return total(alone[0]) / (1 if whole else total(1))


def _by_sampling(
    search: "Search", sides: list[Any], model: Model, event: Any, draws: int, most: int
) -> Check:
    stated = search.statement
    sides = [
        replaced(s, {f: sp.Rational(v) for f, (v, _) in stated.rounded.items()}) for s in sides
    ]
    everything = sp.Tuple(*sides, event, model.log_pdf, *model.blocks, *model.symbols)
    frame = Statement(everything, sp.S.Zero, assuming=stated.assuming)
    points = Points(frame, search.fixed, search.seed)
    supplied = free(sp.Tuple(model.data, *(constant[0] for constant in model.constants)))
    points.open = [symbol for symbol in points.open if symbol not in supplied]
    if any(isinstance(symbol, sp.IndexedBase) for symbol in points.open):
        return Check("undecided", "sampling needs the model's covariates as numbers")
    rng, worst, count = np.random.default_rng(search.seed), 0.0, 0
    for values in (
        itertools.islice(points.generic(), 2, 2 + most) if points.open else [search.fixed]
    ):
        left, right = _draws(sides, model, event, values, draws, rng)
        if left.shape != right.shape:
            return Check("refuted", "the sides have different shapes", counterexample=values)
        if len(left) < 1000 or not (np.isfinite(left).all() and np.isfinite(right).all()):
            continue
        is_stuck = (
            _is_random(s, model) and not np.ptp(d, axis=0).any()
            for s, d in zip(sides, (left, right), strict=True)
        )
        if any(is_stuck):
            continue  # What moves that side is rarer than these draws can show.
        gaps = left - right
        squares = np.abs(gaps - gaps.mean(axis=0)) ** 2
        scale = (np.abs(left) + np.abs(right)).mean(axis=0)
        if (squares.max(axis=0) > squares.sum(axis=0) / 10 + (1e-9 * scale) ** 2).any():
            continue  # A few draws carry the variance, so the error bar would mean nothing.
        error = np.sqrt(squares.mean(axis=0) / len(gaps)) + 1e-12 * scale.max()
        accuracy = f"standard error {error.max():.2g}, from {len(gaps):,} draws"
        holds = _within_error(gaps.mean(axis=0), STANDARD_ERRORS * error, stated.relation)
        if holds is None:
            return Check("undecided", f"the sides are too close to tell apart: {accuracy}")
        if not holds:
            lhs, rhs = (show(side.mean(axis=0), 6) for side in (left, right))
            reason = f"it fails by more than {STANDARD_ERRORS} standard errors"
            return Check("refuted", reason, "sampling", accuracy, values, lhs, rhs)
        worst, count = max(worst, error.max() / (scale.max() or 1)), count + 1
    if count < (2 if points.open else 1):
        return Check("undecided", "the event is too rare, or the tails too heavy, for sampling")
    accuracy = (
        f"{count} points of {draws:,} draws; the standard error is {worst:.2%} of the sides' size, "
        f"and a slip below {STANDARD_ERRORS} of those would pass"
    )
    digits = max(0, int(-np.log10(STANDARD_ERRORS * worst or 1e-12)))
    return Check("agrees", method="sampling", accuracy=accuracy, points=count, digits=digits)


def _draws(
    sides: list[Any], model: Model, event: Any, values: Values, count: int, rng: Any
) -> list[Array]:
    """Each side at the draws that fall in the event, as (draws, rows, columns)."""
    numbers = {symbol: _float(item) for symbol, item in values.items()}
    numeric = NumericModel(model, numbers)
    theta = np.concatenate([np.empty(0), *(np.ravel(numbers[block]) for block in model.blocks)])
    exprs = [*sides, sp.Piecewise((1, event), (0, True))]
    *found, inside = numeric.function(exprs, [model.data])(theta, numeric.draw(theta, count, rng))
    found = [np.reshape(side, (*np.shape(side), 1, 1)[:3])[inside > 0] for side in found]
    return list(np.broadcast_arrays(*found)) if 0 in sides else found


def _float(item: Any) -> Any:
    array = np.array(item.tolist() if is_matrix(item) else item).astype(complex)
    array = array if array.imag.any() else array.real
    return array[:, 0] if array.shape[1:] == (1,) else array


def _within_error(gap: Array, error: Array, relation: str) -> bool | None:
    if relation in ("==", "!="):
        same = bool((np.abs(gap) <= error).all())
        return same if relation == "==" else None if same else True
    if gap.shape[0] != gap.shape[1]:
        return False
    least = np.linalg.eigvalsh((gap + gap.conj().T) / (2 if ">" in relation else -2))[0]
    room = np.linalg.norm(error)
    return bool(least > 0) if abs(least) > room else True if "=" in relation else None
