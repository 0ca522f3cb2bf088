"""A Gaussian model's slopes as stacks of matrices, and the covariance B of its score from them.

A stack is (parameters, batch axes…, rows, columns). A covariance has batch axes, and then the shape
(1, 1) for one variance, (n, 1) for a diagonal, or (n, n).
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.linalg import definite_inverse
from postselect.numeric.models.arithmetic import floats, real
from postselect.numeric.models.batches import Batch
from postselect.symbolic.matrices.algebra import product
from postselect.symbolic.matrices.calculus import derivative, jacobian
from postselect.symbolic.matrices.structure import complex_matrix
from postselect.symbolic.matrices.trees import Explicit, free
from postselect.symbolic.models.gaussian_score import Pairing, Truth, pairings
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Namer, Where, differential


class Stack(NamedTuple):
    """The slopes by the entries `places` of θ. The others are zero."""

    places: Array
    values: Array

    def over(self, places: Array) -> Array:
        """With zeros for the further entries in `places`."""
        if len(places) == len(self.places):
            return self.values
        wide = np.zeros((len(places), *self.values.shape[1:]), self.values.dtype)
        wide[np.searchsorted(places, self.places)] = self.values
        return wide


class _Route(NamedTuple):
    """One way in which parameters move an expression: directly, or through one matrix in it."""

    blocks: tuple[int, ...]
    cells: tuple[tuple[int, ...], ...]
    """For each of `slopes`: which of `blocks` it is by, and an entry's row and column."""
    slopes: tuple[sp.Basic, ...]
    change: Any = None
    effect: Any = None
    """What the expression does when that matrix changes by `change`."""


@lru_cache(maxsize=256)
def _routes(expr: Any, blocks: tuple[Any, ...]) -> tuple[Any, Where, list[_Route]]:
    """`expr` with names for its matrices, their definitions, and the chain rule through them."""
    names = Namer([expr], blocks, complex=True)
    has_vector = any(block.is_Matrix for block in free(expr) & set(blocks))
    outline = expr if has_vector else names.outline(expr)
    numbers = {block: k for k, block in enumerate(blocks)}
    routes = []
    for name, value in [(None, outline), *names.where.items()]:
        held = sorted(numbers[block] for block in free(value) & numbers.keys())
        if not held:
            continue
        parts: dict[tuple[int, ...], Any] = {(): value}
        if name is not None and isinstance(value, Explicit):
            parts = {divmod(k, value.cols): entry for k, entry in enumerate(value.flat())}
        order = {blocks[k]: place for place, k in enumerate(held)}
        slopes = {
            (order[b], *cell): (derivative if b.is_Symbol else jacobian)(part, b, complex=False)
            for cell, part in parts.items()
            for b in sp.ordered(free(part) & order.keys())
        }
        route = _Route(tuple(held), tuple(slopes), tuple(slopes.values()))
        if name is not None:
            change = complex_matrix(f"change of {name}", *name.shape)
            route = route._replace(change=change, effect=differential(outline, {name: change}))
        routes.append(route)
    return outline, names.where, routes


def value_of(expr: Any, blocks: tuple[Any, ...], batch: Batch) -> Array:
    """A matrix, computed as it was written. A scalar comes as a 1 × 1 matrix."""
    outline, where, _ = _routes(expr, blocks)
    value = batch.holding(where)(outline)
    return value if expr.is_Matrix else value[..., None, None]


def slopes_of(
    expr: Any, blocks: tuple[Any, ...], widths: Sequence[int], batch: Batch
) -> Stack | None:
    """The derivatives of a matrix or a scalar by the entries of θ; None if it is free of them."""
    _, where, routes = _routes(expr, blocks)
    batch, starts, stacks = batch.holding(where), np.cumsum([0, *widths]), []
    for route in routes:
        found = batch.many(route.slopes)
        if len(route.cells[0]) > 1:
            values = _from_entries(route, found, batch.axes)
        else:
            pieces = (
                np.moveaxis(part, -1, 0)[..., None]
                if blocks[route.blocks[k]].is_Matrix
                else (part if expr.is_Matrix else part[..., None, None])[None]
                for (k,), part in zip(route.cells, found, strict=True)
            )
            ordered = [piece for _, piece in sorted(zip(route.cells, pieces, strict=True))]
            values = _padded(np.concatenate(ordered) if ordered[1:] else ordered[0], batch.axes)
        if route.effect != route.change:
            values = batch.holding({}, {route.change: np.ascontiguousarray(values)})(route.effect)
        places = np.concatenate([np.arange(starts[k], starts[k + 1]) for k in route.blocks])
        stacks.append(Stack(places, values))
    if len(stacks) < 2:
        return stacks[0] if stacks else None
    places = np.unique(np.concatenate([stack.places for stack in stacks]))
    shape = np.broadcast_shapes(*(stack.values.shape[1:] for stack in stacks))
    total = np.zeros((len(places), *shape), np.result_type(*(stack.values for stack in stacks)))
    for stack in stacks:
        total[np.searchsorted(places, stack.places)] += stack.values
    return Stack(places, total)


