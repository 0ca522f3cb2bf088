"""Expectations under a model, by moment rules. Nothing is integrated."""

from collections.abc import Iterable
from functools import lru_cache, reduce
from itertools import product
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.utilities.iterables import multiset_partitions

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.calculus import gradient, hessian, jacobian
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.trees import as_expression
from postselect.symbolic.models.closed_forms import bounded, summed, tidy
from postselect.symbolic.models.draws import INDEX, VALUE, Draws, Support, entry_of
from postselect.symbolic.models.exponential_families import exponential_family
from postselect.symbolic.models.families import SIGN, Law, Z, law_of, transform
from postselect.symbolic.models.floats import widened, without_floats
from postselect.symbolic.models.log_densities import normal_term
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree

Conditions = set[Any]
Powers = tuple[sp.Expr, ...]
"""(s, t, m, j, k) stands for Z^s e^(tZ) (1 + Z)^m log(Z)^j log(1 + Z)^k."""

_ONE: Powers = (sp.S.Zero,) * 5


class InfiniteMoment(DerivationError):
    """The expectation does not exist."""


def expectation(expr: Any, model: Model, conditions: Conditions | None = None) -> Any:
    """E[expr] for a scalar or matrix function of `model.data`, or DerivationError.

    What must hold for it to exist, such as ν > 4, is added to `conditions`.
    """
    expr, needs = as_expression(expr, "expr"), set() if conditions is None else conditions
    return bounded(
        "this expectation", lambda: _expectation(without_floats(expr), model.exact(), needs)
    )


def _expectation(expr: Any, model: Model, conditions: Conditions) -> Any:
    data, draws = model.data, draws_of(model)
    if isinstance(expr, sp.MatrixBase):
        return expr.applyfunc(lambda entry: _expectation(entry, model, conditions))
    entries = model.data_symbols
    if not expr.has(*entries):
        return expr
    if draws is not None and not expr.is_Matrix:
        places = {entry: sp.S(k) for k, entry in enumerate(entries) if isinstance(entry, sp.Symbol)}
        indexed = expr.atoms(sp.Indexed, MatrixElement)
        places |= {entry: entry.args[1] for entry in indexed if entry.args[0] == data}
        if not expr.xreplace(dict.fromkeys(places, VALUE)).has(data):
            return tidy(_independent(expr, places, draws, conditions))
    is_real_column = model.mean is not None and not model.complex and data.cols == 1
    if is_real_column and degree(expr, [data]) <= 8:
        return _gaussian_polynomial(expr, model)
    raise DerivationError(f"no moment rule gives the expectation of {expr}")


def strongest(conditions: Conditions) -> list[Any]:
    """In order, without those that another implies: ν > 2 goes if ν > 4 is there."""
    pairs = product(conditions, conditions)
    implied = {a for a, b in pairs if a.gts == b.gts and (b.lts - a.lts).is_positive}
    return list(sp.ordered(conditions - implied))


def draws_of(model: Model) -> Draws | None:
    """The model as independent scalar observations that one formula describes, if it is that."""
    if model.variance is None or model.complex or model.data.cols != 1:
        return model.draws
    entry, variance = entry_of(model.mean), model.variance
    if entry is None:
        entry = MatrixElement(model.mean, INDEX, 0)
    return Draws(normal_term(entry, variance), model.mean.rows, Support(), is_normalised=True)


