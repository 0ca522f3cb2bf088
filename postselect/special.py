"""Log probabilities as SymPy functions."""

import postselect.numeric.tails.special  # noqa: F401 (it gives the functions their `evalf`)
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
    "Ncx2LogCdf",
    "Ncx2LogInterval",
    "Ncx2LogPdf",
    "Ncx2LogSf",
    "NormalLogCdf",
    "NormalLogInterval",
    "as_paper",
]