def _from_entries(route: _Route, entries: list[Array], axes: int) -> Array:
    # With the batch last in memory, each entry is written, and later read, in one sweep.
    kind = np.result_type(*{entry.dtype for entry in entries})
    table = np.zeros((len(route.blocks), *map(int, route.change.shape), *entries[0].shape), kind)
    for cell, entry in zip(route.cells, entries, strict=True):
        table[cell] = entry[()]
    return _padded(np.moveaxis(table, (1, 2), (-2, -1)), axes)


def _padded(stack: Array, axes: int) -> Array:
    return stack[(slice(None), *[None] * (axes + 3 - stack.ndim))]


@lru_cache(maxsize=256)
def compact_covariance(model: Model) -> Any:
    """The one variance, a column of variances, or the matrix."""
    cov = model.cov
    if model.variance is not None:
        return model.variance
    return Explicit(cov.diagonal().T) if isinstance(cov, Explicit) and cov.is_diagonal() else cov


def precision(cov: Array) -> tuple[Array, Array]:
    """The inverse, and the condition number, which is infinite unless `cov` is a covariance."""
    if cov.shape[-1] == 1:
        is_valid = np.all(floats(real(cov)) > 0, axis=(-2, -1))
        return 1 / real(cov), np.where(is_valid, 0.0, np.inf)
    inverse, condition = definite_inverse(cov)
    skew, size = (np.abs(floats(part)).max(axis=(-2, -1)) for part in (cov - np.conj(cov).mT, cov))
    return inverse, np.where(skew <= 1e-9 * size, condition, np.inf)


