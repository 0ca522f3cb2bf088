"""Which distribution a log-density describes, and the moments of a few standard variables.

Every family here is a function of a normal, gamma, beta prime or counting variable Z, so a
handful of formulas for E[Z^s e^(tZ) (1 + Z)^m] serve them all.
"""

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from postselect.symbolic.models.draws import INDEX, VALUE, Draws

Z = sp.Dummy("z", dummy_index=5004, positive=True)
"""The standard variable. It only marks a place where that can be zero or negative."""

SIGN = sp.Dummy("sign", dummy_index=5005, real=True)
"""A fair ±1, independent of Z."""


@dataclass(frozen=True)
class Law:
    """One observation is `value`, a function of SIGN and of the Z that `kind` and `shape` name.

    The shape of a "finite" law alternates points and their probabilities.
    """

    kind: str
    shape: tuple[sp.Expr, ...]
    value: sp.Expr


@lru_cache(maxsize=256)
def law_of(draws: Draws) -> Law | None:
    """The family whose log-density differs from `draws.term` by a constant, if one is known."""
    term, support = draws.term, draws.support
    if support.points:
        masses = [sp.exp(term.subs(VALUE, point)) for point in support.points]
        total = sp.Add(*masses)
        total = 1 if sp.cancel(total - 1) == 0 else total
        pairs = zip(support.points, masses, strict=True)
        return Law("finite", tuple(part for x, mass in pairs for part in (x, mass / total)), Z)
    if support.low.is_infinite:
        return None if support.discrete or not support.high.is_infinite else _on_the_line(term)
    excess = sp.Dummy(positive=True)
    shifted = sp.expand_log(term.xreplace({VALUE: support.low + excess}))
    terms, width = _collect(shifted.xreplace({excess: VALUE})), support.high - support.low
    if support.discrete:
        law = _counting(terms, width)
    else:
        law = _on_the_half_line(terms) if width.is_infinite else _on_an_interval(terms, width)
        law = law or (_of_the_logarithm(shifted, excess) if width.is_infinite else None)
    return law and Law(law.kind, law.shape, support.low + law.value)


def is_unimodal(draws: Draws, params: tuple[sp.Basic, ...]) -> bool:
    """Whether these are identical draws from an exponential family with a parameter per statistic.

    A strict maximum of the likelihood is then one in the natural parameters, where it is concave.
    """
    if draws.term.has(INDEX, sp.sin, sp.cos) or not all(p.is_Symbol for p in params):
        return False
    terms = _collect(draws.term)
    moving = sum(weight.has(*params) for weight in map(sp.S, terms.values()))
    return moving == len(params) and not any(statistic.has(*params) for statistic in terms)


