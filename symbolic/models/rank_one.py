"""Fisher's information when the covariance is vI + paaᴴ, for any length of a.

By Sherman and Morrison, every matrix in the formula is αI + BXBᴴ, where the columns of B are a and
its slopes. So each trace needs only the sums in BᴴB.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import sympy as sp

from postselect.symbolic.matrices.algebra import split, terms, times
from postselect.symbolic.matrices.calculus import derivative
from postselect.symbolic.matrices.indices import element
from postselect.symbolic.matrices.normal import canonical, conjugate
from postselect.symbolic.matrices.trees import Explicit, free, index
from postselect.symbolic.models.closed_forms import as_real, real_part, summed, tidy
from postselect.symbolic.models.distances import is_plain
from postselect.symbolic.models.draws import INDEX, entry_of
from postselect.symbolic.models.gaussian_score import pairings
from postselect.symbolic.models.information import Information
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Namer, written_out
from postselect.symbolic.models.parameters import entries_of, is_sized


class Spike(NamedTuple):
    """The covariance floor·I + power·aaᴴ. `entries` of a are a list, or one formula in INDEX."""

    floor: sp.Expr
    power: sp.Expr
    entries: tuple[sp.Expr, ...]


@lru_cache(maxsize=128)
def spike_of(model: Model) -> Spike | None:
    """The covariance in that form, if it has it and holds all the parameters."""
    if model.mean is None or model.mean.has(*model.blocks) or not all(map(is_sized, model.blocks)):
        return None
    names = Namer([model.cov], model.blocks, model.complex)
    weights = {
        chain: scale for scale, chain in map(split, terms(canonical(names.outline(model.cov))))
    }
    floor = weights.pop((), sp.S.Zero)
    if len(weights) != 1:
        return None
    ((chain, power),) = weights.items()
    first: Any = names.where.get(chain[0], chain[0])
    spike: Spike | None
    if len(chain) == 2 and first.cols == 1 and canonical(names.adjoint(chain[0])) == chain[1]:
        spike = Spike(
            sp.S.Zero, sp.S.One, tuple(first) if isinstance(first, Explicit) else (entry_of(first),)
        )
    elif len(chain) == 1 and isinstance(first, Explicit | sp.FunctionMatrix | sp.OneMatrix):
        spike = _factored(first, model)
    else:
        return None
    if spike is None or spike.entries[0] is None or not is_plain(spike.entries, model.blocks):
        return None
    parts = floor + power * spike.floor, power * spike.power
    floor, power = (canonical(written_out(part, names.where)) for part in parts)
    return None if floor == 0 else Spike(floor, power, spike.entries)


def _factored(table: Any, model: Model) -> Spike | None:
    """The form of a matrix that is given by its entries, with a₀ = 1."""
    table, back = as_real(table, model.blocks)

    def at(i: Any, j: Any) -> sp.Expr:
        entry = element(canonical(table), sp.S(i), sp.S(j))
        return entry.replace(sp.exp, lambda exponent: sp.exp(sp.expand(exponent)))

    if not isinstance(table, Explicit):
        power, places = at(0, 0), [(INDEX, index(table.cols))]
    elif table.rows > 3 and not at(2, 1).is_Add and at(2, 1) != 0:
        power = times(at(0, 1), at(2, 0), 1 / at(2, 1))
        places = [(i, j) for i in range(table.rows) for j in range(table.rows)]
    else:
        return None
    if power == 0 or conjugate(power) != power:
        return None
    floor = at(0, 0) - power

    def a(i: Any) -> sp.Expr:
        return sp.S.One if i == 0 else times(at(i, 0), 1 / power)

    for i, j in places:
        if at(i, j) != times(power, a(i), conjugate(a(j))) + (floor if i == j else 0):
            return None
    entries = map(a, range(table.rows) if isinstance(table, Explicit) else [INDEX])
    floor, power, entries = sp.Tuple(floor, power, tuple(entries)).xreplace(back)
    return Spike(floor, power, tuple(entries))


class RankOne(Information):
    """A matrix αI + BXBᴴ is held as the matrix diag(α, X)."""

    def __init__(self, model: Model, spike: Spike) -> None:
        super().__init__(model, None)
        self.spike = spike

    def spread(self) -> Any:
        stated = sp.Tuple(self.spike.floor, self.spike.power, self.spike.entries, self.model.blocks)
        (floor, power, a, blocks), back = as_real(stated, self.model.blocks)
        items = entries_of(blocks)
        moving = [item for item in items if free(item) <= free(a)]
        basis = [a, *([derivative(entry, item) for entry in a] for item in moving)]
        size = len(basis)
        gram = sp.Matrix(size, size, lambda k, m: self._inner(basis[k], basis[m]))
        # Plain symbols keep the algebra small.
        v, p, g = sp.Dummy(), sp.Dummy(), sp.Matrix(size, size, lambda *_: sp.Dummy())
        values = {v: floor, p: power, **dict(zip(g, gram, strict=True))}

        def chain(left: Any, right: Any) -> Any:
            alpha, X, beta, Y = left[0, 0], left[1:, 1:], right[0, 0], right[1:, 1:]
            return sp.diag(alpha * beta, alpha * Y + beta * X + X * g * Y)

        def slope(item: Any) -> Any:
            X = sp.diag(derivative(floor, item), derivative(power, item), sp.zeros(size - 1))
            if item in moving:
                k = 2 + moving.index(item)
                X[1, k] = X[k, 1] = p
            return X

        W = sp.diag(1 / v, -p / (v * (v + p * g[0, 0])), sp.zeros(size - 1))
        traces = [pairings(W, None, slope(item), None, chain)[1] for item in items]
        copies = self.model.data.cols / sp.S(1 if self.model.complex else 2)

        def entry(i: int, j: int) -> sp.Expr:
            both = chain(traces[i].left, traces[j].right)
            trace = tidy(both[0, 0] * self.model.cov.rows + (both[1:, 1:] * g).trace())
            trace = tidy(trace.xreplace(values))
            return tidy(copies * (real_part(trace) if trace.has(sp.I) else trace))

        upper = {(i, j): entry(i, j) for i in range(len(items)) for j in range(i, len(items))}
        B = Explicit(len(items), len(items), lambda i, j: upper[min(i, j), max(i, j)])
        return B.xreplace(back)

    def _inner(self, left: Any, right: Any) -> sp.Expr:
        mirror = conjugate if self.model.complex else sp.S
        products = [canonical(mirror(canonical(u)) * w) for u, w in zip(left, right, strict=True)]
        return sp.Add(*products) if products[1:] else summed(products[0], self.model.cov.rows)
