"""Operations for quantities that overflow or underflow, as a sign and the log of a size."""

from typing import Any

import sympy as sp

from postselect.numeric.bridge.code import Lines
from postselect.numeric.bridge.operations import Value
from postselect.numeric.bridge.special_functions import LOGGED
from postselect.symbolic.matrices.normal import conjugate
from postselect.symbolic.matrices.structure import is_complex, is_real
from postselect.symbolic.matrices.trees import free, remembered
from postselect.symbolic.special import NormalLogInterval


class LogCode(Lines):
    def _log(self, expr: Any) -> Value:
        if expr == 1:
            return 0
        constant, rest = expr.as_coeff_Add()
        near_one = constant == 1 and not is_complex(rest) and not _in_erf(expr)[1]
        if near_one and (rest.could_extract_minus_sign() or not is_wild(rest)):
            return self.call("log1p", rest)
        if any(is_wild(f) or f.is_Pow and not f.exp.is_Number for f in sp.Mul.make_args(expr)):
            sign, size = self._polar(expr)
            return size if sign == 1 else self.call("add", size, self.call("log", sign))
        return self.call("log", expr)

    def _log_size(self, value: Any) -> Value:
        return self.call("log", self.call("absolute", value))

    def _polar(self, expr: Any) -> tuple[Value, Value]:
        """The sign of `expr` and the log of its size, without forming `expr` if it is wild."""
        call = self.call
        if expr.is_Mul:
            signs, sizes = zip(*map(self._polar, expr.args), strict=True)
            return self.times(*signs), self.fold("add", sizes)
        if expr.is_Pow and not is_complex(expr.exp):
            (sign, size), power = self._polar(expr.base), self.value(expr.exp)
            sign = sign if sign == 1 else call("power", call("number", sign), power)
            return sign, self.times(power, size)
        if isinstance(expr, sp.exp):
            if conjugate(expr.exp) == expr.exp:
                return 1, self.value(expr.exp)
            return call("phase", expr.exp), call("real", expr.exp)
        if isinstance(expr, sp.Abs):
            return 1, self._polar(expr.args[0])[1]
        if isinstance(expr, sp.Determinant):
            both = call("slogdet", expr.arg, self.strict)
            sign, real = call("item", both, 0), is_complex(expr) and conjugate(expr) == expr
            return call("sign", call("real", sign)) if real else sign, call("item", both, 1)
        if isinstance(expr, sp.Product):
            body, over = self._opened(expr)
            sign, size = self._polar(body)
            return 1 if sign == 1 else over(sign, "prod"), over(size, "sum")
        if is_wild(expr):
            return self._polar_sum(expr) if expr.is_Add else self._polar_function(expr)
        if expr.is_Number and expr > 0:
            return 1, call("log", expr)
        return call("sign", expr), self._log_size(expr)

    def _polar_sum(self, expr: Any) -> tuple[Value, Value]:
        call, (constant, weights) = self.call, _in_erf(expr)
        if constant == 0 and weights:
            (a, weight), (b, _) = weights.items()
            ends = (end(a, b, evaluate=False) * sp.sqrt(2) for end in (sp.Min, sp.Max))
            size = call("add", NormalLogInterval(*ends), call("log", 2 * abs(weight)))
            return call("sign", weight * (a - b)), size
        if not weights and not all(map(_is_positive, expr.args)):
            signs, sizes = zip(*map(self._polar, expr.args), strict=True)
            peak = self.fold("maximum", [call("float", -1e300), *sizes])
            scaled = (call("exp", call("subtract", size, peak)) for size in sizes)
            total = self.fold("add", map(self.times, signs, scaled))
            return call("sign", total), call("add", self._log_size(total), peak)
        sign, parts = tails_of(expr) or (1, expr.args)
        logs = (call("real_only", self._log(part)) for part in parts)
        return sign, self.fold("logaddexp", logs)

    def _polar_function(self, expr: Any) -> tuple[Value, Value]:
        call = self.call
        if isinstance(expr, sp.Sum):
            body, over = self._opened(expr)
            size = call("real_only", self._log(body))
            peak = over(size, "max")
            total = over(call("exp", call("subtract", size, peak)), "sum")
            return 1, call("add", call("log", total), peak)
        if isinstance(expr, LOGGED):
            return self._polar_logged(expr)
        x = self.real(expr.args[0] + int(isinstance(expr, sp.factorial)))
        if isinstance(expr, sp.sinh):
            size = call("absolute", x)
            rest = call("divide", call("expm1", self.times(-2, size)), -2)
            return call("sign", x), call("add", size, call("log", rest))
        if isinstance(expr, sp.cosh):
            return 1, call("subtract", call("logaddexp", x, call("negative", x)), call("log", 2))
        return call("gammasgn", x), call("gammaln", x)

    def _polar_logged(self, expr: Any) -> tuple[Value, Value]:
        call, name = self.call, f"log_{type(expr).__name__}"
        if isinstance(expr, sp.erfc | sp.besseli) or has_real_symbols(expr):
            is_positive = isinstance(expr, sp.erfc | sp.besselk) or (
                not isinstance(expr, sp.binomial) and all(a.is_nonnegative for a in expr.args)
            )
            sign = 1 if is_positive else call("sign_bit", expr)
            return sign, call(name, *map(self.real, expr.args))
        # Undeclared symbols may turn out complex, and then the value itself must be in range.
        on_axis = self.fold("logical_and", (call("equal", call("imag", a), 0) for a in expr.args))
        size = call(name, *(call("real", a) for a in expr.args))
        return (
            call("pick", on_axis, call("sign_bit", call("real", expr)), call("sign", expr)),
            call("pick", on_axis, size, call("log_in_range", expr)),
        )


