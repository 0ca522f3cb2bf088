"""What the names in generated code mean: in float64, and on object arrays of mpmath numbers."""

import ast
import inspect
import operator
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import mpmath as mp
import numpy as np
import sympy as sp
from scipy import special

from postselect.numeric import linalg
from postselect.numeric.arrays import to_mpmath
from postselect.numeric.bridge import kernels
from postselect.symbolic.errors import InputError

_SAME_NAME = """exp log sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh
erf erfc erfi erfinv gamma loggamma beta zeta floor sign"""
# For each SymPy function: its name in NumPy, scipy.special or `kernels`, and its mpmath twin.
FUNCTIONS: dict[Any, tuple[str, Any]] = {
    **{getattr(sp, name): (name, getattr(mp, name)) for name in _SAME_NAME.split()},
    sp.ceiling: ("ceil", mp.ceil),
    sp.Abs: ("absolute", abs),
    sp.re: ("real", mp.re),
    sp.im: ("imag", mp.im),
    sp.arg: ("angle", mp.arg),
    sp.conjugate: ("conj", mp.conj),
    sp.Mod: ("mod", operator.mod),
    sp.Max: ("maximum", lambda a, b: a if mp.isnan(a) or a > b else b),
    sp.Min: ("minimum", lambda a, b: a if mp.isnan(a) or a < b else b),
    sp.Heaviside: ("heaviside", lambda x, at_zero: at_zero if x == 0 else (1 + mp.sign(x)) / 2),
    sp.DiracDelta: ("dirac", lambda x: mp.nan if x == 0 else 0 * x),
    sp.erfcinv: ("erfcinv", lambda x: mp.erfinv(mp.fsub(1, x, exact=True))),
    sp.binomial: ("binom", mp.binomial),
    sp.polygamma: ("polygamma", lambda n, x: mp.psi(int(n), x)),
    sp.besseli: ("iv", mp.besseli),
    sp.besselj: ("jv", mp.besselj),
    sp.besselk: ("kv", mp.besselk),
    sp.bessely: ("yv", mp.bessely),
    sp.jn: (
        "spherical_jn",
        lambda n, x: x**n * mp.hyp0f1(n + 1.5, -x * x / 4) / mp.fac2(2 * n + 1),
    ),
    sp.Ei: ("expi", mp.ei),
    sp.LambertW: ("lambert", mp.lambertw),
    sp.lowergamma: ("lower_gamma", lambda a, x: mp.gammainc(a, 0, x)),
    sp.uppergamma: ("upper_gamma", mp.gammainc),
}
_HELPERS: dict[str, Any] = {
    "sqrt": mp.sqrt,
    "log1p": mp.log1p,
    "expm1": mp.expm1,
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b)) if a != b else 1),
    "log_erfc": lambda x: mp.log(mp.erfc(x)),
    "gammaln": lambda x: mp.re(mp.loggamma(x)),
    "gammasgn": lambda x: mp.sign(mp.gamma(x)),
    "ive": lambda order, x: mp.besseli(order, x) * mp.exp(-abs(x)),
    "phase": lambda x: mp.expj(x.imag) if isinstance(x, mp.mpc) else mp.mpf(1),
    "power": operator.pow,
    "divide": lambda a, b: a / b if b != 0 else a * mp.inf,
}


def home(name: str) -> Any:
    """The module that gives a name in generated code its float64 meaning, or None."""
    if inspect.isfunction(vars(kernels).get(name)):
        return kernels
    if name in ("np", "special", "linalg", "InputError"):
        return None
    known = name in _HELPERS or any(name == entry[0] for entry in FUNCTIONS.values())
    return (np if hasattr(np, name) else special) if known else None


@cache
def float_names() -> dict[str, Any]:
    names = [*vars(kernels), *_HELPERS, *(name for name, _ in FUNCTIONS.values())]
    found = {name: getattr(home(name), name) for name in names if home(name)}
    return {"np": np, "pi": np.pi, **found}


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """An mpmath function on arrays. As in float64, real arguments give a real value or NaN."""

    def at_point(*point: Any) -> Any:
        try:
            value = mp.mpmathify(function(*point))
        except (ZeroDivisionError, ValueError):
            return mp.nan
        if isinstance(value, mp.mpc) and not any(isinstance(x, mp.mpc) for x in point):
            return value.real if value.imag == 0 else mp.nan
        return value

    def on_arrays(*args: Any) -> Any:
        if all(isinstance(arg, mp.mpf | mp.mpc) for arg in args):
            return at_point(*args)
        return np.frompyfunc(at_point, len(args), 1)(*map(to_mpmath, args))

    return on_arrays


def _each_matrix(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    vectorized = np.vectorize(function, otypes=[object], signature=signature)
    return lambda *matrices: vectorized(*map(to_mpmath, matrices))[()]


def _solve(left: Any, right: Any) -> Any:
    try:
        return linalg.solve(left, right)
    except np.linalg.LinAlgError:
        return np.full(right.shape, mp.nan, dtype=object)


def _slogdet(value: Any, strict: bool) -> tuple[Any, Any]:
    determinant = _each_matrix(linalg.exact_determinant, "(n,n)->()")(value)
    return elementwise(mp.sign)(determinant), elementwise(mp.log)(abs(determinant))


def _matrix_power(value: Any, exponent: Any) -> Any:
    def one(base: Any) -> Any:
        base = mp.matrix(base.tolist())
        power = base ** int(exponent) if mp.isint(exponent) else mp.powm(base, exponent)
        return np.array(power.tolist(), dtype=object)

    return _each_matrix(one, "(n,n)->(n,n)")(value)


def _real_only(value: Any) -> Any:
    kernels.real_only(np.asarray(value).astype(complex))
    return elementwise(mp.re)(value)


@cache
def exact_names() -> dict[str, Any]:
    solve = _each_matrix(_solve, "(n,n),(n,m)->(n,m)")
    scalars = {**dict(FUNCTIONS.values()), **_HELPERS}
    names = {
        **vars(kernels),
        "pi": mp.pi,
        "array": to_mpmath,
        "real_only": _real_only,
        "slogdet": _slogdet,
        "matrix_power": _matrix_power,
        "solve": lambda left, right, strict: solve(left, right),
        **{name: elementwise(function) for name, function in scalars.items()},
    }
    # The other kernels serve as they are, once they call this `array`.
    for name, kernel in names.items():
        if getattr(kernel, "__module__", None) == kernels.__name__:
            names[name] = FunctionType(kernel.__code__, names, name, kernel.__defaults__)
    return names


class _Exact(ast.NodeTransformer):
    """mpmath raises on 1/0, and Python rounds 1/3, so / and ** become calls."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = {ast.Div: "divide", ast.Pow: "power"}.get(type(node.op))
        return ast.Call(ast.Name(name, ast.Load()), [node.left, node.right], []) if name else node


def compiled(source: str, name: str, extras: dict[str, Any], exact: bool) -> Callable[..., Any]:
    """The function `name` that `source` defines, in one arithmetic or the other."""
    names = {**(exact_names() if exact else float_names()), **extras, "InputError": InputError}
    code = ast.fix_missing_locations(_Exact().visit(ast.parse(source))) if exact else source
    exec(compile(code, "<postselect.lambdify>", "exec"), names)
    return names[name]