def score_covariance(
    model: Model, widths: Sequence[int], shape: tuple[int, int], batch: Batch, truth: Truth | None
) -> tuple[Array, Array]:
    """B (…, d, d) for data of this shape, and the condition number of the model's covariance.

    The fields of `truth` are arrays here.
    """
    cov, (rows, columns), d = compact_covariance(model), shape, sum(widths)
    W, condition = precision(value_of(cov, model.blocks, batch))
    mean_slopes, cov_slopes = (
        slopes_of(part, model.blocks, widths, batch) for part in (model.mean, cov)
    )
    fixed = {"W": W}
    if truth is not None:
        fixed |= {"gap": truth.gap, "Sigma": truth.cov}
        fixed |= dict(zip(("third", "fourth"), truth.cumulants, strict=False))
    stacks = {k: s for k, s in (("mean", mean_slopes), ("cov", cov_slopes)) if s is not None}
    arrays = fixed | {name: stack.values for name, stack in stacks.items()}
    has_matrix = any(arrays[name].shape[-1] > 1 for name in ("W", "Sigma") if name in arrays)
    kinds = tuple((name, _kind(name, array, has_matrix)) for name, array in arrays.items())
    symbols, terms = _terms(kinds)
    sizes = {_ROWS: np.asarray(rows)}
    width = max((arrays[name].shape[-1] for name in ("mean", "gap") if name in arrays), default=1)

    def shaped(name: str, array: Array) -> Array:
        kind = dict(kinds)[name]
        if kind == "matrix" and name in ("mean", "gap"):
            return np.broadcast_to(array, (*array.shape[:-1], width))
        if kind == "matrix" and array.shape[-1] != rows:
            return array * np.eye(rows)
        return array[..., 0, 0] if kind == "multiple" else array

    sides: dict[Any, Stack] = {}

    def side(expr: Any) -> Stack:
        if expr not in sides:
            held = [name for name in arrays if symbols[name] in free(expr)]
            places = np.unique(np.concatenate([stacks[n].places for n in held if n in stacks]))
            numbers = {
                symbols[n]: shaped(n, stacks[n].over(places) if n in stacks else fixed[n])
                for n in held
            }
            sides[expr] = Stack(places, Batch({}, batch.exact).holding({}, numbers | sizes)(expr))
        return sides[expr]

    parts = []
    for weight, left, middle, right in terms:
        if left is None or right is None:
            continue
        first, second = side(left), side(right)
        if middle is None:
            mirror = np.conjugate(first.values.mT if has_matrix else first.values, order="C")
            copies = columns * (1 if has_matrix else rows // mirror.shape[-2])
            block = inner(mirror, second.values) * copies
        else:
            name = next(name for name in fixed if symbols[name] in free(middle))
            block = form(first.values, fixed[name], second.values, shape)
        parts.append((first.places, second.places, block * (float(weight) / (2 - model.complex))))
    return assembled(parts, d), condition


def assembled(parts: list[tuple[Array, Array, Array]], d: int) -> Array:
    """The sum of blocks, each with the rows and columns that it fills."""
    if len(parts) == 1 and parts[0][2].shape[-2:] == (d, d):
        return parts[0][2]
    blocks = [block for *_, block in parts]
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    B = np.zeros((*batch, d, d), np.result_type(float, *blocks))
    for first, second, block in parts:
        B[..., first[:, None], second] += block
    return B


def form(left: Array, middle: Array, right: Array, shape: tuple[int, int]) -> Array:
    """Re tr(leftᵢᴴ middle rightⱼ), where an axis of length 1 stands for equal rows or columns."""
    scale = np.asarray(1)
    if middle.shape[-2:] == (1, 1):
        scale = real(middle)
    elif middle.shape[-1] == 1 and middle.ndim > 2 and _are_fixed(left, right):
        # Only the weights vary, so each row's products are formed once.
        left, right = (part.reshape(len(part), *part.shape[-2:]) for part in (left, right))
        products = real(np.moveaxis(np.conj(left), 1, 0) @ np.moveaxis(right, 0, -1))
        return np.tensordot(real(middle[..., 0]), products, 1) * (shape[1] // left.shape[-1])
    else:
        right = middle @ right if middle.shape[-1] > 1 else middle * right
    extent = np.broadcast_shapes(left.shape[-2:], right.shape[-2:])
    left, right = (np.broadcast_to(part, part.shape[:-2] + extent) for part in (left, right))
    return inner(left, right) * (scale * (shape[0] * shape[1] // (extent[0] * extent[1])))


def _are_fixed(left: Array, right: Array) -> bool:
    """Whether two stacks are the same at every point, with few enough products to hold."""
    return {*left.shape[1:-2], *right.shape[1:-2]} <= {1} and len(left) * right.size <= 2**23


def inner(left: Array, right: Array) -> Array:
    """Re tr(leftᵢᴴ rightⱼ), (…, i, j), for two stacks."""
    entries = left.shape[-2] * left.shape[-1]
    is_tiny = entries <= 64 and len(left) <= 6 and left[0].size >= 100 * entries
    if is_tiny and not is_exact(left):
        left = np.conj(left) if np.iscomplexobj(left) else left
        return np.moveaxis(np.einsum("a...ij,b...ij->ab...", left, right).real, (0, 1), (-2, -1))
    left, right = (part.reshape(*part.shape[:-2], entries) for part in (left, right))
    if left.dtype == right.dtype == complex:
        left, right = (np.ascontiguousarray(part).view(float) for part in (left, right))
    left = left if left.dtype == float else np.conj(left)
    return real(np.moveaxis(left, 0, -2) @ np.moveaxis(right, 0, -1))


def _kind(name: str, array: Array, has_matrix: bool) -> str:
    if not has_matrix:
        return "entry"
    is_square = name not in ("mean", "gap")
    return "multiple" if is_square and array.shape[-2:] == (1, 1) else "matrix"


_ROWS, _COLUMNS = sp.symbols("rows columns", cls=sp.Dummy, integer=True, positive=True)


@lru_cache(maxsize=64)
def _terms(kinds: tuple[tuple[str, str], ...]) -> tuple[dict[str, Any], list[Pairing]]:
    """The derived terms of B, in a symbol for each array."""
    symbols, parts = {}, {}
    for name, kind in kinds:
        shape = (_ROWS, _COLUMNS if name in ("mean", "gap") else _ROWS)
        symbol = complex_matrix(name, *shape) if kind == "matrix" else sp.Symbol(name, complex=True)
        symbols[name] = symbol
        parts[name] = product(symbol, sp.Identity(_ROWS)) if kind == "multiple" else symbol
    truth = None
    if "gap" in parts:
        cumulants = tuple(parts[name] for name in ("third", "fourth") if name in parts)
        truth = Truth(parts["gap"], parts["Sigma"], cumulants)
    chain = product if parts["W"].is_Matrix else sp.Mul
    return symbols, pairings(parts["W"], parts.get("mean"), parts.get("cov"), truth, chain)
