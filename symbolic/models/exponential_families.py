"""Moments of the statistics of any exponential family, from its log-normaliser.

With log f = Σ ηⱼTⱼ(x) + h(x) − ψ(η), the cumulants of T are the derivatives of ψ. They are taken
through the chain rule, in whichever symbols of the density can move each ηⱼ on its own.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import mpmath
import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.models.closed_forms import tidy
from postselect.symbolic.models.draws import INDEX, VALUE, Draws
from postselect.symbolic.models.families import collected

Terms = dict[sp.Expr, sp.Expr]
"""{function of the observation: weight}"""


@dataclass(frozen=True, eq=False)
class ExponentialFamily:
    statistics: list[Terms]
    natural: list[sp.Expr]
    log_normaliser: sp.Expr
    variables: tuple[sp.Symbol, ...]

    def mean(self, expr: sp.Expr) -> sp.Expr:
        """Of a polynomial in the statistics."""
        centred = [sp.Dummy() for _ in self.statistics]
        values = [mean + error for mean, error in zip(self._means, centred, strict=True)]
        polynomial = sp.Poly(self._in_statistics(expr, values), *centred, domain=sp.EXRAW)
        total = sp.Add(*(weight * self._central(orders) for orders, weight in polynomial.terms()))
        # One spelling for each power and each wave, so that equal terms cancel.
        shifted = [p for p in total.atoms(sp.Pow) if p.exp.is_Add]
        total = total.xreplace({p: sp.Mul(*(p.base**part for part in p.exp.args)) for p in shifted})
        return sp.trigsimp(tidy(total)) if total.has(sp.sin, sp.cos) else total

    def _in_statistics(self, expr: sp.Expr, values: list[sp.Expr]) -> sp.Expr:
        terms = collected(_without_shifted_waves(expr))
        total = terms.pop(sp.S.One, sp.S.Zero)
        for statistic, value in zip(self.statistics, values, strict=True):
            first = next(iter(statistic))
            multiple = terms.get(first, 0) / statistic[first]
            terms |= {f: terms.get(f, 0) - multiple * weight for f, weight in statistic.items()}
            total += multiple * value
        if all(tidy(sp.S(weight)) == 0 for weight in terms.values()):
            return total
        if expr.is_Add or expr.is_Mul:
            return expr.func(*(self._in_statistics(part, values) for part in expr.args))
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 1:
            return self._in_statistics(expr.base, values) ** expr.exp
        raise DerivationError("no moment rule covers this function of the observation")

    @cached_property
    def _rates(self) -> sp.Matrix:
        """∂variables/∂η"""
        jacobian = sp.Matrix(self.natural).jacobian(self.variables)
        return tidy(jacobian.adjugate() / sp.trigsimp(jacobian.det()))

    def _slope(self, expr: sp.Expr, j: int) -> sp.Expr:
        """∂expr/∂ηⱼ"""
        return tidy(sum(expr.diff(v) * self._rates[k, j] for k, v in enumerate(self.variables)))

    @cached_property
    def _means(self) -> list[sp.Expr]:
        return [self._slope(self.log_normaliser, j) for j in range(len(self.natural))]

    def _central(self, orders: tuple[int, ...]) -> sp.Expr:
        """E[g·(Tⱼ − μⱼ)] = ∂ⱼE[g] + Σₖ Cov(Tⱼ, Tₖ)·E[∂g/∂Tₖ], for g a product of centred T's."""
        if sum(orders) < 2:
            return sp.S(1 - sum(orders))

        def lowered(orders: tuple[int, ...], j: int) -> tuple[int, ...]:
            return tuple(order - (k == j) for k, order in enumerate(orders))

        j = orders.index(max(orders))
        rest = lowered(orders, j)
        return self._slope(self._central(rest), j) + sum(
            order * self._slope(self._means[k], j) * self._central(lowered(rest, k))
            for k, order in enumerate(rest)
            if order
        )


@lru_cache(maxsize=256)
def exponential_family(draws: Draws) -> ExponentialFamily | None:
    """`draws` as a full exponential family whose normaliser is known to be right, if it is one."""
    terms = collected(_without_shifted_waves(draws.term))
    constant = terms.pop(sp.S.One, sp.S.Zero)
    fixed = sp.Tuple(INDEX, *terms, *draws.support.free_symbols, *_arrays(draws.term)).free_symbols
    symbols = list(sp.ordered(sp.Tuple(*terms.values()).free_symbols - fixed))
    for count in range(min(len(symbols), len(terms), 3), 0, -1):
        for variables in combinations(symbols, count):
            statistics: dict[sp.Expr, Terms] = {}
            for function, weight in terms.items():
                scale, natural = sp.factor_terms(weight).as_independent(*variables, as_Add=False)
                if natural != 1:
                    statistics.setdefault(natural, {})[function] = scale
            jacobian = sp.Matrix(list(statistics)).jacobian(variables)
            is_full = jacobian.is_square and tidy(jacobian.det()) != 0
            if is_full and (draws.is_normalised or _has_steady_mass(draws, variables)):
                return ExponentialFamily(
                    [*statistics.values()], [*statistics], -constant, variables
                )
    return None


def _arrays(expr: sp.Expr) -> set[sp.Expr]:
    return expr.atoms(sp.Indexed, MatrixElement, sp.Sum, sp.Trace)


def _without_shifted_waves(expr: sp.Expr) -> sp.Expr:
    """cos(x − μ) is a weighted sum of cos x and sin x."""
    waves = [wave for wave in expr.atoms(sp.sin, sp.cos) if wave.has(VALUE)]
    return expr.xreplace({wave: sp.expand_trig(wave) for wave in waves})


def _has_steady_mass(draws: Draws, variables: tuple[sp.Symbol, ...]) -> bool:
    """Whether a user's density keeps its total as `variables` move. A wrong ψ would pass unseen.

    Trial values may be outside the family's range, so agreement near any one of them is enough.
    """
    whole = sp.Tuple(sp.exp(draws.term), draws.support.low, draws.support.high)
    others = list(sp.ordered((whole.atoms(sp.Symbol) | _arrays(whole)) - {VALUE, *variables}))
    rng = np.random.default_rng(0)

    def trial(symbol: sp.Expr, centre: float) -> sp.Expr:
        size = sp.Integer(rng.integers(5, 9)) if symbol.is_integer else centre * rng.uniform(1, 2)
        return -sp.S(size) if symbol.is_negative else sp.S(size)

    def mass(values: dict[sp.Expr, sp.Expr]) -> float:
        density, low, high = whole.xreplace(values)
        add_up = mpmath.nsum if draws.support.discrete else mpmath.quad
        return float(add_up(sp.lambdify(VALUE, density, "mpmath"), [float(low), float(high)]))

    for centre in 0.4, 2.0, -0.4, -2.0:
        fixed = {symbol: trial(symbol, abs(centre)) for symbol in others}
        try:
            a, b = (mass(fixed | {v: trial(v, centre) for v in variables}) for _ in range(2))
        except (ArithmeticError, NameError, TypeError, ValueError):
            continue
        if abs(a - b) < 1e-8 * a:
            return True
    return False
