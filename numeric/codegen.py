"""Straight-line array code for expressions in normal form. Each subexpression is computed once."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy as sp
from sympy.core.relational import Relational
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.numeric import special
from postselect.numeric.arithmetic import FUNCTIONS
from postselect.symbolic.algebra import Chain, joined, shape, split, terms, transpose
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.normal import conjugate
from postselect.symbolic.structure import is_complex, is_projector, is_real
from postselect.symbolic.trees import (
    SERIES,
    Explicit,
    applied,
    children,
    free,
    is_matrix,
    nested,
    remembered,
    rename,
)

_CONSTANTS = {
    sp.pi: "number(+pi)",
    sp.E: "exp(1)",
    sp.I: "number(1j)",
    sp.EulerGamma: "(-polygamma(0, 1))",
    sp.oo: "number(np.inf)",
    -sp.oo: "number(-np.inf)",
    sp.nan: "number(np.nan)",
    sp.zoo: "number(np.nan)",
    sp.true: "True",
    sp.false: "False",
}
_REWRITTEN: dict[Any, Callable[..., Any]] = {
    sp.factorial: lambda x: sp.gamma(x + 1),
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


class Code:
    """Lines of Python under construction. `names` maps each argument to the code for its value."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Any, str] = {}
        self.integers: dict[Any, str] = {}
        self.functions: dict[Any, str] = {}
        self.tall: set[Any] = set()
        self._written: dict[str, str] = {}
        self._indices: dict[Any, Any] = {}
        self._axes: dict[Any, int] = {}

    def let(self, code: str) -> str:
        if code.isidentifier() or code.isdigit():
            return code
        if code not in self._written:
            self._written[code] = f"v{len(self._written)}"
            self.lines.append(f"{self._written[code]} = {code}")
        return self._written[code]

    def call(self, function: str, *args: Any) -> str:
        parts = (arg if isinstance(arg, str) else self.value(arg) for arg in args)
        return self.let(f"{function}({', '.join(parts)})")

    def value(self, expr: Any) -> str:
        """A name or a literal for the value of `expr`."""
        if expr not in self.names:
            if expr.is_Rational or expr.is_Float:
                return _literal(expr)
            self.names[expr] = self.let(
                self._matrix(expr) if is_matrix(expr) else self._scalar(expr)
            )
        return self.names[expr]

    def real(self, expr: Any) -> str:
        if expr.is_Number or expr.func in special.IMPLEMENTATIONS:
            return self.call("number", expr) if expr.is_Number else self.value(expr)
        return self.call("real_only", expr)

    def whole(self, expr: Any) -> str:
        """Code for a size or an index, in integer arithmetic."""
        if expr.is_Integer:
            return str(int(expr))
        if expr in self.integers:
            return self.integers[expr]
        if (expr.is_Add or expr.is_Mul) and all(
            part.is_Integer or part in self.integers for part in expr.args
        ):
            return self.let((" + " if expr.is_Add else " * ").join(map(self.whole, expr.args)))
        return self.call("whole", expr, repr(str(expr)))

    def _scalar(self, expr: Any) -> str:
        if expr in _CONSTANTS:
            return _CONSTANTS[expr]
        if expr in self.integers:
            return f"number({self.integers[expr]})"
        if expr.func in _REWRITTEN:
            return self.value(_REWRITTEN[expr.func](*expr.args))
        if isinstance(expr, sp.Symbol | sp.IndexedBase):
            raise missing(expr)
        if expr.is_Add:
            return self._sum(expr.args)
        if expr.is_Mul or expr.is_Pow and expr.exp.is_Number and expr.exp < 0:
            return self._product(sp.Mul.make_args(expr))
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, sp.Indexed):
            return self.call("take", expr.base, *map(self.whole, expr.indices))
        if isinstance(expr, MatrixElement):
            return self._element(*expr.args)
        if isinstance(expr, sp.Trace):
            value = self._trace(split(expr.arg)[1])
            return f"real({value})" if is_complex(expr) and conjugate(expr) == expr else value
        if isinstance(expr, sp.Determinant):
            sign, size = self._polar(expr)
            return f"{sign} * exp({size})"
        if isinstance(expr, SERIES):
            body, over = self._opened(expr)
            return over(self.value(body), isinstance(expr, sp.Sum))
        if isinstance(expr, sp.log):
            return self._log(expr.args[0])
        if isinstance(expr, sp.Piecewise):
            code = "np.nan"
            for value, where in reversed(expr.args):
                value = self.value(value)
                code = value if where == sp.true else self.call("np.where", where, value, code)
            return f"number({code})"
        if isinstance(expr, Relational):
            side = self.value if expr.rel_op in ("==", "!=") else self.real
            return f"{side(expr.lhs)} {expr.rel_op} {side(expr.rhs)}"
        if isinstance(expr, sp.And | sp.Or):
            return (" & " if isinstance(expr, sp.And) else " | ").join(map(self.value, expr.args))
        if isinstance(expr, sp.Not):
            return self.call("np.logical_not", expr.args[0])
        return self._function(expr)

    def _function(self, expr: Any) -> str:
        args = expr.args[:1] if isinstance(expr, sp.DiracDelta) else expr.args
        if expr.func in special.IMPLEMENTATIONS or hasattr(expr.func, "_imp_"):
            name = self.functions.setdefault(expr.func, f"function{len(self.functions)}")
            return self.call(name, *map(self.real, args))
        if expr.func not in FUNCTIONS or expr.func in (sp.zeta, sp.LambertW) and len(args) > 1:
            raise DerivationError(f"{type(expr).__name__} has no numerical form, in {expr}")
        real = isinstance(expr, _OF_REALS) or isinstance(expr, sp.sign) and not is_complex(expr)
        name, values = FUNCTIONS[expr.func][0], map(self.real if real else self.value, args)
        if isinstance(expr, sp.Max | sp.Min):
            return reduce(lambda a, b: self.call(name, a, b), values)
        return self.call(name, *values)

    def _fold(self, operator: str, parts: list[str]) -> str:
        # Python's compiler recurses on a long row of operators.
        while len(parts) > 50:
            parts = [self.let(operator.join(parts[k : k + 50])) for k in range(0, len(parts), 50)]
        return operator.join(parts)

    def _sum(self, parts: Chain) -> str:
        minus = [part for part in parts if part.is_Mul and part.args[0] == -1]
        plus = self._fold(" + ", [self.value(part) for part in parts if part not in minus])
        sizes = [self.value(joined(p.args[1:]) if is_matrix(p) else -p) for p in minus]
        return self._fold(" - ", [plus or "0", *sizes])

    def _power(self, base: Any, exponent: Any) -> str:
        if exponent == sp.S.Half:
            return self.call("sqrt", base)
        value = self.call("number", base) if base.is_Number else self.value(base)
        return value if exponent == 1 else self.let(f"{value} ** {self.value(exponent)}")

    def _product(self, factors: Chain) -> str:
        above, below = [], []
        # A ratio such as exp(−z²)/erfc(z) is finite where both of its sides underflow.
        wild = [factor for factor in factors if _is_wild(factor)]
        if len(wild) > 1 and any(f.is_Pow and f.exp.could_extract_minus_sign() for f in wild):
            sign, size = self._polar(sp.Mul(*wild, evaluate=False))
            above += [sign, self.call("exp", size)]
            factors = tuple(factor for factor in factors if factor not in wild)
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self.value(factor))
        return " / ".join([self._fold(" * ", [a for a in above if a != "1"]) or "1", *below])

    def _log(self, expr: Any) -> str:
        if any(_is_wild(f) or f.is_Pow and not f.exp.is_Number for f in sp.Mul.make_args(expr)):
            sign, size = self._polar(expr)
            return size if sign == "1" else f"{size} + log({sign})"
        constant, rest = expr.as_coeff_Add()
        if constant == 1 and not is_complex(rest):
            return self.call("log1p", rest)
        return self.call("log", expr)

    def _polar(self, expr: Any) -> tuple[str, str]:
        """The sign of `expr` and the log of its size, without forming `expr` if it is wild."""
        if expr.is_Mul:
            signs, sizes = zip(*map(self._polar, expr.args), strict=True)
            sign = self.let(" * ".join(sign for sign in signs if sign != "1") or "1")
            return sign, self.let(" + ".join(sizes))
        if expr.is_Pow and not is_complex(expr.exp):
            (sign, size), power = self._polar(expr.base), self.value(expr.exp)
            sign = sign if sign == "1" else self.let(f"{sign} ** {power}")
            return sign, self.let(f"{power} * {size}")
        if isinstance(expr, sp.exp):
            return self.call("phase", expr.exp), self.call("real", expr.exp)
        if isinstance(expr, sp.Abs):
            return "1", self._polar(expr.args[0])[1]
        if isinstance(expr, sp.Determinant):
            both = self.call("slogdet", expr.arg)
            real = is_complex(expr) and conjugate(expr) == expr
            return self.let(f"sign(real({both}[0]))" if real else f"{both}[0]"), f"{both}[1]"
        if isinstance(expr, sp.Product):
            body, over = self._opened(expr)
            sign, size = self._polar(body)
            return over(sign, False), over(size, True)
        if _is_wild(expr):
            return self._polar_function(expr)
        if expr.is_Number and expr > 0:
            return "1", self.call("log", expr)
        return self.call("sign", expr), self.let(f"log(absolute({self.value(expr)}))")

    def _polar_function(self, expr: Any) -> tuple[str, str]:
        if tail := _as_erfc(expr):
            sign, size = self._polar(tail[0])
            return sign, self.let(f"{size} + log_erfc({self.real(tail[1])})")
        if expr.is_Add:
            sizes = (self._log(part) if part != 1 else "0" for part in expr.args)
            sizes = (self.call("real_only", self.let(size)) for size in sizes)
            return "1", reduce(lambda a, b: self.call("logaddexp", a, b), sizes)
        x = self.real(expr.args[-1] + int(isinstance(expr, sp.factorial)))
        if isinstance(expr, sp.besseli):
            scaled = self.call("ive", expr.order, x)
            return self.call("sign", scaled), self.let(f"log(absolute({scaled})) + absolute({x})")
        if isinstance(expr, sp.cosh):
            return "1", self.let(f"logaddexp({x}, -{x}) - log(2)")
        return self.call("gammasgn", x), self.call("gammaln", x)

    def _index(self, low: Any, high: Any, axis: int) -> tuple[Any, str, str]:
        """A symbol that runs from low to high on this axis, the steps from low, and their count."""
        if (high - low).is_infinite:
            raise DerivationError("an infinite sum has no numerical form; cut it off")
        count = self.whole(high - low + 1)
        steps = self.let(f"span({count}, len(batch) + {axis - 1})")
        k = self._indices.setdefault((low, high, axis), sp.Dummy("k", integer=True))
        self._axes[k] = axis
        self.integers[k] = steps if low == 0 else self.let(f"{steps} + {self.whole(low)}")
        return k, steps, count

    def _next_axis(self, expr: Any) -> int:
        return 1 + max((self._axes.get(symbol, 0) for symbol in free(expr)), default=0)

    def _opened(self, series: Any) -> tuple[Any, Callable[[str, bool], str]]:
        """The body of a Sum or Product, and a function that adds up or multiplies over it."""
        body, variable, low, high = nested(series)
        k, steps, count = self._index(low, high, self._next_axis(series))

        def over(value: str, add: bool) -> str:
            operation, filler = ("sum", 0) if add else ("prod", 1)
            return self.let(f"number(along({value}, {steps}, {count}, {filler}).{operation}(0))")

        return rename(body, variable, k), over

    def _element(self, matrix: Any, i: Any, j: Any) -> str:
        chain = split(matrix)[1]
        if not chain:
            return f"number(1 * ({self.whole(i)} == {self.whole(j)}))"
        if shape(matrix)[1] == 1:
            return f"take({self.value(matrix)}[..., 0], {self.whole(i)})"
        if i == j and len(chain) > 1 and len(set(shape(matrix))) == 1:
            return self.call("take", self._diagonal(chain), self.whole(i))
        return self.call("take", matrix, self.whole(i), self.whole(j))

    def _sizes(self, chain: Chain) -> tuple[int, ...]:
        """Stand-ins for the sizes along a chain: rectangular arguments are taken to be tall."""
        sizes = [shape(chain[0])[0], *(shape(factor)[1] for factor in chain)]
        return tuple(int(n) if n.is_Integer else 1000 if n in self.tall else 30 for n in sizes)

    def _trace(self, chain: Chain) -> str:
        sizes = self._sizes(chain)
        start = sizes.index(min(sizes))
        chain = chain[start:] + chain[:start]
        if shape(chain[0])[0] == 1:
            return self.let(f"{self.value(joined(chain))}[..., 0, 0][()]")
        return self.let(f"number({self._diagonal(chain)}.sum(-1))")

    def _diagonal(self, chain: Chain) -> str:
        if len(chain) == 1 and isinstance(chain[0], sp.DiagMatrix):
            return self.let(f"{self.value(chain[0].args[0])}[..., 0]")
        if len(chain) > 1:
            left, right = self._halves(chain)
            if not any(isinstance(half, sp.Inverse) for half in (left, right)):
                return self.let(f"({self.value(left)} * {self.value(right)}.mT).sum(-1)")
        return self.let(f"{self.value(joined(chain))}.diagonal(0, -2, -1)")

    def _halves(self, chain: Chain) -> tuple[Any, Any]:
        k = _cheapest(self._sizes(chain))[1]
        return joined(chain[:k]), joined(chain[k:])

    def _matrix(self, expr: Any) -> str:
        if isinstance(expr, sp.MatrixSymbol):
            raise missing(expr)
        if isinstance(expr, sp.MatAdd):
            return self._sum(expr.args)
        if isinstance(expr, sp.HadamardProduct):
            return " * ".join(map(self.value, expr.args))
        if isinstance(expr, sp.MatMul):
            if not is_matrix(expr.args[0]):
                return self.call("scale", expr.args[0], joined(expr.args[1:]))
            if squared := self._squared_norm(expr.args):
                return squared
            left, right = self._halves(expr.args)
            if _acts(right, left) and not _acts(left, right):
                return self._apply(transpose(right), self.let(f"{self.value(left)}.mT")) + ".mT"
            if _acts(left, right):
                return self._apply(left, self.value(right))
            return self.call("dot", left, right)
        if isinstance(expr, sp.Transpose):
            return f"{self.value(expr.arg)}.mT"
        if isinstance(expr, sp.Adjoint):
            return f"conj({self.value(expr.arg)}).mT"
        if isinstance(expr, sp.BlockMatrix):
            rows = (", ".join(map(self.value, row)) for row in expr.blocks.tolist())
            return f"blocks([[{'], ['.join(rows)}]])"
        rows, cols = shape(expr)
        if isinstance(expr, Explicit):
            return f"matrix([{', '.join(map(self.value, children(expr)))}], {rows}, {cols})"
        if isinstance(expr, sp.FunctionMatrix):
            axis = self._next_axis(expr)
            i, down, _ = self._index(sp.S.Zero, rows - 1, axis + 1)
            j, across, _ = self._index(sp.S.Zero, cols - 1, axis)
            return self.call("table", applied(expr.lamda, i, j), down, across)
        if isinstance(expr, sp.ZeroMatrix | sp.OneMatrix):
            kind = "ones" if isinstance(expr, sp.OneMatrix) else "zeros"
            return f"array(np.{kind}(({self.whole(rows)}, {self.whole(cols)})))"
        if isinstance(expr, sp.Identity):
            return f"array(np.eye({self.whole(rows)}))"
        if isinstance(expr, sp.Inverse | sp.DiagMatrix):
            return self._apply(expr, self.value(sp.Identity(rows)))
        if isinstance(expr, sp.MatPow):
            return self.call("matrix_power", expr.base, self.call("number", expr.exp))
        raise DerivationError(f"{type(expr).__name__} has no numerical form, in {expr}")

    def _squared_norm(self, chain: Chain) -> str | None:
        """vᵀPv as ‖Pv‖², which cannot round below zero."""
        k = len(chain) // 2
        if len(chain) % 2 and is_projector(chain[k]):
            left, right = joined(chain[:k]), transpose(joined(chain[k + 1 :]))
            if left == conjugate(right):
                return self.let("dot(conj({0}).mT, {0})".format(self.value(joined(chain[k:]))))
            if left == right and is_real(chain[k]):
                return self.let("dot({0}.mT, {0})".format(self.value(joined(chain[k:]))))
        return None

    def _apply(self, operator: Any, operand: str) -> str:
        """operator × operand, without forming the operator."""
        if isinstance(operator, sp.Inverse):
            return self.call("solve", operator.arg, operand)
        if isinstance(operator, sp.DiagMatrix):
            return self.let(f"{self.value(operator.args[0])} * {operand}")
        if isinstance(operator, sp.MatAdd) and _is_structured(operator):
            return self.let(" + ".join(self._apply(part, operand) for part in operator.args))
        factor, chain = split(operator)
        if (factor, chain) == (1, (operator,)):
            return self.call("dot", operator, operand)
        for part in reversed(chain):
            operand = self._apply(part, operand)
        return operand if factor == 1 else self.call("scale", factor, operand)


