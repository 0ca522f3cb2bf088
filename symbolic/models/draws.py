"""Independent scalar observations: their support, their covariates and one log-density."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.trees import as_expression
from postselect.symbolic.models.parameters import as_symbols

# Fixed dummy indices keep a pickled model equal to itself in another process.
INDEX = sp.Dummy("i", dummy_index=5001, integer=True, nonnegative=True)
"""Numbers the observations, from 0."""

VALUE = sp.Dummy("x", dummy_index=5002, real=True)
"""Stands for one observation."""


@dataclass(frozen=True)
class Support:
    """An interval, the whole numbers in it if `discrete`, or just the listed `points`."""

    low: sp.Expr = -sp.oo
    high: sp.Expr = sp.oo
    discrete: bool = False
    points: tuple[sp.Expr, ...] = ()

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return sp.Tuple(self.low, self.high, *self.points).free_symbols


@dataclass(frozen=True)
class Draws:
    """`count` independent observations; `term` is the log-density of number INDEX at VALUE."""

    term: sp.Expr
    count: sp.Expr
    support: Support
    is_normalised: bool = False
    """Whether `term` is known to be a density as it stands."""
    is_shared_out: bool = False
    """Whether `term` holds an even share of normalising terms that may differ between draws."""


def as_support(support: Any, symbol: sp.Basic) -> Support:
    """From a SymPy set, a (low, high) pair or a set of values; else from the symbol's own range."""
    if support is None:
        discrete = bool(symbol.is_integer)
        low = int(discrete and bool(symbol.is_positive)) if symbol.is_nonnegative else -sp.oo
        return Support(sp.S(low), sp.S.Zero if symbol.is_nonpositive else sp.oo, discrete)
    if isinstance(support, tuple | list):
        ends = [as_expression(end, "support") for end in support]
        if len(ends) == 2 and (isinstance(support, tuple) or sp.Tuple(*ends).has(sp.oo, -sp.oo)):
            return Support(ends[0], ends[1], bool(symbol.is_integer))
    if isinstance(support, sp.Interval):
        return Support(support.start, support.end, bool(symbol.is_integer))
    if support in (sp.S.Naturals0, sp.S.Naturals, sp.S.Integers):
        return Support(support.inf, sp.oo, True)
    if isinstance(support, sp.Range | range) and support.step == 1:
        return Support(sp.S(support.start), sp.S(support.stop) - 1, True)
    if isinstance(support, sp.FiniteSet | set | frozenset | list | tuple | range) and support:
        points = tuple(sp.ordered(as_expression(point, "support") for point in support))
        return Support(sp.Min(*points), sp.Max(*points), True, points)
    raise InputError(
        "support must be a pair (low, high), an Interval, S.Naturals0, S.Integers, a Range or a "
        f"set of values, not {support!r}"
    )


def log_density(variable: Any) -> tuple[sp.Expr, Support, str]:
    """The log-density at VALUE, support and name of a + b·X, for a sympy.stats variable X."""
    from sympy.stats.rv import RandomSymbol

    found = variable.atoms(RandomSymbol) if isinstance(variable, sp.Expr) else set()
    source: Any = next(iter(found), None)
    line = variable.xreplace({source: VALUE}) if len(found) == 1 else sp.S.Zero
    scale, shift = line.diff(VALUE), line.subs(VALUE, 0)
    law = getattr(getattr(source, "pspace", None), "distribution", None)
    if scale == 0 or scale.has(VALUE) or law is None or not source.is_scalar:
        raise InputError(
            "variable must be one scalar sympy.stats variable X, or a + b*X; write any other "
            "distribution as Model(log_pdf, data, params)"
        )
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
        return term + _log_product(sp.binomial(trials, k)), Support(sp.S.Zero, trials, True)
    if hasattr(law, "dict"):
        cases = [(sp.log(p), sp.Eq(VALUE, point)) for point, p in law.dict.items()]
        return sp.Piecewise(*cases[:-1], (cases[-1][0], True)), as_support(set(law.dict), VALUE)
    # The logarithm is split while the arguments are plain positive symbols, where that is safe.
    plain = {sp.Dummy(positive=True): arg for arg in law.args}
    generic = all(isinstance(arg, sp.Expr) and not arg.is_Matrix for arg in law.args)
    density = (type(law)(*plain) if generic else law).pdf(VALUE)
    if isinstance(density, sp.Piecewise) and len(density.args) == 2 and density.args[1][0] == 0:
        density = density.args[0][0]
    return _log_product(density).xreplace(plain), as_support(law.set, VALUE)


