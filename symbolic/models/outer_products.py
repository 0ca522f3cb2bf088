"""Fisher's information of independent observations, as a sum of outer products.

Observation i depends on the parameters only through a few links η, such as its mean. With
u = ∇η and I the information on the links, J = Σᵢ I uᵢuᵢᵀ. The gradients are never multiplied out.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.matrices.normal import canonical, conjugate
from postselect.symbolic.matrices.trees import Explicit, free, holds, mapped, nodes, raw, replaced
from postselect.symbolic.models.closed_forms import as_real, tidy
from postselect.symbolic.models.distances import is_plain
from postselect.symbolic.models.draws import INDEX, VALUE, Draws, entry_of
from postselect.symbolic.models.expectations import Conditions, mean_of
from postselect.symbolic.models.gaussian_score import pairings
from postselect.symbolic.models.information import UNNORMALISED, require_normalised, vanishes
from postselect.symbolic.models.intricate import null_vector
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer, Where, lowest
from postselect.symbolic.models.parameters import degree, entries_of, is_sized


class Row(NamedTuple):
    """One observation's links, and the information on each pair of them that has any."""

    links: Sequence[sp.Expr]
    weights: dict[tuple[int, int], sp.Expr]


def outer_products(model: Model, conditions: Conditions) -> Named | None:
    """J in this form; None if the model has no such form, or has a shorter one in closed sums."""
    if not all(map(is_sized, model.blocks)):
        return None
    if model.mean is not None:
        rows, count, copies = _gaussian_rows(model), model.mean.rows, model.data.cols
    elif model.draws is not None and not holds(model.draws.term, sp.MatrixBase):
        rows, count, copies = [_linked(model.draws, model.blocks)], model.draws.count, sp.S.One
    else:
        return None
    if _closes(model, [link for row in rows for link in row.links], len(rows) > 1):
        return None
    if model.draws is not None:
        rows = [_with_weights(model, conditions)]
    items = entries_of(model.blocks)
    slopes = [[_gradient(link, items) for link in row.links] for row in rows]
    lost = null_vector([list(u) for row in slopes for u in row], INDEX)
    return replace(_assembled(model, rows, slopes, count, copies), null_vector=lost)


def _closes(model: Model, links: list[sp.Expr], is_listed: bool) -> bool:
    """Whether the sums over the observations come out as a short closed form."""
    if not is_plain(links, model.blocks, is_listed):
        return False
    size, whole = len(entries_of(model.blocks)), sp.Tuple(*links)
    is_linear = model.mean is not None and degree(model.mean, model.blocks) <= 1
    if any(isinstance(n, sp.Indexed | MatrixElement) and n.has(INDEX) for n in nodes(whole)):
        return size <= (3 if is_linear else 1) or (model.complex and size <= 3)
    is_curved = any(isinstance(n, sp.Function) and n.has(*model.blocks) for n in nodes(whole))
    return model.complex or not is_curved or size <= (1 if is_listed else 3)


def _gaussian_rows(model: Model) -> list[Row]:
    """One row for all the observations, or one for each; none unless they are independent."""
    mean, cov = model.mean, model.cov
    is_diagonal = isinstance(cov, Explicit) and cov.is_diagonal()
    if mean.cols != 1 or (model.variance is None and not is_diagonal):
        return []
    if isinstance(mean, Explicit):
        means = list(mean)
    elif (entry := entry_of(mean)) is not None:
        means = [entry.xreplace({INDEX: k}) for k in range(cov.rows)] if is_diagonal else [entry]
    else:
        return []
    variances: list[Any] = list(cov.diagonal()) if is_diagonal else [model.variance] * len(means)
    rows, c = [], sp.S.One if model.complex else sp.S.Half
    for entry, variance in zip(means, variances, strict=True):
        of_mean, of_variance = pairings(1 / variance, sp.S.One, sp.S.One, None, sp.Mul)
        weights = {(0, 0): c * of_mean.weight * of_mean.middle}
        if variance.has(*model.blocks):
            weights[1, 1] = c * of_variance.weight * of_variance.left * of_variance.right
        rows.append(Row([entry, variance][: len(weights)], weights))
    return rows


