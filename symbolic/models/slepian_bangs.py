"""A Gaussian model's Fisher information entry by entry, with names for its matrices' slopes."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.algebra import add, product
from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.operators import AppliedMatrix, matrix_function
from postselect.symbolic.matrices.trees import (
    Explicit,
    free,
    holds,
    index,
    indices_in,
    nodes,
    raw,
    rename,
    replaced,
    tabulated,
)
from postselect.symbolic.models.closed_forms import is_irrational, is_zero
from postselect.symbolic.models.distances import is_plain
from postselect.symbolic.models.gaussian_score import pairings
from postselect.symbolic.models.information import stacked
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer, Where, differential, used, written_out
from postselect.symbolic.models.parameters import entries_of, is_sized, named_symbols
from postselect.symbolic.models.rewriting import as_stated

MOST_PARAMETERS = 40
_LONGEST_SHOWN = 40


def suits(model: Model) -> bool:
    """Whether multiplying out the model's matrices would give a longer formula than this one."""
    blocks, cov = set(model.blocks), model.cov

    def moving(expr: Any, kinds: Any) -> list[Any]:
        return [node for node in nodes(expr) if isinstance(node, kinds) and free(node) & blocks]

    if moving(cov, (AppliedMatrix, sp.FunctionMatrix)) or not all(
        map(is_sized, free(cov) & blocks)
    ):
        return True
    if tables := moving(cov, Explicit):
        is_rational = not any(map(is_irrational, moving(sp.Tuple(*tables), sp.Expr)))
        is_small = cov.rows <= (8 if is_rational and len(named_symbols(cov)) <= 4 else 3)
        return not (is_small or (isinstance(cov, Explicit) and cov.is_diagonal()))
    tables = moving(model.mean, (Explicit, sp.FunctionMatrix))
    entries = [e for t in tables for e in (t if isinstance(t, Explicit) else [t.lamda.expr])]
    if not all(map(is_sized, blocks)):
        return model.mean.cols != 1 or (model.complex and bool(tables))
    is_product = model.mean.cols != 1 or (len(tables) > 1 and holds(model.mean, sp.MatMul))
    is_curved = any(map(is_irrational, moving(sp.Tuple(*entries), sp.Function)))
    is_unspecified = bool(moving(model.mean, AppliedMatrix)) and not model.params.is_MatrixExpr
    return (is_product and is_curved) or is_unspecified or not is_plain(entries, model.blocks, True)


def slepian_bangs(model: Model) -> Named:
    # One entry at an open index stands for a whole column of symbolic size.
    items = [
        item
        for block in model.blocks
        for item in (entries_of([block]) if is_sized(block) else [_open_entry(block)])
    ]
    if len(items) > MOST_PARAMETERS:
        raise DerivationError(
            f"the information on {len(items)} parameters is too large to write out"
        )
    mean, cov, params = as_stated(model)
    names = Namer([mean, cov], params, model.complex)
    parts = [names.outline(mean, "mu"), names.outline(cov, "C", "R")]
    if model.variance is None and not isinstance(parts[1], AppliedMatrix):
        parts[1] = names.define(parts[1], "C", "R")
    labels = [
        part.name if isinstance(part, sp.MatrixSymbol) else names.letter(*wishes)
        for part, wishes in zip(parts, (("mu", "m"), ("C", "R")), strict=True)
    ]
    entry = partial(_entry, model, canonical(sp.Inverse(parts[1])), names)
    forms = {whole: form for whole, form in model.forms if whole in params}
    slopes = [
        [
            _slope(part, item, f"_{k + 1}", label, forms, names)
            for part, label in zip(parts, labels, strict=True)
        ]
        for k, item in enumerate(items)
    ]
    is_short = not (names.where or any(part.is_packed for part in model.parts))
    J = _table(partial(entry, shown=is_short), slopes, items)
    shown = None if is_short else _shown(model, entry, slopes, items, labels, parts, names)
    return Named(J, used(names.where, J), shown)


def _open_entry(column: Any) -> Any:
    return raw(MatrixElement, column, index(column.rows), sp.S.Zero)