def missing(symbol: Any) -> InputError:
    return InputError(f"the expression needs a value for {symbol}; add it to args")


def _literal(number: Any) -> str:
    p, q = sp.Rational(number).as_numer_denom()
    if number.is_Float and sp.Rational(float(number)) == p / q:
        return f"number({float(number)!r})"
    if q == 1 and abs(p) < 2**31:
        return str(p) if p >= 0 else f"({p})"
    return f"({p} / {q})"


def _is_structured(total: Any) -> bool:
    """Whether a sum of matrices is cheaper to apply term by term, as I − uuᵀ is."""
    chains = [split(part)[1] for part in terms(total)]
    return any(len(c) != 1 or isinstance(c[0], sp.DiagMatrix | sp.Inverse) for c in chains)


def _acts(operator: Any, operand: Any) -> bool:
    if isinstance(operator, sp.MatAdd):
        rows, cols = shape(operator)
        return rows == cols and shape(operand) != (rows, cols) and _is_structured(operator)
    return isinstance(operator, sp.Inverse | sp.DiagMatrix)


@remembered
def _cheapest(sizes: tuple[int, ...]) -> tuple[int, int]:
    """The least cost of a chain of products with these sizes, and where to split it."""
    costs = (
        (
            _cheapest(sizes[: k + 1])[0]
            + _cheapest(sizes[k:])[0]
            + sizes[0] * sizes[k] * sizes[-1],
            k,
        )
        for k in range(1, len(sizes) - 1)
    )
    return min(costs, default=(0, 0))