@lru_cache(maxsize=128)
def _links(term: sp.Expr, blocks: tuple[Any, ...]) -> tuple[sp.Expr, dict[Any, sp.Expr], bool]:
    """`term` with a symbol for each link, those links, and whether it kept its normaliser."""
    names: dict[sp.Expr, sp.Symbol] = {}

    def is_link(node: sp.Basic) -> bool:
        held = free(node)
        return VALUE not in held and INDEX in held and not node.is_Matrix and node.has(*blocks)

    def hide(node: Any) -> Any:
        if VALUE not in free(node):
            if not (isinstance(node, sp.Expr) and is_link(node)):
                return node
            return names.setdefault(node, sp.Dummy(positive=node.is_positive or None))
        if not (node.is_Add or node.is_Mul):
            return mapped(hide, node)
        rest, own = node.as_independent(VALUE, as_Add=node.is_Add)
        fixed, rest = rest.as_independent(INDEX, as_Add=False) if node.is_Mul else (sp.S.Zero, rest)
        if node.is_Add and is_link(rest):
            return -hide(-rest) + sp.Add(*map(hide, sp.Add.make_args(own)))
        return node.func(fixed, hide(rest), *map(hide, node.func.make_args(own)))

    normaliser, held = term.as_independent(VALUE, as_Add=True)
    hidden = sp.Add(*map(hide, sp.Add.make_args(held)))
    # Links such as log p and log(1 − p) are all functions of one.
    inside = (
        node for node in nodes(sp.Tuple(*names)) if isinstance(node, sp.Expr) and is_link(node)
    )
    candidates = sorted(sp.ordered(inside), key=lambda node: -len(nodes(node)))
    for rest in (normaliser, sp.S.Zero):
        for node in candidates:
            one = sp.Dummy(positive=node.is_positive or None)
            *inner, outside = (part.subs(node, one) for part in (*names, rest))
            if not any(map(is_link, [*inner, outside])):
                whole = hidden.xreplace(dict(zip(names.values(), inner, strict=True))) + outside
                return whole, {one: node}, rest == normaliser
    return hidden, {name: link for link, name in names.items()}, False


def _linked(draws: Draws, blocks: tuple[Any, ...]) -> Row:
    return Row(list(_links(draws.term, blocks)[1].values()), {})


def _with_weights(model: Model, conditions: Conditions) -> Row:
    """The covariance of the scores by the links, and by the parameters outside them."""
    assert model.draws is not None
    term, links, is_whole = _links(model.draws.term, model.blocks)
    variables = [*links, *(item for item in entries_of(model.blocks) if free(item) <= free(term))]
    draws = replace(model.draws, term=term, is_normalised=is_whole and model.draws.is_normalised)
    scores = [derivative(term, variable, complex=False) for variable in variables]
    needs: Conditions = set()
    means = [mean_of(score, draws, needs) for score in scores]
    if not is_whole or draws.is_shared_out:
        require_normalised(model)
    elif not (draws.is_normalised or all(map(vanishes, means))):
        raise DerivationError(UNNORMALISED)
    weights = {
        (k, m): tidy(mean_of(scores[k] * scores[m], draws, needs) - means[k] * means[m])
        for k, m in combinations_with_replacement(range(len(scores)), 2)
    }
    if any(need.has(INDEX, *links) for need in needs):
        raise DerivationError("the moments exist only under a condition on each observation")
    conditions |= needs
    weights = {pair: weight.xreplace(links) for pair, weight in weights.items() if weight != 0}
    return Row([variable.xreplace(links) for variable in variables], weights)


def _gradient(link: sp.Expr, items: Sequence[Any]) -> Any:
    return Explicit([lowest(derivative(link, item, complex=False)) for item in items])


