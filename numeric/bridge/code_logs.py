"""Code for quantities that overflow or underflow, as a sign and the log of a size."""

from functools import reduce
from typing import Any

import sympy as sp

from postselect.numeric.bridge.code import Lines
from postselect.symbolic.matrices.normal import conjugate
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import remembered
from postselect.symbolic.special import NormalLogInterval


class LogCode(Lines):
    def _log(self, expr: Any) -> str:
        constant, rest = expr.as_coeff_Add()
        near_one = constant == 1 and not is_complex(rest) and not _in_erf(expr)[1]
        if near_one and (rest.could_extract_minus_sign() or not is_wild(rest)):
            return self.call("log1p", rest)
        if any(is_wild(f) or f.is_Pow and not f.exp.is_Number for f in sp.Mul.make_args(expr)):
            sign, size = self._polar(expr)
            return size if sign == "1" else f"{size} + log({sign})"
        return self.call("log", expr)

    def _polar(self, expr: Any) -> tuple[str, str]:
        """The sign of `expr` and the log of its size, without forming `expr` if it is wild."""
        if expr.is_Mul:
            signs, sizes = zip(*map(self._polar, expr.args), strict=True)
            sign = self.let(" * ".join(sign for sign in signs if sign != "1") or "1")
            return sign, self.let(" + ".join(sizes))
        if expr.is_Pow and not is_complex(expr.exp):
            (sign, size), power = self._polar(expr.base), self.value(expr.exp)
            sign = sign if sign == "1" else self.let(f"number({sign}) ** {power}")
            return sign, self.let(f"{power} * {size}")
        if isinstance(expr, sp.exp):
            return self.call("phase", expr.exp), self.call("real", expr.exp)
        if isinstance(expr, sp.Abs):
            return "1", self._polar(expr.args[0])[1]
        if isinstance(expr, sp.Determinant):
            both = self.call("slogdet", expr.arg, "strict")
            real = is_complex(expr) and conjugate(expr) == expr
            return self.let(f"sign(real({both}[0]))" if real else f"{both}[0]"), f"{both}[1]"
        if isinstance(expr, sp.Product):
            body, over = self._opened(expr)
            sign, size = self._polar(body)
            return over(sign, "prod"), over(size, "sum")
        if is_wild(expr):
            return self._polar_sum(expr) if expr.is_Add else self._polar_function(expr)
        if expr.is_Number and expr > 0:
            return "1", self.call("log", expr)
        return self.call("sign", expr), self.let(f"log(absolute({self.value(expr)}))")

    def _polar_sum(self, expr: Any) -> tuple[str, str]:
        constant, weights = _in_erf(expr)
        if constant == 0 and len(weights) == 2 and sum(weights.values()) == 0:
            (a, weight), (b, _) = weights.items()
            ends = (end(a, b, evaluate=False) * sp.sqrt(2) for end in (sp.Min, sp.Max))
            size = self.value(NormalLogInterval(*ends))
            sign = self.call("sign", weight * (a - b))
            return sign, self.let(f"{size} + {self.call('log', 2 * abs(weight))}")
        if not weights and not all(map(_is_positive, expr.args)):
            signs, sizes = zip(*map(self._polar, expr.args), strict=True)
            peak = reduce(lambda a, b: self.call("maximum", a, b), sizes, "-1e300")
            scaled = (f"{a} * exp({b} - {peak})" for a, b in zip(signs, sizes, strict=True))
            total = self.let(self._fold(" + ", list(scaled)))
            return self.call("sign", total), self.let(f"log(absolute({total})) + {peak}")
        sign, parts = "1", expr.args
        if weights:
            sign = "1" if constant > 0 else "(-1)"
            parts = [
                abs(weight) * sp.erfc(-z * sp.sign(weight * constant), evaluate=False)
                for z, weight in weights.items()
            ]
        logs = (self.call("real_only", self.let(self._log(part))) for part in parts)
        return sign, reduce(lambda a, b: self.call("logaddexp", a, b), logs)

    def _polar_function(self, expr: Any) -> tuple[str, str]:
        if isinstance(expr, sp.Sum):
            body, over = self._opened(expr)
            size = self.call("real_only", self.let(self._log(body)))
            peak = over(size, "max")
            return "1", self.let(f"log({over(self.let(f'exp({size} - {peak})'), 'sum')}) + {peak}")
        x = self.real(expr.args[-1] + int(isinstance(expr, sp.factorial)))
        if isinstance(expr, sp.erfc):
            return "1", self.call("log_erfc", x)
        if isinstance(expr, sp.besseli):
            scaled = self.call("ive", expr.order, x)
            return self.call("sign", scaled), self.let(f"log(absolute({scaled})) + absolute({x})")
        if isinstance(expr, sp.sinh):
            size = self.call("absolute", x)
            return self.call("sign", x), self.let(f"{size} + log(-expm1(-2 * {size}) / 2)")
        if isinstance(expr, sp.cosh):
            return "1", self.let(f"logaddexp({x}, -{x}) - log(2)")
        return self.call("gammasgn", x), self.call("gammaln", x)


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
    return isinstance(expr, (sp.exp, sp.erfc, sp.gamma, sp.factorial, sp.besseli, sp.cosh, sp.sinh))
