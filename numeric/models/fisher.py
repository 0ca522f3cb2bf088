"""Information matrices and bounds at a whole array of values, with an error for each point.

An infinite error marks a point that these routes cannot vouch for, such as one outside the model.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, working_digits
from postselect.numeric.linalg import definite_inverse
from postselect.numeric.models.arithmetic import distance, floats, real, rounding
from postselect.numeric.models.batches import (
    Batch,
    Found,
    Values,
    picked,
    shape_of,
    swept,
    with_error,
)
from postselect.numeric.models.cancellation import cancellation
from postselect.numeric.models.gaussian_batches import gaussian_information
from postselect.numeric.models.information import TARGET, Evaluation, information_at, trial_values
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.validity import are_positive, is_admitted, is_distribution
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.matrices.trees import nodes
from postselect.symbolic.models.derivation import Derivation, derivation
from postselect.symbolic.models.distances import is_plain
from postselect.symbolic.models.draws import INDEX, entry_of
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named
from postselect.symbolic.models.parameters import named_symbols
from postselect.symbolic.models.rank_one import spike_of

MANY_POINTS = 20
"""From this many, deriving a formula is quicker than integrating or maximising at each point."""
MANY_TERMS = 10**5
"""From this many observations in all, closing the sums over them is quicker than adding up."""
MOST_AMPLIFIED = 1e24
"""A point that magnifies errors more may be regular only through the rounding of its values."""


class _Route(NamedTuple):
    run: Callable[[Batch], Found]
    """Gives the information, or else an MCRB itself."""
    sizes: set[sp.Basic]
    """The symbols that must be one number in each run."""
    is_formula: bool = True
    slope: Any = None


def fisher(model: Model, values: Values, dps: int | None = None) -> Found:
    """Fisher's information on all the parameters, singular or not, for checked `values`."""
    shape, d = shape_of(values), NumericModel(model, values).dimension
    J, errors = np.zeros((*shape, d, d), object if dps else float), np.full(shape, np.inf)
    if not dps and (route := _route(derivation(model, None, None), values)) is not None:
        with suppress(InputError, DerivationError), np.errstate(all="ignore"):
            J, errors = _with_trials(partial(_by_size, route.run, route.sizes), model, None, values)
    for k in map(tuple, np.argwhere(~(errors <= TARGET))):
        J[k], errors[k] = information_at(model, picked(values, k), dps)
    return J, errors


def bounds(
    model: Model,
    truth: Model | None,
    of: Any,
    values: Values,
    dps: int | None,
    at_point: Callable[[Values], Evaluation],
) -> Array:
    """The bound at every point. Those that a batch cannot settle are left to `at_point`."""
    shape = shape_of(values)
    matrices, pending = None, np.ones(shape, bool)
    route = _route(derivation(model, truth, of), values) if prod(shape) else None
    # Errors are floats, which cannot be as small as a request for hundreds of digits.
    if route is not None and (not dps or (route.is_formula and dps < 250)):
        with suppress(InputError, DerivationError), np.errstate(all="ignore"):
            matrices, pending = _settled(route, model, truth, values, dps)
    if (
        truth is not None
        and matrices is not None
        and not _agrees(matrices, pending, values, at_point)
    ):
        pending[...] = True
    for k in map(tuple, np.argwhere(pending)):
        point = picked(values, k)
        try:
            matrix = at_point(point).matrix
        except (InputError, DerivationError) as error:
            own = swept(values).keys() - {part.block for part in (truth or model).parts}
            place = ", ".join(f"{symbol} = {point[symbol]}" for symbol in sp.ordered(own))
            raise type(error)(f"{error} (at {place})") if place else error from None
        matrices = np.empty(shape + matrix.shape, matrix.dtype) if matrices is None else matrices
        matrices[k] = matrix
    return np.empty((*shape, 0, 0)) if matrices is None else matrices