def _assembled(
    model: Model, rows: list[Row], slopes: list[list[Any]], count: sp.Expr, copies: sp.Expr
) -> Named:
    names = Namer([model.log_pdf], model.blocks, model.complex)
    i = sp.Symbol(names.letter(*"nmk" if model.complex else "ikn"), integer=True)
    is_listed = len(rows) > 1
    span = sp.Tuple(i, 1, len(rows)) if is_listed else sp.Tuple(i, 0, count - 1)
    legend: Where = {}
    vectors = []
    for k in range(max(map(len, slopes))):
        letter = names.letter("u", "w", "g", "h")
        values = {n + 1: row[k].xreplace({INDEX: i}) for n, row in enumerate(slopes) if row[k:]}
        is_fixed = len(values) == len(rows) and len(set(values.values())) == 1
        is_fixed = is_fixed and not values[1].has(i)
        vectors.append(names.symbol(letter if is_fixed else f"{letter}_{i}", len(slopes[0][0]), 1))
        if is_fixed or not is_listed:
            legend[vectors[k]] = values[1]
        else:
            legend |= {names.symbol(f"{letter}_{n}", *u.shape): u for n, u in values.items()}
    J, shown = sp.zeros(len(slopes[0][0])), []
    for k, m in sorted({pair for row in rows for pair in row.weights}):
        weights = [copies * row.weights.get((k, m), 0) for row in rows]
        scale = _common_factor(weights)
        weights = [weight / scale for weight in weights]
        pairs = [(row[k], row[m]) if row[m:] else (row[0], row[0]) for row in slopes]
        J += scale * _summed(weights, pairs, k != m, span, model)
        weight = weights[0].xreplace({INDEX: i})
        if len(set(weights)) > 1:
            weight = sp.IndexedBase(names.letter("c", "e"))[i]
            legend |= {weight.base[n + 1]: value for n, value in enumerate(weights)}
        sides = dict.fromkeys([(vectors[k], vectors[m]), (vectors[m], vectors[k])])
        outers = [raw(sp.MatMul, u, names.adjoint(w)) for u, w in sides]
        outer = raw(sp.MatAdd, *outers) if outers[1:] else outers[0]
        outer = names.real_part(outer)
        outer = outer if weight == 1 else raw(sp.MatMul, weight, outer)
        shown.append(scale * raw(sp.Sum, outer, span))
    legend = {sp.Symbol("J"): sp.Add(*shown), **legend}
    return Named(Explicit(J), {}, names.with_distances(legend, i))


def _common_factor(weights: list[sp.Expr]) -> sp.Expr:
    coefficient = weights[0].as_coeff_Mul()[0] or sp.S.One
    shared = set.intersection(*(set(sp.Mul.make_args(w / coefficient)) for w in weights)) - {0}
    return coefficient * sp.Mul(*(factor for factor in shared if not factor.has(INDEX)))


def _summed(weights: Any, pairs: Any, is_crossed: bool, span: Any, model: Model) -> Any:
    """Σ weight·Re(uwᴴ) entry by entry, with its transpose too if `is_crossed`."""

    def product(u: sp.Expr, w: sp.Expr) -> sp.Expr:
        if not model.complex:
            return u * w
        (u, w), back = as_real(sp.Tuple(u, w), model.blocks)
        return canonical(sp.re(conjugate(canonical(u)) * w, evaluate=False)).xreplace(back)

    def entry(a: int, b: int) -> sp.Expr:
        total = sp.Add(
            *(
                weight * (product(u[a], w[b]) + (product(w[a], u[b]) if is_crossed else 0))
                for weight, (u, w) in zip(weights, pairs, strict=True)
            )
        )
        if len(pairs) > 1 or not total.has(INDEX):
            return total if len(pairs) > 1 else (span[2] + 1) * total
        return raw(sp.Sum, replaced(total, {INDEX: span[0]}), sp.Tuple(*span))

    size = pairs[0][0].rows
    upper = {pair: entry(*pair) for pair in combinations_with_replacement(range(size), 2)}
    return sp.Matrix(size, size, lambda a, b: upper[min(a, b), max(a, b)])
