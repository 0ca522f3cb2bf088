"""The parts of a formula that must not be multiplied out: distances, and other buried sums."""

from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.matrices.trees import free, holds, nodes
from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.floats import without_floats

_WAVES = (sp.exp, sp.sin, sp.cos)


def primitive(total: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A number, and a sum that is the same for all the multiples of `total`."""
    terms = [term.as_coeff_Mul() for term in total.args]
    scale = min(terms, key=lambda term: (term[1] == 1, sp.default_sort_key(term[1])))[0]
    return scale, without_floats(sp.Add(*(number / scale * rest for number, rest in terms)))


def distances(expr: Any) -> list[sp.Expr]:
    """The squared distances in `expr`, and the differences in those and in each exp(−(t − m)²).

    Multiplied out, they would lose all their digits far from the origin.
    """
    found = set()
    for node in nodes(expr):
        inside = node.args[0] if node.is_Pow or isinstance(node, sp.exp | sp.log) else sp.S.One
        parts = inside.args if inside.is_Add or inside.is_Mul else (inside,)
        bases = [part.base for part in parts if part.is_Pow and part.exp == 2]
        differences = [base for base in bases if base.is_Add]
        if differences and (isinstance(node, sp.exp) or (inside.is_Add and len(bases) > 1)):
            found |= {*differences, *[inside] * inside.is_Add}
    return list(sp.ordered(found))


def is_plain(entries: Sequence[sp.Expr], blocks: Sequence[Any], listed: bool = False) -> bool:
    """Whether products of the slopes of these entries may be multiplied out and summed.

    They may not if that would open a distance or another difference that is under a power, or mix
    several waves. Entries are one formula in INDEX, unless there are several or they are `listed`.
    """
    params, listed = set(blocks), listed or len(entries) > 1
    for entry in entries:
        moving = [n for n in nodes(entry) if free(n) & params and (listed or INDEX in free(n))]
        functions = [node for node in moving if isinstance(node, sp.Function)]
        waves = {node.args[0] for node in functions if isinstance(node, _WAVES)}
        if len(waves) > 1 or any(_buries_a_sum(node) for node in moving):
            return False
    return True


def _buries_a_sum(node: sp.Basic) -> bool:
    if isinstance(node, _WAVES):
        return any(part.is_Pow and part.base.is_Add for part in nodes(node))
    if node.is_Pow:
        is_whole = node.exp.is_Integer and node.exp > 0
        return node.base.is_Add and (holds(node, (sp.Indexed, MatrixElement)) or not is_whole)
    is_known = isinstance(node, sp.Function | sp.Max | sp.Min) and not isinstance(
        node, AppliedUndef
    )
    return is_known and holds(node, (sp.Add, sp.Piecewise))