def _log_product(factor: sp.Expr) -> sp.Expr:
    """The logarithm of a product of positive factors, in terms that do not overflow."""
    if factor.is_Mul and not factor.could_extract_minus_sign():
        return sp.Add(*map(_log_product, factor.args))
    if isinstance(factor, sp.exp):
        return factor.exp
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
        kinds = sp.exp | sp.gamma | sp.factorial | sp.binomial | sp.beta
        is_density = any(isinstance(base, kinds) for base in bases) or any(
            factor.is_Pow and not factor.exp.is_number for factor in sp.Mul.make_args(argument)
        )
        return _log_product(argument) if is_density else sp.log(argument)

    return expr.replace(sp.log, split)


def free_indices(expr: sp.Basic) -> set[sp.Basic]:
    """The symbols that index an array in `expr` and are not summed over."""
    used = [entry.args[1:] for entry in expr.atoms(sp.Indexed, MatrixElement)]
    return {place for places in used for place in places if place.is_Symbol} & expr.free_symbols


def counted_from_zero(log_pdf: sp.Expr) -> sp.Expr:
    """Arrays start at 0, so in a sum from 1 an indexed x[i] is entry i − 1."""

    def shifted(total: sp.Sum) -> sp.Expr:
        index, first, _ = total.limits[0]
        entries = [entry for entry in total.atoms(sp.Indexed) if index in entry.free_symbols]
        if first != 1 or any(entry.indices != (index,) for entry in entries):
            return total
        return total.xreplace({entry: entry.base[index - 1] for entry in entries})

    return log_pdf.replace(lambda node: isinstance(node, sp.Sum), shifted)


def split_log_pdf(log_pdf: sp.Expr, data: Any, size: Any) -> tuple[sp.Expr, sp.Expr, bool] | None:
    """The term, count and `is_shared_out` of a sum over single entries of `data`."""
    if isinstance(data, sp.MatrixBase) or not log_pdf.has(sp.Sum):
        if not sp.S(size or sp.oo).is_Integer or log_pdf.has(sp.Sum):
            return None
        entries = [data[k] for k in range(size)]
        terms = dict.fromkeys(entries, sp.S.Zero)
        for part in sp.Add.make_args(sp.expand_mul(log_pdf, deep=False)):
            held = [entry for entry in entries if part.has(entry)] or entries
            if len(held) > 1 and part.has(*entries):
                return None
            for entry in held:
                terms[entry] += part.xreplace({entry: VALUE}) / len(held)
        cases = [(term, sp.Eq(INDEX, k)) for k, term in enumerate(terms.values())]
        term = sp.Piecewise(*cases[:-1], (cases[-1][0], True))
        if isinstance(data, sp.MatrixSymbol) and term.has(data):
            return None
        return term, size, term.has(INDEX)
    term, constant, counts = sp.S.Zero, sp.S.Zero, set()
    for part in sp.Add.make_args(sp.expand_mul(log_pdf, deep=False)):
        factor, total = part.as_independent(data, as_Add=False)
        if not part.has(data):
            constant += part
        elif isinstance(total, sp.Sum) and len(total.limits) == 1:
            index, first, last = total.limits[0]
            entry = data[index - first, 0] if data.is_Matrix else data[index - first]
            term += factor * total.function.xreplace({entry: VALUE, index: INDEX + first})
            counts.add(last - first + 1)
        else:
            return None
    if len(counts) != 1 or term.has(data):
        return None
    count = counts.pop()
    for total in constant.atoms(sp.Sum):
        index, first, last = total.limits[0]
        weight = sp.expand_mul(constant, deep=False).coeff(total)
        if len(total.limits) == 1 and last - first + 1 == count:
            term += weight * total.function.xreplace({index: INDEX + first})
            constant = sp.expand_mul(constant - weight * total, deep=False)
    share = sp.expand_mul(constant / count, deep=False)
    # A multiple of a symbolic count is the same for each draw, whatever their number.
    is_even = not (count.is_number or share.has(*count.free_symbols, sp.Indexed, sp.MatrixExpr))
    return term + share, count, term.has(INDEX) and not (is_even or share.is_number)


