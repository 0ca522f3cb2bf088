"""Numbers for the functions of `postselect.symbolic.special`, in either arithmetic.

These sit in inner loops, so they check nothing: NaN, or a point outside the domain, gives NaN.
"""

from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy

from postselect.numeric.arrays import is_exact, to_mpmath
from postselect.numeric.tails import (
    logspace,
    ncf,
    ncf_mpmath,
    ncx2,
    ncx2_mpmath,
    normal,
    tails_mpmath,
)
from postselect.symbolic import noncentral_f, special

Implementation = Callable[..., Any]


def _either_arithmetic(in_float64: Implementation, in_mpmath: Implementation) -> Implementation:
    """One function of broadcastable arguments, which uses mpmath if any of them does."""

    def at_point(*point: Any) -> Any:
        return mpmath.nan if any(map(mpmath.isnan, point)) else +in_mpmath(*point)

    def implementation(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            # NumPy would take a long Python integer for an object.
            if is_exact(*(arg for arg in args if not isinstance(arg, int))):
                return np.frompyfunc(at_point, len(args), 1)(*map(to_mpmath, args))
            return in_float64(*(np.asarray(arg, dtype=float) for arg in args))[()]

    return implementation


def _marcum_q(library: Any, logsf: Implementation) -> Implementation:
    return lambda m, a, b: library.exp(logsf(b * b, 2 * m, a * a))


ncx2_logpdf = _either_arithmetic(ncx2.logpdf, ncx2_mpmath.logpdf)
ncx2_logcdf = _either_arithmetic(ncx2.logcdf, ncx2_mpmath.logcdf)
ncx2_logsf = _either_arithmetic(ncx2.logsf, ncx2_mpmath.logsf)
ncx2_loginterval = _either_arithmetic(ncx2.loginterval, ncx2_mpmath.loginterval)
ncf_logpdf = _either_arithmetic(ncf.ncf_logpdf, ncf_mpmath.logpdf)
ncf_logcdf = _either_arithmetic(ncf.ncf_logcdf, ncf_mpmath.logcdf)
ncf_logsf = _either_arithmetic(ncf.ncf_logsf, ncf_mpmath.logsf)
ncf_logslope = _either_arithmetic(ncf.ncf_logslope, ncf_mpmath.logslope)
marcum_q = _either_arithmetic(_marcum_q(np, ncx2.logsf), _marcum_q(mpmath, ncx2_mpmath.logsf))
normal_logcdf = _either_arithmetic(normal.logcdf, tails_mpmath.normal_logcdf)
normal_loginterval = _either_arithmetic(normal.loginterval, tails_mpmath.normal_loginterval)
log_add_exp = _either_arithmetic(np.logaddexp, tails_mpmath.log_add_exp)
log_sub_exp = _either_arithmetic(logspace.log_sub_exp, tails_mpmath.log_sub_exp)

IMPLEMENTATIONS: dict[type, Implementation] = {
    special.Ncx2LogPdf: ncx2_logpdf,
    special.Ncx2LogCdf: ncx2_logcdf,
    special.Ncx2LogSf: ncx2_logsf,
    special.Ncx2LogInterval: ncx2_loginterval,
    noncentral_f.NcfLogPdf: ncf_logpdf,
    noncentral_f.NcfLogCdf: ncf_logcdf,
    noncentral_f.NcfLogSf: ncf_logsf,
    noncentral_f.NcfLogSlope: ncf_logslope,
    sympy.marcumq: marcum_q,
    special.NormalLogCdf: normal_logcdf,
    special.NormalLogInterval: normal_loginterval,
    special.LogAddExp: log_add_exp,
    special.LogSubExp: log_sub_exp,
}

for _function, _implementation in IMPLEMENTATIONS.items():
    if issubclass(_function, special.LogFunction):
        _function._imp_ = staticmethod(_implementation)
