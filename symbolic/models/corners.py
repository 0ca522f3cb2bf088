"""Where a log-density is not smooth in the observation."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.calculus import gradient
from postselect.symbolic.models.closed_forms import Hidden
from postselect.symbolic.models.distances import distances
from postselect.symbolic.models.draws import VALUE
from postselect.symbolic.models.floats import without_floats

WIDTH = sp.Symbol("corner width", positive=True)


def corners(term: sp.Expr, params: Sequence[Any]) -> list[sp.Expr]:
    """The values of an observation at which `term` may not be smooth."""
    edges = [node.args[0] for node in term.atoms(sp.Abs, sp.sign, sp.Heaviside)]
    edges += [node.lhs - node.rhs for node in term.atoms(sp.Rel)]
    edges += [a - b for node in term.atoms(sp.Max, sp.Min) for a, b in sp.subsets(node.args, 2)]
    found = set()
    while edges:
        edge = edges.pop()
        if inner := [node for node in sp.ordered(edge.atoms(sp.Abs)) if node.has(VALUE)]:
            edges += [edge.xreplace({inner[0]: sign * inner[0].args[0]}) for sign in (1, -1)]
        elif edge.has(VALUE):
            base = sp.log(VALUE) if edge.has(sp.log(VALUE)) else VALUE
            # Multiplied out, a distance would cancel far from the origin.
            hidden = Hidden(lambda _: False, [s for s in distances(edge) if not s.has(VALUE)])
            poly = hidden.hide(edge).as_poly(base)
            if poly is not None and poly.degree() <= 2 and not sp.Tuple(*poly.coeffs()).has(VALUE):
                roots = map(hidden.reveal, sp.roots(poly))
                found |= {root if base == VALUE else sp.exp(root) for root in roots}
            elif edge.has(*params):
                raise DerivationError(f"cannot locate the corner of the log-density at {edge} = 0")
    return list(sp.ordered(found))


def score_jumps(term: sp.Expr, params: Sequence[Any]) -> bool:
    """Whether `term` or its slope jumps at a corner that moves with the parameters."""
    term = without_floats(term)
    moving = [corner for corner in corners(term, params) if corner.has(*params)]
    if not moving:
        return False
    whole, rng = sp.Tuple(term, *moving), np.random.default_rng(0)
    leaves = sp.ordered(
        whole.atoms(sp.Symbol, sp.Indexed, MatrixElement, sp.Sum, sp.Trace) - {VALUE}
    )
    term, *moving = whole.xreplace({leaf: sp.Rational(rng.integers(20, 90), 97) for leaf in leaves})
    step = sp.Rational(1, 10**30)
    for corner in (corner for corner in moving if corner.is_real):
        a, b, c, d = (sp.N(term.subs(VALUE, corner + k * step), 70) for k in (-2, -1, 1, 2))
        # Pieces written with floats, as Huber's often are, meet only to within rounding.
        for sides in (b, c), ((b - a) / step, (d - c) / step):
            left, right = map(complex, sides)
            if not abs(left - right) < 1e-12 * (1 + abs(left)):
                return True
    return False


def rounded_off(term: sp.Expr, params: Sequence[Any]) -> sp.Expr:
    """`term` with each moving Abs, Max and Min bent smoothly, over WIDTH in the observation."""

    def size(u: sp.Expr) -> sp.Expr:
        return sp.sqrt(u**2 + (WIDTH * gradient(u, VALUE)) ** 2)

    def bent(node: sp.Expr) -> sp.Expr:
        if isinstance(node, sp.Abs):
            return size(node.args[0])
        sign = 1 if isinstance(node, sp.Max) else -1
        return reduce(lambda a, b: (a + b + sign * size(a - b)) / 2, node.args)

    kinds = sp.Abs | sp.Max | sp.Min
    return term.replace(lambda e: isinstance(e, kinds) and e.has(VALUE) and e.has(*params), bent)
