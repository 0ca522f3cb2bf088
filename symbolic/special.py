"""Log probabilities as SymPy functions, so that no formula holds a tail that could underflow.

Every derivative is the exponential of a difference of logs. `as_paper` turns the logs back into
the cdfs and densities that a reader expects.
"""

from collections.abc import Callable
from typing import Any

import mpmath
import sympy as sp
from sympy.printing.pretty.stringpict import prettyForm

from postselect.symbolic.errors import DerivationError


class _Displayed(sp.Function):
    """A function that only prints: a letter, with df as its subscript where it has one."""

    is_real = True
    letter: str
    latex_letter: str

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        x, *law = (printer._print(arg) for arg in self.args)
        head = self.latex_letter + (f"_{{{law[0]}}}" if law else "")
        power = f"^{{{exp}}}" if exp else ""
        return rf"{head}{power}\left({'; '.join([x, *law[1:]])}\right)"

    def _head(self, printer: Any) -> str:
        if len(self.args) == 1:
            return self.letter
        df = str(printer._print(self.args[1])).replace(" ", "")
        return f"{self.letter}_{df}" if len(df) == 1 else f"{self.letter}_{{{df}}}"

    def _sympystr(self, printer: Any) -> str:
        return f"{self._head(printer)}({'; '.join(printer._print(a) for a in self.args[::2])})"

    def _pretty(self, printer: Any) -> Any:
        inside = printer._print_seq(self.args[::2], "(", ")", delimiter="; ")
        return prettyForm(*inside.left(self._head(printer)), binding=prettyForm.FUNC)


class F(_Displayed):
    """F(x, df, nc), the noncentral χ² cdf, for display."""

    nargs = 3
    letter = latex_letter = "F"


class f(_Displayed):
    """f(x, df, nc), the noncentral χ² density, for display."""

    nargs = 3
    letter = latex_letter = "f"


class Phi(_Displayed):
    """Φ(z), the standard normal cdf, for display."""

    nargs = 1
    letter, latex_letter = "Φ", r"\Phi"


class LogFunction(sp.Function):
    """The log of a positive quantity, computed without forming that quantity."""

    is_real = True

    # `numeric.tails.special` fills this in. SymPy's own lambdify looks for the same name.
    _imp_: Callable[..., Any]

    def antilog(self) -> sp.Expr:
        """The quantity whose log this is, in display functions."""
        raise NotImplementedError

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not (hasattr(self, "_imp_") and all(a.is_number for a in self.args)):
            return None
        # Arguments may nearly cancel, so add bits until the value settles.
        exact_bits = max(
            (max(abs(r.p), r.q).bit_length() for r in self.atoms(sp.Rational)), default=0
        )
        previous = mpmath.nan
        for extra in (20, 60, 250, 1000):
            bits = prec + exact_bits + extra
            args = [a.evalf(mpmath.libmp.prec_to_dps(bits)) for a in self.args]
            if not all(a.is_Number for a in args):
                return None
            with mpmath.workprec(bits):
                value = self._imp_(*(mpmath.mpf(a if a.is_finite else float(a)) for a in args))
                if abs(value - previous) < mpmath.ldexp(abs(value), -prec):
                    return sp.Float(value, precision=prec)
            previous = value
        return None

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        inside = self.antilog()
        body = printer._print(inside)
        body = body if isinstance(inside, _Displayed) else rf"\left({body}\right)"
        return rf"\left(\log {body}\right)^{{{exp}}}" if exp else rf"\log {body}"

    def _pretty(self, printer: Any) -> Any:
        return printer._print(sp.log(self.antilog(), evaluate=False))


def _no_df_derivative(function: sp.Expr) -> DerivationError:
    return DerivationError(
        f"{type(function).__name__} has no closed-form derivative in its degrees of freedom; "
        "hold them fixed"
    )


