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
from postselect.numeric.models.batches import Batch, Values, picked, shape_of, swept, with_error
from postselect.numeric.models.information import (
    MOST_DATA,
    TARGET,
    Evaluation,
    for_derivatives,
    information_at,
    trial_values,
)
from postselect.numeric.models.model import NumericModel
from postselect.numeric.models.slopes import (
    compact_covariance,
    precision,
    score_covariance,
    value_of,
)
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.matrices.trees import nodes, raw
from postselect.symbolic.models.closed_forms import is_plain
from postselect.symbolic.models.derivation import Derivation, derivation
from postselect.symbolic.models.draws import INDEX, VALUE, Draws, entry_of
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
_PIECE = 2**19
"""Entries in the slopes of one piece of a batch. Larger arrays fall out of the cache."""

Found = tuple[Array, Array]
"""Matrices (…, d, d) and their relative errors (…)."""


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
        with suppress(InputError, DerivationError):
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
    if route is not None and (route.is_formula or not dps):
        with suppress(InputError, DerivationError):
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
            place = ", ".join(f"{symbol} = {point[symbol]}" for symbol in swept(values))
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
            goal = min(10.0 ** -(dps or 0), TARGET, MOST_AMPLIFIED * float(rounding(bool(digits))))
            return matrices, np.array(~(errors <= goal))

    matrices, pending = attempt(values, dps and dps + 10)
    if pending.any() and route.is_formula and not dps:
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
        with np.errstate(all="ignore"):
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
        return _closed(formulas, points) if points >= MANY_POINTS else None
    if formulas.projected is not None:
        J = formulas.projected.information
        return _Route(partial(_by_formula, formulas, J), _sizes(J), slope=formulas.slope)
    if _has_closed_sums(model):
        length = np.max(floats(values.get(model.mean.rows, model.mean.rows.xreplace(_ones(model)))))
        is_large = points * length ** (1 if model.variance is not None else 3) >= MANY_TERMS
        if is_large and (route := _closed(formulas, 0)) is not None:
            return route
    sizes = _sizes(Named(sp.Tuple(model.mean, model.cov, *model.blocks)))
    return _Route(partial(_gaussian, model), sizes, False, _slope(model, formulas.of))


def _ones(model: Model) -> dict[sp.Basic, int]:
    return dict.fromkeys(model.mean.rows.free_symbols, 1)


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
        is_valid = _are_positive(batch, formula.positive, formula.nonnegative)
    else:
        is_valid = _is_distribution(truth or model, batch)
    is_valid = is_valid & _is_admitted(truth or model, batch)
    for condition in formulas.get("conditions"):
        is_valid = is_valid & (floats(batch(condition.gts - condition.lts)) > 0)
    if truth is not None:
        theta = batch(formulas.get("pseudo_true"))
        ends = np.cumsum(NumericModel(model, batch.values).widths)
        pieces = zip(model.blocks, np.split(theta, ends[:-1], axis=-2), strict=True)
        best = batch.holding(
            {}, {b: part if b.is_Matrix else part[..., 0, 0] for b, part in pieces}
        )
        is_valid = is_valid & _is_distribution(model, best) & _is_admitted(model, best)
    return real(matrix), np.where(is_valid, error, np.inf)


def _are_positive(batch: Batch, positive: Any, nonnegative: Any = ()) -> Any:
    is_valid: Any = True
    for expr in (*positive, *nonnegative):
        value = floats(batch(expr))
        value = value if expr.is_Matrix else value[..., None, None]
        if expr in nonnegative:
            size = np.abs(value).max(axis=(-2, -1), keepdims=True)
            value = value + (1e-14 * size + 1e-300) * np.eye(value.shape[-1])
        is_valid = is_valid & np.isfinite(precision(value)[1])
    return is_valid