def _as_erfc(expr: Any) -> tuple[Any, Any] | None:
    """c and z, if `expr` is c·erfc(z) in one of its usual spellings."""
    constant, rest = expr.as_coeff_Add()
    factor, function = rest.as_coeff_Mul()
    if isinstance(function, sp.erf) and abs(constant) == abs(factor):
        return constant, function.args[0] * (-1 if constant == factor else 1)
    if isinstance(function, sp.erfc) and constant in (0, -2 * factor):
        return (factor, function.args[0]) if constant == 0 else (-factor, -function.args[0])
    return None


@remembered
def _is_wild(expr: Any) -> bool:
    """Whether this factor easily leaves the range of floats while its log is easy to compute."""
    if isinstance(expr, sp.Determinant | sp.Product):
        return True
    if expr.is_Pow or isinstance(expr, sp.Abs):
        return _is_wild(expr.args[0])
    if is_complex(expr):
        return False
    if expr.is_Add:
        factors = [factor for part in expr.args for factor in sp.Mul.make_args(part)]
        growing = [factor for factor in factors if isinstance(factor, sp.exp)]
        positive = all(factor in growing or factor.is_positive for factor in factors)
        return bool(growing and positive or _as_erfc(expr))
    return isinstance(expr, sp.exp | sp.erfc | sp.gamma | sp.factorial | sp.besseli | sp.cosh)