class Ncx2LogPdf(LogFunction):
    """Ncx2LogPdf(x, df, nc): the log density of the noncentral χ²."""

    nargs = 3

    def antilog(self) -> sp.Expr:
        return f(*self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x, df, nc = self.args
        ratio = sp.exp(Ncx2LogPdf(x, df + 2, nc) - self)
        if argindex == 1:
            # The shorter form, through df - 2, fails for df <= 2.
            return (df - 2 + nc * ratio) / (2 * x) - sp.S.Half
        if argindex == 3:
            return (ratio - 1) / 2
        raise _no_df_derivative(self)


def _cdf_slope(log_probability: sp.Expr, x: sp.Expr, *, in_nc: bool) -> sp.Expr:
    """∂F_r/∂x = f_r, or ∂F_r/∂λ = −f_{r+2}, at x and divided by the probability."""
    df, nc = log_probability.args[-2:]
    if in_nc:
        return -sp.exp(Ncx2LogPdf(x, df + 2, nc) - log_probability)
    return sp.exp(Ncx2LogPdf(x, df, nc) - log_probability)


class Ncx2LogCdf(LogFunction):
    """Ncx2LogCdf(x, df, nc) = log P(T <= x), for a noncentral χ² variable T."""

    nargs = 3

    @classmethod
    def eval(cls, x: sp.Expr, df: sp.Expr, nc: sp.Expr) -> sp.Expr | None:
        if x.is_extended_nonpositive:
            return -sp.oo
        return sp.S.Zero if x is sp.oo else None

    def antilog(self) -> sp.Expr:
        return F(*self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if argindex == 2:
            raise _no_df_derivative(self)
        return _cdf_slope(self, self.args[0], in_nc=argindex == 3)


class Ncx2LogSf(LogFunction):
    """Ncx2LogSf(x, df, nc) = log P(T > x), for a noncentral χ² variable T."""

    nargs = 3

    @classmethod
    def eval(cls, x: sp.Expr, df: sp.Expr, nc: sp.Expr) -> sp.Expr | None:
        if x.is_extended_nonpositive:
            return sp.S.Zero
        return -sp.oo if x is sp.oo else None

    def antilog(self) -> sp.Expr:
        return 1 - F(*self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if argindex == 2:
            raise _no_df_derivative(self)
        return -_cdf_slope(self, self.args[0], in_nc=argindex == 3)


class Ncx2LogInterval(LogFunction):
    """Ncx2LogInterval(lo, hi, df, nc) = log P(lo < T <= hi), for a noncentral χ² variable T."""

    nargs = 4

    @classmethod
    def eval(cls, lo: sp.Expr, hi: sp.Expr, df: sp.Expr, nc: sp.Expr) -> sp.Expr | None:
        if lo == hi:
            return -sp.oo
        if lo.is_extended_nonpositive:
            return Ncx2LogCdf(hi, df, nc)
        return Ncx2LogSf(lo, df, nc) if hi is sp.oo else None

    def antilog(self) -> sp.Expr:
        lo, hi, df, nc = self.args
        return F(hi, df, nc) - F(lo, df, nc)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        lo, hi = self.args[:2]
        if argindex == 1:
            return -_cdf_slope(self, lo, in_nc=False)
        if argindex == 2:
            return _cdf_slope(self, hi, in_nc=False)
        if argindex == 4:
            return _cdf_slope(self, hi, in_nc=True) - _cdf_slope(self, lo, in_nc=True)
        raise _no_df_derivative(self)


def _normal_density_over(log_probability: sp.Expr, z: sp.Expr) -> sp.Expr:
    return sp.exp(-(z**2) / 2 - log_probability) / sp.sqrt(2 * sp.pi)


class NormalLogCdf(LogFunction):
    """NormalLogCdf(z) = log P(Z <= z), for a standard normal Z."""

    nargs = 1

    @classmethod
    def eval(cls, z: sp.Expr) -> sp.Expr | None:
        return {-sp.oo: -sp.oo, sp.S.Zero: -sp.log(2), sp.oo: sp.S.Zero}.get(z)

    def antilog(self) -> sp.Expr:
        return Phi(*self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return _normal_density_over(self, self.args[0])


class NormalLogInterval(LogFunction):
    """NormalLogInterval(a, b) = log P(a < Z <= b), for a standard normal Z."""

    nargs = 2

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        if a == b:
            return -sp.oo
        if a is -sp.oo:
            return NormalLogCdf(b)
        return NormalLogCdf(-a) if b is sp.oo else None

    def antilog(self) -> sp.Expr:
        a, b = self.args
        return Phi(b) - Phi(a)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (-1) ** argindex * _normal_density_over(self, self.args[argindex - 1])


class LogAddExp(LogFunction):
    """LogAddExp(a, b) = log(e^a + e^b). Either argument may be −∞."""

    nargs = 2

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        if a is -sp.oo:
            return b
        return a if b is -sp.oo else None

    def antilog(self) -> sp.Expr:
        a, b = self.args
        return sp.exp(a) + sp.exp(b)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(self.args[argindex - 1] - self)


class LogSubExp(LogFunction):
    """LogSubExp(a, b) = log(e^a − e^b), for a >= b."""

    nargs = 2

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        if b is -sp.oo:
            return a
        return -sp.oo if a == b and a is not sp.oo else None

    def antilog(self) -> sp.Expr:
        a, b = self.args
        return sp.exp(a) - sp.exp(b)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (-1) ** (argindex - 1) * sp.exp(self.args[argindex - 1] - self)


def as_paper(expr: Any, *, cdf_differences: bool = False) -> Any:
    """`expr` with F_r, f_r and Φ in place of the log functions, for printing only.

    The exponential of a difference of logs becomes a plain ratio. With `cdf_differences`, the
    density f_{r+2} is shown as (F_r − F_{r+2})/2, as in the paper's (90) and (92).
    """

    def plain(node: LogFunction) -> sp.Expr:
        if cdf_differences and isinstance(node, Ncx2LogPdf):
            x, df, nc = node.args
            if (df - 2).is_positive or (not df.is_number and df.as_coeff_Add()[0] >= 2):
                # Unevaluated, so that the half stays outside the bracket.
                return sp.log(F(x, df - 2, nc) - F(x, df, nc), evaluate=False) - sp.log(2)
        return sp.log(node.antilog(), evaluate=False)

    return expr.replace(lambda node: isinstance(node, LogFunction), plain)
