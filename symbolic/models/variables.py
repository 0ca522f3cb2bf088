"""The log-density of a sympy.stats variable, and logarithms of products taken apart."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import sympy as sp

from postselect.symbolic.errors import InputError
from postselect.symbolic.models.draws import VALUE, Support, as_support
from postselect.symbolic.models.floats import without_floats

_SUPPORTS: dict[str, Callable[[Any], Support]] = {
    "BetaBinomial": lambda law: Support(sp.S.Zero, law.n, True),
    "Davis": lambda law: Support(law.mu),
    "Die": lambda law: Support(sp.S.One, law.sides, True),
    "Frechet": lambda law: Support(law.m),
    "Hypergeometric": lambda law: Support(law.low, law.high, True),
    "IdealSoliton": lambda law: Support(sp.S.One, law.k, True),
    "Kumaraswamy": lambda law: Support(sp.S.Zero, sp.S.One),
    "VonMises": lambda law: Support(turn=sp.Tuple(law.mu - sp.pi, law.mu + sp.pi)),
}
"""Where the set that SymPy states is not the density's own support, or is not an interval."""

_DENSITIES: dict[str, Callable[[Any], sp.Expr]] = {
    "Die": lambda law: 1 / law.sides,
    "IdealSoliton": lambda law: sp.Piecewise(
        (1 / law.k, sp.Eq(VALUE, 1)), (1 / (VALUE * (VALUE - 1)), True)
    ),
    "UniformSum": lambda law: _sum_of_uniforms(law.n),
}
"""Where SymPy's formula asks whether the observation is whole, or sums up to its floor."""


def log_density(variable: Any) -> tuple[sp.Expr, Support, str, bool]:
    """The log-density at VALUE, support and name of a + b·X, for a sympy.stats variable X.

    With them comes whether the density is SymPy's own, and so can be trusted to be normalised.
    """
    from sympy.stats.joint_rv import JointDistribution
    from sympy.stats.rv import RandomSymbol

    found = variable.atoms(RandomSymbol) if isinstance(variable, sp.Expr) else set()
    source: Any = next(iter(found), None)
    line = variable.xreplace({source: VALUE}) if len(found) == 1 else sp.S.Zero
    scale, shift = line.diff(VALUE), line.subs(VALUE, 0)
    law: Any = getattr(getattr(source, "pspace", None), "distribution", None)
    is_scalar = law is not None and source.is_scalar and not isinstance(law, JointDistribution)
    if scale == 0 or scale.has(VALUE) or not is_scalar:
        raise InputError(
            "variable must be one scalar sympy.stats variable X, or a + b*X; write any other "
            "distribution with Model.gaussian, or as Model(log_pdf, data, params)"
        )
    if not source.pspace.is_Continuous:  # The logarithms of its probabilities would be rounded.
        law = law.xreplace({p: without_floats(p, long=False) for p in law.atoms(sp.Float)})
    term, support = _standard_log_density(law)
    if line != VALUE:
        if support.discrete and not (support.points or scale == 1):
            raise InputError("a count can only be shifted; model the count itself")
        points = tuple(shift + scale * point for point in support.points)
        # A scale of unknown sign is taken as positive; its logarithm refuses other values.
        sign = -1 if scale.could_extract_minus_sign() else 1
        low, high = (
            sign * end if end.is_infinite else shift + scale * end
            for end in (support.low, support.high)[::sign]
        )
        term = term.xreplace({VALUE: (VALUE - shift) / scale})
        term -= 0 if support.discrete else sp.log(sign * scale)
        turn = support.turn and sp.Tuple(*(shift + scale * end for end in support.turn[::sign]))
        support = Support(low, high, support.discrete, points, turn or None)
    is_builtin = not type(law).__name__.endswith("Handmade")
    return term.replace(sp.log, _log), support, str(source.symbol), is_builtin


def _standard_log_density(law: Any) -> tuple[sp.Expr, Support]:
    kind = type(law).__name__.removesuffix("Distribution")
    if kind in ("Bernoulli", "Binomial"):
        trials, (p, win, loss) = (law.n if kind == "Binomial" else sp.S.One), law.args[-3:]
        k = (VALUE - loss) / (win - loss)
        term = k * sp.log(p) + (trials - k) * sp.log(sp.together(1 - p))
        if trials == 1:
            return term, as_support({loss, win}, VALUE)
        if (win, loss) != (1, 0):
            raise InputError("a binomial variable must count successes: leave out succ and fail")
        n = sp.Dummy(positive=True)
        ways = _filled_in(_log_product(sp.binomial(n, k)), {n: trials})
        return term + ways, Support(sp.S.Zero, trials, True)
    is_finite = hasattr(law, "pmf")
    if is_finite and isinstance(law.dict, Mapping | sp.Dict):
        cases = [(sp.log(p), sp.Eq(VALUE, point)) for point, p in law.dict.items()]
        return sp.Piecewise(*cases[:-1], (cases[-1][0], True)), as_support(set(law.dict), VALUE)
    support = _SUPPORTS[kind](law) if kind in _SUPPORTS else as_support(law.set, VALUE)
    if kind in _DENSITIES:
        return _log_pieces(_DENSITIES[kind](law), support)
    # The logarithm is split while the arguments are plain positive symbols, where that is safe.
    plain = {sp.Dummy(positive=True): arg for arg in law.args}
    is_generic = all(isinstance(arg, sp.Expr) and not arg.is_Matrix for arg in law.args)
    generic = type(law)(*plain) if is_generic else law
    density = generic.pmf(VALUE) if is_finite else generic.pdf(VALUE)
    if support.discrete and density.is_Piecewise and density.args[1:] == ((0, True),):
        density = density.args[0][0]
    if density.is_Piecewise:
        return _log_pieces(density.xreplace(plain), support)
    x = sp.Dummy(positive=True) if support.low.is_nonnegative else VALUE
    return _filled_in(_log_product(density.xreplace({VALUE: x})), plain | {x: VALUE}), support


