"""Log probabilities of the noncentral F as SymPy functions, all of (x, dfn, dfd, nc).

The law is a Poisson mixture over dfn, dfn + 2, …, at a fixed dfn·x. So a derivative in nc brings
in the same function with two more degrees of freedom.
"""

from typing import Any

import sympy as sp
from sympy.printing.pretty.stringpict import prettyForm

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.special import LogFunction, _Displayed


class _DisplayedF(_Displayed):
    """A letter with both degrees of freedom as its subscript."""

    nargs = 4

    def _parts(self, printer: Any) -> tuple[str, str]:
        x, dfn, dfd, nc = (str(printer._print(arg)) for arg in self.args)
        return f"_{{{dfn},{dfd}}}", f"{x}; {nc}"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        subscript, inside = self._parts(printer)
        power = f"^{{{exp}}}" if exp else ""
        return rf"{self.latex_letter}{subscript}{power}\left({inside}\right)"

    def _sympystr(self, printer: Any) -> str:
        subscript, inside = self._parts(printer)
        return f"{self.letter}{subscript.replace(' ', '')}({inside})"

    def _pretty(self, printer: Any) -> Any:
        inside = printer._print_seq(self.args[::3], "(", ")", delimiter="; ")
        head = f"{self.letter}_{{{self.args[1]},{self.args[2]}}}".replace(" ", "")
        return prettyForm(*inside.left(head), binding=prettyForm.FUNC)


class NcfCdf(_DisplayedF):
    """The cdf, for display."""

    letter = latex_letter = "F"


class NcfPdf(_DisplayedF):
    """The density, for display."""

    letter = latex_letter = "f"


class _OfF(LogFunction):
    nargs = 4

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if argindex in (2, 3):
            raise DerivationError(
                f"{type(self).__name__} has no closed-form derivative in its degrees of freedom; "
                "hold them fixed"
            )
        return self._slope(in_nc=argindex == 4)

    def _slope(self, in_nc: bool) -> sp.Expr:
        raise NotImplementedError

    def _raised(self) -> tuple[sp.Expr, ...]:
        """The arguments of the next law in the mixture."""
        x, dfn, dfd, nc = self.args
        return x * dfn / (dfn + 2), dfn + 2, dfd, nc

    def _mixture_slope(self, ratio: sp.Expr, in_nc: bool) -> sp.Expr:
        """Of log Σⱼ Poisson(j) cⱼ u^(dfn/2 + j) (1 − u)^(dfd/2), with u = dfn·x/(dfn·x + dfd)."""
        x, dfn, dfd, nc = self.args
        if in_nc:
            return (ratio - 1) / 2
        return dfd * (dfn * (1 - x) + nc * ratio) / (2 * x * (dfn * x + dfd))


class NcfLogPdf(_OfF):
    """NcfLogPdf(x, dfn, dfd, nc): the log density of the noncentral F."""

    def antilog(self) -> sp.Expr:
        return NcfPdf(*self.args)

    def _slope(self, in_nc: bool) -> sp.Expr:
        x, dfn = self.args[:2]
        ratio = dfn / (dfn + 2) * sp.exp(NcfLogPdf(*self._raised()) - self)
        return self._mixture_slope(ratio, in_nc) - (0 if in_nc else 1 / x)


class NcfLogSlope(_OfF):
    """NcfLogSlope(x, dfn, dfd, nc) = log ∂P(T > x)/∂nc, for a noncentral F variable T."""

    def antilog(self) -> sp.Expr:
        return (NcfCdf(*self.args) - NcfCdf(*self._raised())) / 2

    def _slope(self, in_nc: bool) -> sp.Expr:
        return self._mixture_slope(sp.exp(NcfLogSlope(*self._raised()) - self), in_nc)


class NcfLogCdf(_OfF):
    """NcfLogCdf(x, dfn, dfd, nc) = log P(T <= x), for a noncentral F variable T."""

    @classmethod
    def eval(cls, x: sp.Expr, dfn: sp.Expr, dfd: sp.Expr, nc: sp.Expr) -> sp.Expr | None:
        if x.is_extended_nonpositive:
            return -sp.oo
        return sp.S.Zero if x is sp.oo else None

    def antilog(self) -> sp.Expr:
        return NcfCdf(*self.args)

    def _slope(self, in_nc: bool) -> sp.Expr:
        return _cdf_slope(self, in_nc)


class NcfLogSf(_OfF):
    """NcfLogSf(x, dfn, dfd, nc) = log P(T > x), for a noncentral F variable T."""

    @classmethod
    def eval(cls, x: sp.Expr, dfn: sp.Expr, dfd: sp.Expr, nc: sp.Expr) -> sp.Expr | None:
        if x.is_extended_nonpositive:
            return sp.S.Zero
        return -sp.oo if x is sp.oo else None

    def antilog(self) -> sp.Expr:
        return 1 - NcfCdf(*self.args)

    def _slope(self, in_nc: bool) -> sp.Expr:
        return -_cdf_slope(self, in_nc)


def _cdf_slope(log_probability: sp.Expr, in_nc: bool) -> sp.Expr:
    """The cdf's derivative, divided by the probability."""
    if in_nc:
        return -sp.exp(NcfLogSlope(*log_probability.args) - log_probability)
    return sp.exp(NcfLogPdf(*log_probability.args) - log_probability)
