"""The log-density of a sympy.stats variable, and logarithms of products taken apart."""

from typing import Any

import sympy as sp

from postselect.symbolic.errors import InputError
from postselect.symbolic.models.draws import VALUE, Support, as_support
from postselect.symbolic.models.floats import without_floats


def log_density(variable: Any) -> tuple[sp.Expr, Support, str]:
    """The log-density at VALUE, support and name of a + b·X, for a sympy.stats variable X."""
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
        support = Support(low, high, support.discrete, points)
    return term.replace(sp.log, _log), support, str(source.symbol)


def _standard_log_density(law: Any) -> tuple[sp.Expr, Support]:
    kind = type(law).__name__
    if kind in ("BernoulliDistribution", "BinomialDistribution"):
        trials, (p, win, loss) = (law.n if kind[1] == "i" else sp.S.One), law.args[-3:]
        k = (VALUE - loss) / (win - loss)
        term = k * sp.log(p) + (trials - k) * sp.log(sp.together(1 - p))
        if trials == 1:
            return term, as_support({loss, win}, VALUE)
        if (win, loss) != (1, 0):
            raise InputError("a binomial variable must count successes: leave out succ and fail")
        n = sp.Dummy(positive=True)
        ways = _filled_in(_log_product(sp.binomial(n, k)), {n: trials})
        return term + ways, Support(sp.S.Zero, trials, True)
    if hasattr(law, "dict"):
        cases = [(sp.log(p), sp.Eq(VALUE, point)) for point, p in law.dict.items()]
        return sp.Piecewise(*cases[:-1], (cases[-1][0], True)), as_support(set(law.dict), VALUE)
    # The logarithm is split while the arguments are plain positive symbols, where that is safe.
    plain = {sp.Dummy(positive=True): arg for arg in law.args}
    generic = all(isinstance(arg, sp.Expr) and not arg.is_Matrix for arg in law.args)
    density = (type(law)(*plain) if generic else law).pdf(VALUE)
    if isinstance(density, sp.Piecewise) and len(density.args) == 2 and density.args[1][0] == 0:
        density = density.args[0][0]
    return _filled_in(_log_product(density), plain), as_support(law.set, VALUE)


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
