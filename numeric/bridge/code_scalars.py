"""Operations for scalar expressions in normal form."""

import math
from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.core.relational import Relational
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.numeric.bridge.code import missing
from postselect.numeric.bridge.code_logs import LogCode, has_real_symbols, is_wild, tails_of
from postselect.numeric.bridge.code_matrices import MatrixCode
from postselect.numeric.bridge.operations import Value
from postselect.numeric.bridge.special_functions import FUNCTIONS
from postselect.numeric.tails import special
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.algebra import Chain, split
from postselect.symbolic.matrices.normal import conjugate
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import SERIES

_CONSTANTS: dict[Any, tuple[Any, ...]] = {
    sp.pi: ("pi",),
    sp.E: ("exp", 1),
    sp.I: ("imaginary_unit",),
    sp.oo: ("float", math.inf),
    -sp.oo: ("float", -math.inf),
    sp.nan: ("float", math.nan),
    sp.zoo: ("float", math.nan),
    sp.true: ("equal", 0, 0),
    sp.false: ("equal", 0, 1),
}
_RELATIONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_REWRITTEN: dict[Any, Callable[..., Any]] = {
    sp.factorial: lambda x: sp.gamma(x + 1),
    type(sp.EulerGamma): lambda: -sp.polygamma(0, 1, evaluate=False),
    sp.cot: lambda x: sp.cos(x) / sp.sin(x),
    sp.sec: lambda x: 1 / sp.cos(x),
    sp.csc: lambda x: 1 / sp.sin(x),
    sp.coth: lambda x: 1 / sp.tanh(x),
    sp.sech: lambda x: 1 / sp.cosh(x),
    sp.csch: lambda x: 1 / sp.sinh(x),
    sp.acot: lambda x: sp.atan(1 / x),
    sp.sinc: lambda x: sp.Piecewise((1, sp.Eq(x, 0)), (sp.sin(x) / x, True)),
    sp.KroneckerDelta: lambda i, j, *_: sp.Piecewise((1, sp.Eq(i, j)), (0, True)),
    sp.UnevaluatedExpr: lambda x: x,
    sp.Idx: lambda label, *_: label,
}
_OF_REALS = (sp.Max, sp.Min, sp.Heaviside, sp.DiracDelta, sp.atan2, sp.floor, sp.ceiling)


class Code(MatrixCode, LogCode):
    """The whole generator: this adds arithmetic, conditions and functions."""

    def _scalar(self, expr: Any) -> Value:
        call = self.call
        if expr in _CONSTANTS:
            return call(*_CONSTANTS[expr])
        if expr in self.integers:
            return call("number", self.integers[expr])
        if expr.func in _REWRITTEN:
            return self.value(_REWRITTEN[expr.func](*expr.args))
        if isinstance(expr, sp.Symbol | sp.IndexedBase):
            raise missing(expr)
        if expr.is_Add:
            if expr.args[0].is_Number and (tails := tails_of(expr)):
                return self.times(tails[0], self.fold("add", tails[1]))
            return self._sum(expr.args)
        if expr.is_Mul or expr.is_Pow and expr.exp.is_Number and expr.exp < 0:
            return self._product(sp.Mul.make_args(expr))
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, sp.Indexed):
            return self.take(expr.base, *expr.indices)
        if isinstance(expr, MatrixElement):
            return self._element(*expr.args)
        if isinstance(expr, sp.Trace):
            value = self._trace(split(expr.arg)[1])
            return call("real", value) if is_complex(expr) and conjugate(expr) == expr else value
        if isinstance(expr, sp.Determinant):
            sign, size = self._polar(expr)
            return self.times(sign, call("exp", size))
        if isinstance(expr, SERIES):
            body, over = self._opened(expr)
            return over(self.value(body), "sum" if isinstance(expr, sp.Sum) else "prod")
        if isinstance(expr, sp.log):
            return self._log(expr.args[0])
        if isinstance(expr, sp.Piecewise):
            value = self.value(sp.nan)
            for piece, where in reversed(expr.args):
                value = self.value(piece) if where == sp.true else call("pick", where, piece, value)
            return value
        if isinstance(expr, Relational):
            side = self.value if expr.rel_op in ("==", "!=") else self.real
            return call(_RELATIONS[expr.rel_op], side(expr.lhs), side(expr.rhs))
        if isinstance(expr, sp.And | sp.Or):
            return self.fold("logical_and" if isinstance(expr, sp.And) else "logical_or", expr.args)
        if isinstance(expr, sp.Not):
            return call("logical_not", expr.args[0])
        return self._function(expr)

    def _function(self, expr: Any) -> Value:
        args = expr.args[:1] if isinstance(expr, sp.DiracDelta) else expr.args
        if expr.func in special.IMPLEMENTATIONS or hasattr(expr.func, "_imp_"):
            name = self.functions.setdefault(expr.func, f"function{len(self.functions)}")
            return self.call(name, *map(self.real, args))
        if expr.func not in FUNCTIONS or expr.func in (sp.zeta, sp.LambertW) and len(args) > 1:
            raise DerivationError(f"{type(expr).__name__} has no numerical form, in {expr}")
        real = isinstance(expr, _OF_REALS) or isinstance(expr, sp.sign) and not is_complex(expr)
        name, values = FUNCTIONS[expr.func][0], map(self.real if real else self.value, args)
        if isinstance(expr, sp.Max | sp.Min):
            return self.fold(name, values)
        return self.call(name, *values)

    def _power(self, base: Any, exponent: Any) -> Value:
        if exponent == sp.S.Half:
            return self.call("sqrt", base)
        value = self.call("number", base) if base.is_Number else self.value(base)
        if exponent.is_Rational and exponent.q <= 2 and 2 < exponent.p <= 8:
            # A few products are many times quicker than a call of pow.
            whole = sp.Integer(exponent.p // 2)
            rest = self._power(base, exponent - whole)
            return self.times(self._power(base, whole), rest)
        return value if exponent == 1 else self.call("power", value, exponent)

    def _product(self, factors: Chain) -> Value:
        above: list[Value] = []
        below: list[Value] = []
        # A ratio such as exp(−z²)/erfc(z) is finite where both of its sides underflow.
        wild = [factor for factor in factors if is_wild(factor)]
        if len(wild) > 1 and any(map(_may_offset, wild)):
            sign, size = self._polar(sp.Mul(*wild, evaluate=False))
            above += [sign, self.call("exp", size)]
            factors = tuple(factor for factor in factors if factor not in wild)
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self.value(_without_false_pole(factor, factors)))
        return self.fold("divide", [self.times(*above), *below])


def _may_offset(factor: Any) -> bool:
    """Whether this wild factor is often tiny just where another is huge."""
    if factor.is_Pow:
        return factor.exp.could_extract_minus_sign()
    is_tail = isinstance(factor, sp.erfc) or factor.is_Add and tails_of(factor)
    if is_tail or isinstance(factor, sp.besseli):
        return has_real_symbols(factor)
    return isinstance(factor, sp.besselk | sp.uppergamma)


def _without_false_pole(factor: Any, factors: Chain) -> Any:
    """k·b^(k−1) is 0 at k = 0, also where b is 0; and likewise for the second derivative."""
    if not factor.is_Pow or factor.exp.is_Number or factor.base.is_positive:
        return factor
    zeros = [sp.Eq(factor.exp, -m) for m in (1, 2) if factor.exp + m in factors]
    return sp.Piecewise((1, sp.Or(*zeros)), (factor, True)) if zeros else factor