def _gaussian_polynomial(expr: Any, model: Model) -> Any:
    """E f(x) = Σ_k (½ tr C∇²)^k f(μ) / k!, which ends for a polynomial."""
    if expr.is_Matrix:
        u, v = (
            sp.MatrixSymbol(name, size, 1)
            for name, size in zip(("u ", "v "), expr.shape, strict=True)
        )
        form = _gaussian_polynomial(sp.Trace(u.T * expr * v), model)
        return simplify(jacobian(gradient(form, u, complex=False), v, complex=False))
    total = expr
    for order in range(1, int(degree(expr, [model.data])) // 2 + 1):
        expr = simplify(sp.Trace(model.cov * hessian(expr, model.data, complex=False)))
        expr /= 2 * order
        total += expr
    return simplify(total.xreplace({model.data: model.mean}))


def _independent(
    expr: sp.Expr, places: dict[Any, Any], draws: Draws, conditions: Conditions
) -> sp.Expr:
    """For a function of single entries, or a polynomial in sums over all the entries."""
    sums = [total for total in expr.atoms(sp.Sum) if total.has(*places)]
    if not sums:
        used = {entry: place for entry, place in places.items() if expr.has(entry)}
        if len(used) > 1 and not all(place.is_Integer for place in used.values()):
            raise DerivationError("entries with symbolic indices may coincide; use numbers")
        stand_ins = {entry: sp.Dummy(real=True) for entry in used}
        expr = expr.xreplace(stand_ins)
        whole = expr
        for entry, place in used.items():
            term, ends = sp.Tuple(draws.term, draws.support.formulas).xreplace({INDEX: place})
            one = Draws(term, sp.S.One, draws.support.with_formulas(ends), draws.is_normalised)
            # One entry's mean of zero must not hide that another's does not exist.
            mean_of(whole.xreplace({stand_ins[entry]: VALUE}), one, conditions)
            expr = mean_of(expr.xreplace({stand_ins[entry]: VALUE}), one, conditions)
        return expr
    stand_ins, summands = {total: sp.Dummy() for total in sums}, []
    outer = expr.xreplace(stand_ins)
    for total in sums:
        index, first, last = total.limits[0]
        own = {entry: VALUE for entry, place in places.items() if place == index + -first}
        summands.append(total.function.xreplace(own).xreplace({index: INDEX + first}))
        is_whole = len(total.limits) == 1 and last - first + 1 == draws.count
        bases = {entry.args[0] for entry in places if entry.args}
        if (
            not is_whole
            or sp.Tuple(outer, summands[-1]).has(*bases)
            or not outer.is_polynomial(stand_ins[total])
        ):
            raise DerivationError(f"no moment rule gives the expectation of {expr}")

    def cumulant(factors: list[sp.Expr]) -> sp.Expr:
        return sum(
            (-1) ** (len(split) - 1)
            * sp.factorial(len(split) - 1)
            * sp.prod(mean_of(sp.Mul(*group), draws, conditions) for group in split)
            for split in _partitions(factors)
        )

    # Cumulants of sums of independent terms add up, and moments are sums of their products.
    result = sp.S.Zero
    for powers, weight in sp.Poly(outer, *stand_ins.values()).terms():
        factors = [f for f, power in zip(summands, powers, strict=True) for _ in range(power)]
        for split in _partitions(factors):
            result += weight * sp.prod(summed(cumulant(group), draws.count) for group in split)
    return result


def _partitions(items: list[Any]) -> Iterable[list[list[Any]]]:
    splits = multiset_partitions(len(items)) if items else [[]]
    return ([[items[k] for k in group] for group in split] for split in splits)


def mean_of(expr: sp.Expr, draws: Draws, conditions: Conditions) -> sp.Expr:
    """The expectation of a function of one observation, VALUE."""
    if not expr.has(VALUE):
        return expr
    law = law_of(draws)
    if law is None:
        if family := exponential_family(draws):
            return family.mean(expr)
        raise DerivationError("the distribution is not one whose moments are known")
    # Central moments are small differences of raw ones, so floats need room.
    expr, value, *shape = map(widened, (expr, law.value, *law.shape))
    law = Law(law.kind, tuple(shape), value)
    if law.kind == "finite":
        pairs = zip(law.shape[::2], law.shape[1::2], strict=True)
        return sp.Add(*(mass * expr.subs(VALUE, point) for point, mass in pairs))
    if expr.has(sp.DiracDelta):
        raise DerivationError("no moment rule covers a delta function")
    if law.kind == "norm" and expr.has(sp.Abs, sp.sign) and law.value.is_polynomial(Z):
        law = Law("gamma", (sp.S.Half,), law.value.xreplace({Z: SIGN * sp.sqrt(2 * Z)}))
    # Z is marked positive, which a normal or a count is not: their rules see a plain variable.
    z = Z if law.kind in ("gamma", "beta prime") else _PLAIN
    names = _with_signs(sp.Tuple(expr, law.value), law)
    signs = (1, -1) if law.value.has(SIGN) else (1,)
    values = [law.value.xreplace({SIGN: sign, Z: z}).xreplace(names) for sign in signs]
    branches = [_terms(expr.xreplace(names).xreplace({VALUE: value}), z) for value in values]
    back = {new: old for old, new in names.items()}
    total = sp.S.Zero
    for powers in {powers for branch in branches for powers in branch}:
        weights = [sp.S(branch.get(powers, 0)).xreplace(back) for branch in branches]
        if all(sp.expand(weight) == 0 for weight in weights):
            continue
        moment, needs = _moment(law, tuple(power.xreplace(back) for power in powers))
        if sp.false in needs:
            raise InfiniteMoment("a moment that this needs is infinite under the true model")
        conditions |= needs
        total += sp.Add(*weights) / len(branches) * moment
    return total


_PLAIN = sp.Dummy("z", real=True)


def _with_signs(expr: sp.Basic, law: Law) -> dict[Any, Any]:
    """Real stand-ins for unassumed symbols; positive ones for a symbol that is the law's scale."""
    scale = sp.factor_terms(law.value.diff(Z)).as_independent(Z, SIGN, as_Add=False)[0]
    factors = [part.as_base_exp()[0] for part in sp.Mul.make_args(sp.powdenest(scale, force=True))]
    scales = {base.args[0] if isinstance(base, sp.Abs) else base for base in factors}
    scales = set() if any(part.could_extract_minus_sign() for part in factors) else scales
    labels = {base.label for base in expr.atoms(sp.IndexedBase)}
    sizes = {
        size
        for matrix in expr.atoms(sp.MatrixExpr)
        for size in sp.Tuple(*matrix.shape).free_symbols
    }
    return {
        symbol: sp.Dummy(symbol.name, **{"positive" if symbol in scales else "real": True})
        for symbol in expr.free_symbols - labels - sizes
        if isinstance(symbol, sp.Symbol) and symbol.is_complex is None
    }


def _terms(expr: sp.Expr, z: sp.Symbol) -> dict[Powers, sp.Expr]:
    """`expr` as a weighted sum of the functions that Powers describes."""
    if not expr.has(z):
        return {_ONE: expr}
    if expr.is_Add:
        return _merged(pair for part in expr.args for pair in _terms(part, z).items())
    if expr.is_Mul:
        return reduce(_times, (_terms(part, z) for part in expr.args))
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return reduce(_times, [_terms(expr.base, z)] * int(expr.exp))
    if isinstance(expr, sp.sin | sp.cos | sp.sinh | sp.cosh):
        return _terms(expr.rewrite(sp.exp), z)
    if isinstance(expr, sp.log):
        weight, (s, t, m, *_) = _monomial(expr.args[0], z)
        return _merged([(_ONE, sp.log(weight)), (_unit(3), s), (_unit(0), t), (_unit(4), m)])
    weight, powers = _monomial(expr, z)
    return {powers: weight}


def _monomial(expr: sp.Expr, z: sp.Symbol) -> tuple[sp.Expr, Powers]:
    """`expr` as a weight times Z^s e^(tZ) (1 + Z)^m."""
    if not expr.has(z) or expr == z:
        return (sp.S.One, _unit(0)) if expr == z else (expr, _ONE)
    if expr.is_Add:
        expr = sp.factor(without_floats(expr))  # With floats, 1.0 could be taken out forever.
        if expr == 1 + z:
            return sp.S.One, _unit(2)
        if not expr.is_Add:
            return _monomial(expr, z)
    elif expr.is_Mul:
        weights, powers = zip(*(_monomial(part, z) for part in expr.args), strict=True)
        return sp.Mul(*weights), tuple(sp.Add(*column) for column in zip(*powers, strict=True))
    elif (
        expr.is_Pow
        and not expr.exp.has(z)
        and (z is Z or expr.exp.is_Integer or not expr.base.is_polynomial(z))
    ):
        weight, base = _monomial(expr.base, z)
        return weight**expr.exp, tuple(sp.expand(power * expr.exp) for power in base)
    elif expr.is_Pow or isinstance(expr, sp.exp):
        exponent = _terms(expr.exp * sp.log(expr.base), z)
        constant, *rates = (exponent.pop(key, sp.S.Zero) for key in (_ONE, *map(_unit, (3, 0, 4))))
        if not exponent:
            return sp.exp(constant), (*map(sp.factor, rates), *_ONE[3:])
    elif isinstance(expr, sp.Abs | sp.sign) and z is Z:
        weight, base = _monomial(expr.args[0], z)
        return expr.func(weight), base if isinstance(expr, sp.Abs) else _ONE
    raise DerivationError(f"no moment rule covers {expr} for a standard variable {z}")


def _unit(place: int) -> Powers:
    return tuple(sp.S(int(k == place)) for k in range(5))


def _merged(pairs: Iterable[tuple[Powers, sp.Expr]]) -> dict[Powers, sp.Expr]:
    merged: dict[Powers, sp.Expr] = {}
    for powers, weight in pairs:
        merged[powers] = merged.get(powers, 0) + weight
    return {powers: weight for powers, weight in merged.items() if weight != 0}


def _times(left: dict[Powers, sp.Expr], right: dict[Powers, sp.Expr]) -> dict[Powers, sp.Expr]:
    return _merged(
        (tuple(a + b for a, b in zip(first, second, strict=True)), u * v)
        for (first, u), (second, v) in product(left.items(), right.items())
    )


@lru_cache(maxsize=1024)
def _moment(law: Law, powers: Powers) -> tuple[sp.Expr, frozenset[Any]]:
    """Logarithms, and the whole powers of a normal or a count, are derivatives of the transform."""
    s, t, m, j, k = powers
    orders = [j, 0, k]
    if law.kind == "gamma" and m.is_Integer and m > 0 and k == 0:
        parts = [_moment(law, (s + r, t, sp.S.Zero, j, k)) for r in range(m + 1)]
        return sum(sp.binomial(m, r) * part[0] for r, part in enumerate(parts)), parts[0][1]
    if law.kind in ("gamma", "beta prime"):
        is_covered = (m, k) == (0, 0) if law.kind == "gamma" else t == 0
    else:
        is_covered = (m, j, k) == (0, 0, 0) and s.is_Integer and s >= 0
        s, orders = sp.S.Zero, [0, s, 0]
    if not is_covered:
        raise DerivationError(f"no moment rule covers this function of a {law.kind} variable")
    dummies = sp.symbols("s t m", cls=sp.Dummy)
    value, margins = transform(law, *dummies)
    for dummy, order in zip(dummies, orders, strict=True):
        value = value.diff(dummy, order)
    point = dict(zip(dummies, (s, sp.re(t) if t.has(sp.I) else t, m), strict=True))
    needs = {_positive(margin, point) for margin in margins} - {sp.true}
    value = value.xreplace(point | {dummies[1]: t})
    return value.replace(sp.gamma, _gamma).replace(sp.polygamma, _polygamma), frozenset(needs)


def _positive(margin: sp.Expr, point: dict[Any, Any]) -> Any:
    """margin > 0 at `point`, as in ν > 4; true if it follows from the margin at the origin."""
    value = sp.expand(margin.xreplace(point))
    if sp.expand(value - margin.xreplace(dict.fromkeys(point, 0))).is_nonnegative:
        return sp.true
    constant, rest = value.as_coeff_Add()
    scale, rest = rest.as_coeff_Mul()
    if rest.is_number or scale < 0:
        return value > 0
    return rest > -constant / scale


def _whole_part(argument: sp.Expr) -> tuple[sp.Expr, int]:
    argument = sp.expand(argument)
    shift = 0 if argument.is_Integer else int(sp.floor(argument.as_coeff_Add(rational=True)[0]))
    shift = (shift + 8) % 16 - 8  # Neighbours still meet, and Γ(a + 300) is not multiplied out.
    return argument - shift, shift


def _gamma(argument: sp.Expr) -> sp.Expr:
    base, shift = _whole_part(argument)
    return sp.gamma(base) * sp.rf(base, shift)


def _polygamma(order: sp.Expr, argument: sp.Expr) -> sp.Expr:
    base, shift = _whole_part(argument)
    steps = sum(1 / (base + k) ** (order + 1) for k in range(min(shift, 0), max(shift, 0)))
    return sp.polygamma(order, base) + sp.sign(shift) * (-1) ** order * sp.factorial(order) * steps