def _settled(
    route: _Route, model: Model, truth: Model | None, values: Values, dps: int | None
) -> tuple[Array, Array]:
    """The bounds, with more digits where a formula needs them, and which are still unsettled."""

    def run(batch: Batch) -> Found:
        matrix, error = route.run(batch)
        if truth is None:
            matrix, condition = definite_inverse(real(matrix))
            error = condition * (error + 4 * float(rounding(batch.exact)))
        if route.slope is not None:
            slope = real(batch(route.slope))
            matrix = slope @ matrix @ slope.mT
        matrix = (matrix + matrix.mT) / 2
        return matrix, np.where(np.isfinite(floats(matrix).sum(axis=(-2, -1))), error, np.inf)

    def attempt(given: Values, digits: int | None) -> tuple[Array, Array]:
        with working_digits(digits):
            each = partial(_by_size, run, route.sizes, exact=bool(digits))
            matrices, errors = _with_trials(each, model, truth, given)
            goal = min(10.0 ** -(dps or 0), TARGET)
            if route.is_formula:
                goal = min(goal, MOST_AMPLIFIED * float(rounding(bool(digits))))
            return matrices, np.array(~(errors <= goal))

    matrices, pending = attempt(values, dps and dps + 10)
    if pending.any() and not dps:
        with suppress(DerivationError):
            closer, still = attempt(picked(values, pending), 20)
            matrices[pending], pending[pending.copy()] = floats(closer), still
    return matrices, pending


def _agrees(
    matrices: Array, pending: Array, values: Values, at_point: Callable[[Values], Evaluation]
) -> bool:
    """An MCRB's formula may have assumed signs, so check one point for each pattern of them."""
    given = picked(values, ~pending)
    signs = np.stack([np.sign(floats(value).real) for value in swept(given).values()], axis=-1)
    firsts = np.unique(signs, axis=0, return_index=True)[1]
    return all(
        distance(at_point(picked(given, k)).matrix, matrices[~pending][k]) < 1e-8 for k in firsts
    )


def _with_trials(
    run: Callable[[Values], Found], model: Model, truth: Model | None, values: Values
) -> Found:
    """With trial values for the symbols that were left out, which must then make no difference."""
    values, trials = trial_values(model, truth, values)
    matrices, errors = run(values | trials[0] if trials else values)
    if trials:
        other, more = run(values | trials[1])
        is_same = distance(matrices, other) <= 10 * np.maximum(np.maximum(errors, more), 1e-14)
        errors = np.where(is_same, np.maximum(errors, more), np.inf)
    return matrices, errors


def _by_size(
    run: Callable[[Batch], Found], sizes: set[sp.Basic], values: Values, exact: bool = False
) -> Found:
    """One run for each value of a size that varies. The results have the batch's full shape."""
    shape = shape_of(values)
    size = next((symbol for symbol in swept(values) if symbol in sizes), None)
    if size is None:
        matrices, errors = run(Batch(values, exact))
        matrices = np.broadcast_to(matrices, shape + matrices.shape[-2:])
        return np.array(matrices, order="C"), np.array(np.broadcast_to(errors, shape), float)
    grid, errors, whole = np.broadcast_to(floats(values[size]), shape), np.empty(shape), None
    for number in np.unique(grid):
        part = picked(values, grid == number) | {size: np.asarray(int(number))}
        matrices, errors[grid == number] = _by_size(run, sizes, part, exact)
        whole = np.empty(shape + matrices.shape[-2:], matrices.dtype) if whole is None else whole
        if whole.shape[-1] != matrices.shape[-1]:
            raise InputError(f"the bound's size changes with {size}; give one value at a time")
        whole[grid == number] = matrices
    assert whole is not None
    return whole, errors