def has_real_symbols(expr: Any) -> bool:
    return not is_complex(expr) and all(s.is_real or is_real(s) for s in free(expr))


def tails_of(total: Any) -> tuple[int, list[Any]] | None:
    """`total` as a sign times a sum of positive multiples of erfc, as 1 − erf(z) is."""
    constant, weights = _in_erf(total)
    if constant == 0:
        return None
    return 1 if constant > 0 else -1, [
        abs(weight) * sp.erfc(-z * sp.sign(weight * constant), evaluate=False)
        for z, weight in weights.items()
    ]


def _in_erf(expr: Any) -> tuple[Any, dict[Any, Any]]:
    """c and {z: w} with expr = c + Σ w·erf(z), if that is an interval or a sum of tails."""
    constant, rest = expr.as_coeff_Add()
    weights: dict[Any, Any] = {}
    for part in sp.Add.make_args(rest):
        weight, function = part.as_coeff_Mul()
        if not isinstance(function, sp.erf | sp.erfc):
            return 0, {}
        if isinstance(function, sp.erfc):
            constant, weight = constant + weight, -weight
        weights[function.args[0]] = weights.get(function.args[0], 0) + weight
    interval = constant == 0 and len(weights) == 2 and sum(weights.values()) == 0
    tails = constant != 0 and (abs(constant) - sum(map(abs, weights.values()))).is_zero
    return (constant, weights) if interval or tails else (0, {})


def _is_positive(expr: Any) -> bool:
    factors = sp.Mul.make_args(expr)
    return all(isinstance(f, sp.exp | sp.erfc | sp.cosh) or f.is_positive for f in factors)


@remembered
def is_wild(expr: Any) -> bool:
    """Whether this factor easily leaves the range of floats while its log is easy to compute."""
    if isinstance(expr, sp.Determinant | sp.Product):
        return True
    if expr.is_Pow or isinstance(expr, sp.Abs):
        return is_wild(expr.args[0])
    if is_complex(expr):
        return False
    if expr.is_Add or expr.is_Mul:
        return any(map(is_wild, expr.args)) or bool(_in_erf(expr)[1])
    if isinstance(expr, sp.Sum):
        return is_wild(expr.function) and _is_positive(expr.function)
    return isinstance(expr, (sp.exp, sp.gamma, sp.factorial, sp.cosh, sp.sinh, *LOGGED))
