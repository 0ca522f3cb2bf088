"""Log probabilities as SymPy functions."""

import postselect.numeric.tails.special  # noqa: F401 (it gives the functions their `evalf`)
from postselect.symbolic.noncentral_f import NcfLogCdf, NcfLogPdf, NcfLogSf, NcfLogSlope
from postselect.symbolic.special import (
    LogAddExp,
    LogSubExp,
    Ncx2LogCdf,
    Ncx2LogInterval,
    Ncx2LogPdf,
    Ncx2LogSf,
    NormalLogCdf,
    NormalLogInterval,
    as_paper,
)

__all__ = [
    "LogAddExp",
    "LogSubExp",
    "NcfLogCdf",
    "NcfLogPdf",
    "NcfLogSf",
    "NcfLogSlope",
    "Ncx2LogCdf",
    "Ncx2LogInterval",
    "Ncx2LogPdf",
    "Ncx2LogSf",
    "NormalLogCdf",
    "NormalLogInterval",
    "as_paper",
]