def _route(formulas: Derivation, values: Values) -> _Route | None:
    """The quickest way to the whole batch, if there is one besides going point by point."""
    model, truth, points = formulas.model, formulas.truth, prod(shape_of(values))
    if truth is not None:
        is_fixed = not (model.support.free_symbols or truth.support.free_symbols)
        return _closed(formulas, points) if points >= MANY_POINTS and is_fixed else None
    if model.mean is None:
        is_varied = model.draws is not None and model.draws.term.has(INDEX)
        integrals = _longest(model.draws.count, model, values) if model.draws and is_varied else 1
        is_large = points >= MANY_POINTS or points * integrals >= 100 * MANY_POINTS
        return _closed(formulas, points) if is_large else None
    if formulas.projected is not None:
        J = formulas.projected.information
        return _Route(partial(_by_formula, formulas, J), _sizes(J), slope=formulas.slope)
    if _has_closed_sums(model):
        length = _longest(model.mean.rows, model, values)
        is_large = points * length ** (1 if model.variance is not None else 3) >= MANY_TERMS
        if is_large and (route := _closed(formulas, 0)) is not None:
            return route
    sizes = _sizes_in(sp.Tuple(model.mean, model.cov, *model.blocks))
    return _Route(partial(gaussian_information, model), sizes, False, _slope(model, formulas.of))


def _longest(size: Any, model: Model, values: Values) -> float:
    known = NumericModel(model, values).known
    largest = {s: np.max(floats(known.get(s, 1))) for s in sp.S(size).free_symbols}
    return float(sp.S(size).xreplace(largest))


@lru_cache(maxsize=256)
def _has_closed_sums(model: Model) -> bool:
    if model.variance is None:
        return spike_of(model) is not None
    entry = entry_of(model.mean)
    is_scalar = entry is not None and not entry.has(sp.Indexed, sp.MatrixExpr)
    return is_scalar and is_plain([entry], model.blocks)


@lru_cache(maxsize=256)
def _slope(model: Model, of: Any) -> Any:
    return None if of is None else jacobian(of, model.params, complex=False)


@lru_cache(maxsize=256)
def _sizes_in(expr: sp.Basic) -> set[sp.Basic]:
    return named_symbols(*(node.shape for node in nodes(expr) if isinstance(node, sp.MatrixExpr)))


def _sizes(formula: Named) -> set[sp.Basic]:
    return _sizes_in(sp.Tuple(formula.expr, *formula.where.values()))


@lru_cache(maxsize=256)
def _named(expr: sp.Basic) -> Named:
    return Named(expr)


def _closed(formulas: Derivation, points: int) -> _Route | None:
    """By the closed form, if that is derived in less time than the points would take."""
    model, is_crb = formulas.model, formulas.truth is None
    found = formulas.get("B" if is_crb else "matrix", 1.5 if points < 500 else None)
    if isinstance(found, DerivationError) or (is_crb and model.variance and found.has(sp.Sum)):
        return None
    J = _named(found)
    run = partial(_by_formula, formulas, J)
    return _Route(run, _sizes(J), slope=_slope(model, formulas.of) if is_crb else None)


def _by_formula(formulas: Derivation, formula: Named, batch: Batch) -> Found:
    matrix, error = with_error(formula, batch)
    model, truth = formulas.model, formulas.truth
    batch = batch.holding(formula.steps[1])
    if formula.positive:
        is_valid = are_positive(batch, formula.positive, formula.nonnegative)
    else:
        is_valid = is_distribution(truth or model, batch)
    is_valid = is_valid & is_admitted(truth or model, batch)
    for condition in formulas.get("conditions"):
        is_valid = is_valid & (floats(batch(condition.gts - condition.lts)) > 0)
    if truth is not None:
        theta = batch(formulas.get("pseudo_true"))
        ends = np.cumsum(NumericModel(model, batch.values).widths)
        pieces = zip(model.blocks, np.split(theta, ends[:-1], axis=-2), strict=True)
        best = batch.holding(
            {}, {b: part if b.is_Matrix else part[..., 0, 0] for b, part in pieces}
        )
        is_valid = is_valid & is_distribution(model, best) & is_admitted(model, best)
        error = error + cancellation(model, best)
    error = error + cancellation(truth or model, batch)
    return real(matrix), np.where(is_valid, error, np.inf)