def _sum_of_uniforms(n: sp.Expr) -> sp.Expr:
    if not n.is_Integer:
        raise InputError(f"UniformSum needs a number of terms, not {n}")
    near = n / 2 - abs(VALUE - n / 2)  # From the nearer end, few of the terms cancel.
    terms = ((-1) ** k * sp.binomial(n, k) * sp.Max(near - k, 0) ** (n - 1) for k in range(n))
    return sp.Add(*terms) / sp.factorial(n - 1) if n > 1 else sp.S.One


def _log_pieces(density: sp.Expr, support: Support) -> tuple[sp.Expr, Support]:
    """The logarithm of a density. Nonzero pieces that join up end to end are its support."""
    if not isinstance(density, sp.Piecewise):
        return _log_product(density), support
    pieces = [(f, where) for f, where in density.args if f != 0 and not isinstance(where, sp.Eq)]
    spans = [_span(where) for _, where in pieces]
    is_interval = None not in spans and all(a[1] == b[0] for a, b in pairwise(spans))
    # An earlier piece of zeros would take its place from the later ones.
    is_interval &= all(f != 0 for f, _ in density.args[:-1])
    if support.discrete or not is_interval:
        cases = [(_log_product(f) if f != 0 else -sp.oo, where) for f, where in density.args]
        return sp.Piecewise(*cases), support
    cases = [(_log_product(f), span[1] > VALUE) for (f, _), span in zip(pieces, spans, strict=True)]
    support = Support(sp.Max(support.low, spans[0][0]), sp.Min(support.high, spans[-1][1]))
    return sp.Piecewise(*cases[:-1], (cases[-1][0], True)), support


def _span(where: Any) -> Any:
    """(low, high) if a condition says only that the observation lies between them; else None."""
    edges = sp.And.make_args(where)
    lows = [edge.lts for edge in edges if getattr(edge, "gts", None) == VALUE]
    highs = [edge.gts for edge in edges if getattr(edge, "lts", None) == VALUE]
    if len(lows + highs) < len(edges) or sp.Tuple(*lows, *highs).has(VALUE):
        return None
    return sp.Max(-sp.oo, *lows), sp.Min(sp.oo, *highs)


def _filled_in(term: sp.Expr, values: dict[Any, Any]) -> sp.Expr:
    """`term` at `values`. SymPy would write out the factorial inside log Γ(5000)."""
    arguments = {node: node.args[0].xreplace(values) for node in term.atoms(sp.loggamma)}
    large = {node: z for node, z in arguments.items() if z.is_Rational and z > 20}
    return term.xreplace(
        values | {node: sp.loggamma(z, evaluate=False) for node, z in large.items()}
    )


def _log_product(factor: sp.Expr) -> sp.Expr:
    """The logarithm of a product of positive factors, in terms that do not overflow."""
    if factor.is_Mul and not factor.could_extract_minus_sign():
        return sp.Add(*map(_log_product, factor.args))
    if factor.is_Mul and (known := [f for f in factor.args if f.is_positive and f.free_symbols]):
        return _log_product(sp.Mul(*known)) + sp.log(factor / sp.Mul(*known))
    if isinstance(factor, sp.exp):
        return factor.exp
    if isinstance(factor, sp.Product):
        return sp.Sum(_log_product(factor.function), *factor.limits)
    if factor.is_Pow and (factor.base.is_positive or not factor.exp.is_even):
        return factor.exp * _log_product(factor.base)
    if isinstance(factor, sp.factorial | sp.binomial | sp.beta):
        return _log_product(factor.rewrite(sp.gamma))
    return sp.loggamma(factor.args[0]) if isinstance(factor, sp.gamma) else sp.log(factor)


def _log(argument: sp.Expr) -> sp.Expr:
    """log, with exponential factors taken out: their exponents are real here."""
    growth = [factor for factor in sp.Mul.make_args(argument) if isinstance(factor, sp.exp)]
    return sp.Add(*(factor.exp for factor in growth)) + sp.log(argument / sp.Mul(*growth))


def split_logs(expr: sp.Expr) -> sp.Expr:
    """`expr` with the logarithm of a density that was written as a product taken apart."""

    def split(argument: sp.Expr) -> sp.Expr:
        bases = [factor.base if factor.is_Pow else factor for factor in sp.Mul.make_args(argument)]
        kinds = sp.exp | sp.gamma | sp.factorial | sp.binomial | sp.beta | sp.Product
        is_density = any(isinstance(base, kinds) for base in bases) or any(
            factor.is_Pow and not factor.exp.is_number for factor in sp.Mul.make_args(argument)
        )
        return _log_product(argument) if is_density else sp.log(argument)

    return expr.replace(sp.log, split)