def _slope(part: Any, item: Any, mark: str, label: str, forms: Where, names: Namer) -> Any:
    """By the chain rule through the named matrices; None if it is zero."""
    is_open = bool(indices_in(item))
    outline = names.where.get(part, part)
    if is_open or isinstance(outline, Explicit | sp.FunctionMatrix):
        block = item if item.is_Symbol else item.parent
        own = {whole: form for whole, form in forms.items() if block in free(form)}
        whole = replaced(written_out(outline, names.where), own)
        changes = [derivative(whole, item, complex=False)]
    else:
        changes = [derivative(outline, item, complex=False)]
        for name in sp.ordered(free(outline) & {*names.where, *forms}):
            value = replaced(names.where.get(name, name), forms)
            change = derivative(value, item, complex=False) if free(item) <= free(value) else 0
            if change != 0 and not is_zero(change):
                change = names.define(change, name.name + mark) if name.is_Matrix else change
                changes.append(differential(outline, {name: change}))
    total = add(changes)
    if is_zero(total):
        return None
    is_short = is_open or isinstance(total, AppliedMatrix)
    return total if is_short else names.define(total, label + mark)


def _table(entry: Callable[[Any, Any], sp.Expr], slopes: list[Any], items: list[Any]) -> Any:
    places = [next(iter(indices_in(item)), sp.S.Zero) for item in items]

    @cache
    def cell(a: int, b: int) -> Any:
        i, j = places[a], places[b]
        if i == j == 0:
            return entry(slopes[a], slopes[b]) if a <= b else cell(b, a)
        other = j if j == 0 else index(j.size)
        second = [None if part is None else rename(part, j, other) for part in slopes[b]]
        return tabulated(entry(slopes[a], second), i, other)

    return stacked([[cell(a, b) for b in range(len(items))] for a in range(len(items))])


def _entry(model: Model, W: Any, names: Namer, first: Any, second: Any, shown: bool = False) -> Any:
    """The entry of J for two parameters, from the slopes (∂μ, ∂C) by each."""
    total = sp.S.Zero
    sides = (pairings(W, mean, cov, None, product) for mean, cov in (first, second))
    for (weight, left, middle, _), (*_, right) in zip(*sides, strict=True):
        if left is None or right is None:
            continue
        is_trace = middle is None
        factors = (left, right) if is_trace else (names.adjoint(left), middle, right)
        value = canonical(sp.Trace(product(*factors)))
        # The trace is real, but its computed value would keep an imaginary rounding error.
        if model.complex and not (is_trace and shown):
            value = canonical(sp.re(value, evaluate=False))
        total += weight * (model.data.cols if is_trace else model.repeats) * value
    return total if model.complex else total / 2


def _shown(
    model: Model, entry: Any, slopes: Any, items: Any, labels: Any, parts: Any, names: Namer
) -> Where:
    """One line for every entry, with subscript a for the slope by parameter a."""
    a, b = (sp.Symbol(names.letter(*wishes), integer=True) for wishes in ("kap", "lbq"))
    is_moving = [any(pair[k] is not None for pair in slopes) for k in range(2)]
    generic = [
        [
            names.symbol(f"{labels[k]}_{n}", *parts[k].shape) if is_moving[k] else None
            for k in (0, 1)
        ]
        for n in (a, b)
    ]
    stack = stacked([[block] for block in model.blocks])
    theta = sp.MatrixSymbol(names.letter("theta", "eta", "xi"), stack.rows, 1)
    shown: Where = {sp.IndexedBase("J")[a, b]: entry(*generic, shown=True)}
    for label, part, slope in zip(labels, parts, generic[0], strict=True):
        if slope is not None:
            shown[slope] = matrix_function(label, *part.shape)(theta).partial(0, a, sp.S.Zero)
            name = names.symbol(label, *part.shape)
            if name in names.where or not isinstance(part, sp.MatrixSymbol):
                shown[name] = names.where.get(name, part)
    shown[theta] = stack
    # A slope by one entry of a matrix is a unit matrix, and a large table helps no reader.
    entries = {part.block for part in model.parts if part.whole.is_Matrix}
    worked = [
        s for item, pair in zip(items, slopes, strict=True) if item not in entries for s in pair
    ]
    worked = [s for s in worked if s in names.where and _length(s, names.where) <= _LONGEST_SHOWN]
    return shown | {
        k: v for k, v in used(names.where, *shown.values(), *worked).items() if k not in shown
    }


def _length(name: Any, where: Where) -> int:
    return sum(len(v) for v in used(where, name).values() if isinstance(v, Explicit))
