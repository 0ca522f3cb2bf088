"""A signal as a sum of shapes whose coefficients least squares can find, and how θ enters them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import sympy as sp

from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.parameters import degree
from postselect.symbolic.models.predictors import as_column, slope


class Term(NamedTuple):
    """weight · shapes[0], or with a phase, weight · (cos(rate·phase), sin(rate·phase)) · shapes."""

    shapes: tuple[Any, ...]
    param: sp.Symbol | None = None
    """The parameter that the coefficient settles. With none, and no phase, the coefficient is 1."""
    weight: sp.Expr = sp.S.One
    over: sp.Symbol | None = None
    """An amplitude that multiplies the weight, as A does r in A·(f + r·g)."""
    phase: sp.Symbol | None = None
    rate: sp.Expr = sp.S.One

    @property
    def is_free(self) -> bool:
        return self.param is not None or self.phase is not None


class Separable(NamedTuple):
    terms: tuple[Term, ...]
    reciprocals: frozenset[sp.Symbol]
    """Periods, whose symbols stand in the terms for their reciprocals."""


def linear_in(expr: Any, params: Sequence[sp.Symbol]) -> list[sp.Symbol]:
    """Parameters in which `expr` is jointly affine."""
    linear: list[sp.Symbol] = []
    present = expr.free_symbols
    for param in params:
        if param in present and degree(expr, [*linear, param]) == 1:
            linear.append(param)
    return linear


@lru_cache(maxsize=256)
def separable(signal: Any, params: tuple[sp.Symbol, ...], is_column: bool = True) -> Separable:
    """`is_column` says that the entries of a matrix `signal` are numbered by INDEX."""
    linear = linear_in(signal, params)
    others = [param for param in params if param in signal.free_symbols - set(linear)]
    terms = [Term((slope(signal, a),), a, a) for a in linear]
    terms += [Term((part,)) for part in _summands(_at_zero(signal, linear), set(others))]
    if is_column:
        terms = [
            term._replace(shapes=tuple(as_column(s, params) if s.is_Matrix else s for s in term[0]))
            for term in terms
        ]
    for split in (_with_ratio, _with_gain, _with_phase):
        for param in others:
            holders = [k for k, term in enumerate(terms) if term.shapes[0].has(param)]
            if len(holders) == 1 and len(terms[holders[0]].shapes) == 1:
                terms[holders[0] : holders[0] + 1] = split(terms[holders[0]], param, others)
    shapes = [shape for term in terms for shape in term.shapes]
    periods = {param: 1 / param for param in others if _is_period(shapes, param, others)}
    return Separable(
        tuple(
            term._replace(
                shapes=tuple(shape.xreplace(periods) for shape in term.shapes),
                rate=term.rate.xreplace(periods),
            )
            for term in terms
        ),
        frozenset(periods),
    )


def _at_zero(expr: Any, params: Sequence[sp.Symbol]) -> Any:
    found = expr.xreplace(dict.fromkeys(params, sp.S.Zero))
    return found.doit() if found.is_Matrix else found


def _is_zero(expr: Any) -> bool:
    if isinstance(expr, sp.MatrixBase):
        return all(entry == 0 for entry in expr)
    return bool(expr.is_ZeroMatrix) if expr.is_Matrix else expr == 0


def _summands(expr: Any, params: set[sp.Symbol]) -> list[Any]:
    """The parts of a sum, one for each set of parameters."""
    if isinstance(expr, sp.MatrixBase):
        entries = [_by_params(entry, params) for entry in expr]
        held = dict.fromkeys(key for entry in entries for key in entry)
        return [sp.ImmutableMatrix(*expr.shape, [e.get(key, 0) for e in entries]) for key in held]
    return list(_by_params(expr, params).values())


def _by_params(expr: Any, params: set[sp.Symbol]) -> dict[frozenset[Any], Any]:
    parts: dict[frozenset[Any], Any] = {}
    for part in expr.args if isinstance(expr, sp.Add) else [expr]:
        if not _is_zero(part):
            key = frozenset(part.free_symbols & params)
            parts[key] = parts[key] + part if key in parts else part
    return parts


def _with_ratio(term: Term, param: sp.Symbol, _: Any) -> list[Term]:
    (shape,) = term.shapes
    if term.param is None or term.over is not None or degree(shape, [param]) != 1:
        return [term]
    base, ratio = _at_zero(shape, [param]), slope(shape, param)
    if _is_zero(base):
        return [term]
    return [term._replace(shapes=(base,)), Term((ratio,), param, param, term.param)]


def _with_gain(term: Term, param: sp.Symbol, params: Sequence[sp.Symbol]) -> list[Term]:
    """An amplitude written as exp(a), √P or in decibels."""
    (shape,) = term.shapes
    if term.param is not None or shape.is_Matrix:
        return [term]
    rest, weight = sp.expand_power_exp(shape, deep=False).as_independent(param, as_Add=False)
    if weight.has(INDEX, sp.I, sp.sin, sp.cos) or weight.free_symbols & set(params) != {param}:
        return [term]
    return [Term((rest,), param, weight)]


def _with_phase(term: Term, param: sp.Symbol, _: Any) -> list[Term]:
    (shape,) = term.shapes
    if shape.is_Matrix and not isinstance(shape, sp.MatrixBase):
        return [term]
    rates = {slope(phase, param) for phase in phases([shape], param)}
    rate = min(rates, key=sp.default_sort_key, default=sp.S.Zero)
    if rate == 0 or rates - {rate, -rate} or rate.has(INDEX, param):
        return [term]
    turned = slope(shape, param)
    gap = slope(turned, param) + rate**2 * shape
    if any(sp.expand_mul(entry) != 0 for entry in (gap if gap.is_Matrix else [gap])):
        return [term]
    shapes = (_at_zero(shape, [param]), _at_zero(turned, [param]) / rate)
    return [term._replace(shapes=shapes, phase=param, rate=rate)]


def _is_period(shapes: Sequence[Any], param: sp.Symbol, params: Sequence[sp.Symbol]) -> bool:
    found = phases(shapes, param)
    return bool(found) and all(
        slope(phase, param).has(param)
        and not slope(phase.xreplace({param: 1 / param}), param).has(*params)
        for phase in found
    )


def _waves(exprs: Sequence[Any], param: sp.Symbol) -> Iterator[tuple[Any, sp.Expr]]:
    """Each sinusoid whose phase moves with `param`, and that phase."""
    for wave in sp.ordered(sp.Tuple(*exprs).atoms(sp.sin, sp.cos, sp.tan, sp.exp)):
        if not wave.has(param):
            continue
        if wave.func != sp.exp:
            yield wave, wave.args[0]
        elif wave.has(sp.I) and (phase := sp.expand_mul(wave.args[0]).coeff(sp.I)).has(param):
            yield wave, phase


def phases(exprs: Sequence[Any], param: sp.Symbol) -> tuple[sp.Expr, ...]:
    """The arguments of the sinusoids that hold `param`."""
    return _phases(tuple(exprs), param)


@lru_cache(maxsize=1024)
def _phases(exprs: tuple[Any, ...], param: sp.Symbol) -> tuple[sp.Expr, ...]:
    return tuple(dict.fromkeys(phase for _, phase in _waves(exprs, param)))


class Role(NamedTuple):
    """How a parameter enters some formulas."""

    rates: tuple[sp.Expr, ...]
    """The derivatives of the phases that hold it."""
    steady: tuple[sp.Expr, ...]
    """Those of them that are free of the parameters."""
    is_periodic: bool
    """Whether it appears only in the sinusoids with steady rates."""
    roots: tuple[sp.Expr, ...]
    """If it is subtracted from a covariate or from the data, the values that cancel them."""


@lru_cache(maxsize=1024)
def role(exprs: tuple[Any, ...], param: sp.Symbol, params: tuple[sp.Symbol, ...]) -> Role:
    waves = {wave: slope(phase, param) for wave, phase in _waves(exprs, param)}
    steady = {wave: rate for wave, rate in waves.items() if not rate.has(*params)}
    whole = sp.Tuple(*exprs)
    outside = whole.xreplace(dict.fromkeys(steady, sp.Dummy()))
    roots = [
        -_at_zero(total, [param]) / rate
        for total in sp.ordered(outside.atoms(sp.Add))
        if not total.is_Matrix and not total.has(sp.I) and degree(total, [param]) == 1
        for rate in [slope(total, param)]
        if rate != 0 and not rate.has(INDEX) and total.free_symbols <= whole.free_symbols
    ]
    return Role(
        tuple(dict.fromkeys(waves.values())),
        tuple(dict.fromkeys(steady.values())),
        bool(steady) and not outside.has(param),
        tuple(dict.fromkeys(roots)),
    )


def envelope(shape: Any, param: sp.Symbol, is_complex: bool) -> tuple[sp.Expr, sp.Expr] | None:
    """h and s, if `shape` is h·exp(i·s·param) or, for real data, the real part of that."""
    waves = [] if shape.is_Matrix else list(_waves([shape], param))
    rates = {slope(phase, param) for _, phase in waves}
    if len(rates) != 1 or any((wave.func == sp.exp) != is_complex for wave, _ in waves):
        return None
    marks = {wave: sp.Dummy() for wave, _ in waves}
    marked = shape.xreplace(marks)
    if marked.has(param) or degree(marked, list(marks.values())) != 1:
        return None
    turns = {sp.cos: 1, sp.sin: -sp.I}
    analytic = {w: turns[w.func] * sp.exp(sp.I * phase) for w, phase in waves if w.func in turns}
    return _at_zero(shape.xreplace(analytic), [param]), rates.pop()


def entries(expr: Any, sizes: dict[Any, Any]) -> Any:
    """What `expr` is made of, with every FunctionMatrix written out."""
    tables = expr.atoms(sp.FunctionMatrix)
    if not tables:
        return expr
    listed = (
        table.lamda(*place)
        for table in sp.ordered(tables)
        for place in product(*(range(sp.S(size).xreplace(sizes)) for size in table.shape))
    )
    others = expr.xreplace({table: sp.MatrixSymbol("table", *table.shape) for table in tables})
    return sp.Tuple(others, *listed)