def _is_distribution(model: Model, batch: Batch) -> Any:
    """A formula gives numbers even for a negative variance or rate, where a density does not."""
    if model.mean is None:
        draws = (model.single or model).draws
        return draws is not None and np.isfinite(floats(batch(_probe(draws))))
    if (spike := spike_of(model)) is not None:
        return _are_positive(batch, [spike.floor], [spike.power])
    cov = value_of(compact_covariance(model), model.blocks, batch)
    return np.isfinite(precision(floats(cov))[1])


@lru_cache(maxsize=256)
def _probe(draws: Draws) -> sp.Expr:
    """The log-densities of all the draws at some points of their support, added up."""
    low, high, points = draws.support.low, draws.support.high, draws.support.points
    if low.is_infinite or high.is_infinite:
        points = (sp.S.One if low == -high else high - 1 if low.is_infinite else low + 1,)
    elif not points:
        points = (low, high) if draws.support.discrete else ((low + high) / 2,)
    term = sp.Add(*(draws.term.xreplace({VALUE: point}) for point in points))
    return raw(sp.Sum, term, sp.Tuple(INDEX, 0, draws.count - 1)) if term.has(INDEX) else term


def _is_admitted(model: Model, batch: Batch) -> Any:
    """Whether the parameters are real, and within the model's bounds."""
    is_valid: Any = not any(np.iscomplexobj(batch.values.get(block)) for block in model.blocks)
    for block, limits in model.bounds:
        low, high = np.reshape(limits, (-1, 2)).T
        value = floats(batch(block))
        value = value[..., 0] if block.is_Matrix else value[..., None]
        is_valid = is_valid & np.all((low <= value) & (value <= high), axis=-1)
    return is_valid


def _gaussian(model: Model, batch: Batch) -> Found:
    """By the formula of Slepian and Bangs, in pieces if the slopes of the batch are large."""
    stated = NumericModel(model, batch.values)
    numeric, values = for_derivatives(stated), dict(batch.values)
    if numeric is not stated:
        entries = [
            e for b in model.blocks for e in ([values[b]] if b.is_Symbol else np.ravel(values[b]))
        ]
        values = numeric.values | dict(zip(numeric.model.blocks, entries, strict=True))
    model = numeric.model
    rows, width = (numeric.whole(size) for size in model.mean.shape)
    if rows * width > MOST_DATA:
        raise InputError("the data are too long for a batch")
    cov = compact_covariance(model)
    is_full = bool(cov.is_Matrix and cov.cols != 1)
    moving = named_symbols(model.mean, *[cov] * cov.is_Matrix)
    size = numeric.dimension * rows * max(width, rows * is_full)

    def run(part: Values) -> Found:
        extent = shape_of({symbol: value for symbol, value in part.items() if symbol in moving})
        if prod(extent) > 1 and prod(extent) * size > _PIECE:
            return _in_halves(run, part, int(np.argmax(extent)) - len(extent))
        J, condition = score_covariance(model, numeric.widths, (rows, width), Batch(part), None)
        return J, condition * rounding(False)

    J, error = run(values)
    if model.repeats != 1:
        J = J * Batch(values)(model.repeats)[..., None, None]
    return J, np.where(_is_admitted(stated.model, batch), error, np.inf)


def _in_halves(run: Callable[[Values], Found], values: Values, axis: int) -> Found:
    """`run` on each half of one axis of the batch, which is counted from the end."""
    long = {k: v for k, v in swept(values).items() if v.ndim >= -axis and v.shape[axis] > 1}
    halves = zip(*(np.array_split(value, 2, axis) for value in long.values()), strict=True)
    matrices, errors = [], []
    for half in halves:
        part = {**values, **dict(zip(long, half, strict=True))}
        J, error = run(part)
        matrices.append(np.broadcast_to(J, shape_of(part) + J.shape[-2:]))
        errors.append(np.broadcast_to(error, shape_of(part)))
    return np.concatenate(matrices, axis - 2), np.concatenate(errors, axis)