def constant(symbol: sp.Basic, values: Any) -> tuple[Any, ...]:
    """Numbers for `symbol`, in a form that can be hashed."""
    array = np.asarray(values)
    try:
        array = array.astype(complex if array.dtype.kind == "c" else float)
    except (TypeError, ValueError):
        raise InputError(f"the values of {symbol} must be numbers") from None
    return symbol, array.shape, array.dtype.str, array.tobytes()


def per_draw(expr: Any, count: Any, covariates: Any, index: Any) -> tuple[Any, Any, list[Any]]:
    """`expr` for draw number INDEX, the number of draws, and the covariates' values."""
    if not isinstance(covariates, Mapping):
        covariates = dict.fromkeys(as_symbols(covariates, "covariates"))
    indices = free_indices(expr) if index is None else {index}
    if len(indices) > 1:
        raise InputError(f"say which of {indices} counts the draws, with index=")
    changes, constants = dict.fromkeys(indices, INDEX), []
    for symbol, values in covariates.items():
        if not isinstance(symbol, sp.Basic) or not expr.has(symbol):
            raise InputError(f"the covariate {symbol} is not a symbol of the model")
        if values is not None and count not in (None, len(values)) and count.is_number:
            raise InputError(f"the covariate {symbol} has {len(values)} values for {count} draws")
        count = sp.Integer(len(values)) if count is None and values is not None else count
        base = (
            symbol if isinstance(symbol, sp.IndexedBase) else sp.IndexedBase(symbol.name, real=True)
        )
        if isinstance(symbol, sp.MatrixSymbol):
            shape = [sp.Integer(size) for size in symbol.shape]
            changes[symbol] = sp.ImmutableMatrix(
                *shape, [base[INDEX, k] for k in range(sp.prod(shape))]
            )
        elif base != symbol:
            changes[symbol] = base[INDEX]
        constants += [] if values is None else [constant(base, values)]
    if count is None and changes:
        raise InputError("give the number of draws, with n=")
    return expr.xreplace(changes), sp.S.One if count is None else count, constants


def by_entry(entry: sp.Expr, rows: sp.Expr) -> Any:
    """The column whose entry number INDEX is `entry`."""
    return sp.FunctionMatrix(rows, 1, sp.Lambda((INDEX, _COLUMN), entry))


def entry_of(column: Any) -> sp.Expr | None:
    """Entry number INDEX of a column that one formula describes; None for any other."""
    if column.cols != 1:
        return None
    if isinstance(column, sp.MatrixBase):
        return column[0] if len(set(column)) == 1 else None
    if isinstance(column, sp.MatAdd):
        parts = [entry_of(part) for part in column.args]
        return None if None in parts else sp.Add(*parts)
    if isinstance(column, sp.MatMul):
        scale, matrices = column.as_coeff_matrices()
        entry = entry_of(matrices[0]) if len(matrices) == 1 else None
        return None if entry is None else scale * entry
    if isinstance(column, sp.FunctionMatrix | sp.OneMatrix | sp.ZeroMatrix):
        return column._entry(INDEX, 0)
    return None


_COLUMN = sp.Dummy("j", dummy_index=5003, integer=True)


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
            poly = edge.as_poly(base)
            if poly is not None and poly.degree() <= 2 and not sp.Tuple(*poly.coeffs()).has(VALUE):
                found |= {root if base == VALUE else sp.exp(root) for root in sp.roots(poly)}
            elif edge.has(*params):
                raise DerivationError(f"cannot locate the corner of the log-density at {edge} = 0")
    return list(sp.ordered(found))


def score_jumps(term: sp.Expr, params: Sequence[Any]) -> bool:
    """Whether the slope of `term` jumps at a corner that moves with the parameters."""
    moving = [corner for corner in corners(term, params) if corner.has(*params)]
    if not moving:
        return False
    whole, rng = sp.Tuple(term, *moving), np.random.default_rng(0)
    leaves = sp.ordered(
        whole.atoms(sp.Symbol, sp.Indexed, MatrixElement, sp.Sum, sp.Trace) - {VALUE}
    )
    term, *moving = whole.xreplace({leaf: sp.Rational(rng.integers(20, 90), 97) for leaf in leaves})
    step = sp.Rational(1, 10**12)
    bends = (
        sum(
            weight * term.subs(VALUE, corner + k * step) for k, weight in ((-1, 1), (0, -2), (1, 1))
        )
        for corner in moving
        if corner.is_real
    )
    return any(not abs(complex(sp.N(bend, 40))) < 1e-18 for bend in bends)