def _collect(term: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """{function of VALUE: coefficient}, without the constant."""
    return {function: weight for function, weight in collected(term).items() if function != 1}


def collected(term: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """{function of VALUE: coefficient}, where the constant is the coefficient of 1."""
    terms: dict[sp.Expr, sp.Expr] = {}

    def add(expr: sp.Expr, weight: sp.Expr) -> None:
        factor, rest = expr.as_independent(VALUE, as_Add=False)
        if rest.is_Pow and rest.base.is_Mul and not rest.exp.has(VALUE):
            scale, base = rest.base.as_independent(VALUE, as_Add=False)
            factor, rest = factor * scale**rest.exp, base**rest.exp
        if isinstance(rest, sp.log) and not (rest.args[0] / VALUE).has(VALUE):
            rest = sp.log(VALUE) + sp.log(rest.args[0] / VALUE)
        if rest.is_Mul or (rest.is_Pow and rest.base.is_Add):
            squares = (sp.expand_multinomial(part, deep=False) for part in sp.Mul.make_args(rest))
            rest = sp.expand_mul(sp.Mul(*squares), deep=False)
        if rest.is_Add:
            for part in rest.args:
                add(part, weight * factor)
        else:
            scale, rest = rest.as_independent(VALUE, as_Add=False)
            terms[rest] = terms.get(rest, 0) + weight * factor * scale

    add(term, sp.S.One)
    return {function: weight for function, weight in terms.items() if weight != 0}


def _line(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    slope = sp.factor_terms(expr.diff(VALUE))
    return None if slope.has(VALUE) else (slope, expr.subs(VALUE, 0))


def _parabola(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """The vertex and the second derivative of a quadratic."""
    line = _line(expr.diff(VALUE)) if expr.is_polynomial(VALUE) else None
    return (sp.factor(-line[1] / line[0]), sp.factor(line[0])) if line and line[0] != 0 else None


def _on_the_line(term: sp.Expr) -> Law | None:
    """A location stays whole: multiplied out, it would leave a scale that only cancels exactly."""
    shifts: dict[sp.Expr, sp.Expr] = {}

    def with_plain_shift(total: sp.Expr) -> sp.Expr:
        shift, moving = total.as_independent(VALUE, as_Add=True)
        slope, rest = moving.as_independent(VALUE, as_Add=False)
        if rest != VALUE or shift.is_Atom:
            return total
        return slope * (VALUE + shifts.setdefault(shift / slope, sp.Dummy(real=True)))

    law = _of_plain_location(term.replace(lambda node: node.is_Add, with_plain_shift))
    back = {name: shift for shift, name in shifts.items()}
    return law and Law(
        law.kind, tuple(sp.Tuple(*law.shape).xreplace(back)), law.value.xreplace(back)
    )


def _of_plain_location(term: sp.Expr) -> Law | None:
    if parabola := _parabola(term):
        return Law("norm", (), parabola[0] + sp.sqrt(-1 / parabola[1]) * Z)
    terms = _collect(term)
    tilt = terms.pop(VALUE, 0)
    if len(terms) != 1:
        return None
    ((function, weight),) = terms.items()
    base, power = (function.base, function.exp) if function.is_Pow else (function, sp.S.One)
    inner = base.args[0] if base.args else base
    if isinstance(base, sp.Abs) and tilt == 0 and (line := _line(inner)):  # Laplace
        size = (-1 / weight) ** (1 / power) * Z ** (1 / power)
        return Law("gamma", (1 / power,), SIGN * size / line[0] - line[1] / line[0])
    if isinstance(function, sp.exp) and (line := _line(inner)):  # Gumbel
        return Law("gamma", (tilt / line[0],), (sp.log(-Z / weight) - line[1]) / line[0])
    if not isinstance(function, sp.log):
        return None
    if tilt == 0 and (parabola := _parabola(inner)):  # Student's t
        spread = sp.sqrt(sp.factor(2 * inner.subs(VALUE, parabola[0]) / parabola[1]))
        shape = (sp.S.Half, sp.expand(-weight - sp.S.Half))
        return Law("beta prime", shape, parabola[0] + SIGN * spread * sp.sqrt(Z))
    odds, growth = (inner - 1).as_independent(VALUE, as_Add=False)
    if isinstance(growth, sp.exp) and (line := _line(growth.exp)):  # logistic
        shape = (sp.factor(tilt / line[0]), sp.factor(-weight - tilt / line[0]))
        return Law("beta prime", shape, (sp.log(Z) - sp.log(odds) - line[1]) / line[0])
    return None


def _on_the_half_line(terms: dict[sp.Expr, sp.Expr]) -> Law | None:
    order = terms.pop(sp.log(VALUE), sp.S.Zero) + 1
    if len(terms) != 1:
        return None
    ((function, weight),) = terms.items()
    base, power = function.as_base_exp()
    if base == VALUE and not power.has(VALUE):  # gamma, exponential, Rayleigh, Weibull
        # A symbolic power is only real for a positive scale.
        scale = sp.powdenest((-1 / weight) ** (1 / power), force=not power.is_number)
        return Law("gamma", (sp.factor(order / power),), scale * Z ** (1 / power))
    if isinstance(function, sp.log) and (line := _line(function.args[0])):  # Pareto, F
        return Law("beta prime", (order, sp.expand(-weight - order)), line[1] / line[0] * Z)
    return None


def _of_the_logarithm(term: sp.Expr, x: sp.Symbol) -> Law | None:
    """Lognormal, log-logistic, log-Cauchy: log x is of a known family."""
    law = _on_the_line(term.xreplace({x: sp.exp(VALUE)}) + VALUE)
    return law and Law(law.kind, law.shape, sp.exp(law.value))


def _on_an_interval(terms: dict[sp.Expr, sp.Expr], width: sp.Expr) -> Law | None:
    shape = [terms.pop(sp.log(VALUE), sp.S.Zero) + 1, sp.S.One]
    for log in [function for function in terms if isinstance(function, sp.log)]:
        if (line := _line(log.args[0])) and sp.expand(line[0] * width + line[1]) == 0:
            shape[1] += terms.pop(log)
    return None if terms else Law("beta prime", tuple(shape), width * Z / (1 + Z))


def _counting(terms: dict[sp.Expr, sp.Expr], width: sp.Expr) -> Law | None:
    odds, factorial = sp.exp(terms.pop(VALUE, sp.S.Zero)), sp.loggamma(VALUE + 1)
    if not width.is_infinite:
        is_binomial = terms == {factorial: -1, sp.loggamma(width - VALUE + 1): -1}
        return Law("binom", (width, sp.factor(odds / (1 + odds))), Z) if is_binomial else None
    if not terms:
        return Law("nbinom", (sp.S.One, 1 - odds), Z)
    if terms.pop(factorial, 0) != -1 or len(terms) > 1:
        return None
    if not terms:
        return Law("poisson", (odds,), Z)
    ((function, weight),) = terms.items()
    if isinstance(function, sp.loggamma) and weight == 1 and function.args[0].diff(VALUE) == 1:
        return Law("nbinom", (function.args[0] - VALUE, 1 - odds), Z)
    return None


def transform(law: Law, s: sp.Expr, t: sp.Expr, m: sp.Expr) -> tuple[sp.Expr, list[sp.Expr]]:
    """E[Z^s e^(tZ) (1 + Z)^m], and what must be positive for it to exist.

    A gamma law has no use for m, a beta prime law for t, and the others for s and m.
    """
    if law.kind == "gamma":
        (k,) = law.shape
        return sp.gamma(k + s) / sp.gamma(k) * (1 - t) ** -(k + s), [k + s, 1 - t]
    if law.kind == "beta prime":
        a, b = law.shape
        ratio = sp.gamma(a + s) * sp.gamma(b - s - m) / sp.gamma(a + b - m)
        return ratio * sp.gamma(a + b) / (sp.gamma(a) * sp.gamma(b)), [a + s, b - s - m]
    if law.kind == "norm":
        return sp.exp(t**2 / 2), []
    if law.kind == "poisson":
        return sp.exp(law.shape[0] * (sp.exp(t) - 1)), []
    count, p = law.shape
    if law.kind == "binom":
        return (1 - p + p * sp.exp(t)) ** count, []
    return (p / (1 - (1 - p) * sp.exp(t))) ** count, [1 - (1 - p) * sp.exp(t)]
