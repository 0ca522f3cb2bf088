"""Log probabilities that stay finite and accurate where the probabilities underflow."""

from postselect.numeric.tails.checked import (
    ncf_isf,
    ncf_logcdf,
    ncf_logpdf,
    ncf_logsf,
    ncf_ppf,
    ncx2_isf,
    ncx2_logcdf,
    ncx2_loginterval,
    ncx2_logpdf,
    ncx2_logsf,
    ncx2_ppf,
    normal_logcdf,
    normal_loginterval,
    normal_logsf,
)

__all__ = [
    "ncf_isf",
    "ncf_logcdf",
    "ncf_logpdf",
    "ncf_logsf",
    "ncf_ppf",
    "ncx2_isf",
    "ncx2_logcdf",
    "ncx2_loginterval",
    "ncx2_logpdf",
    "ncx2_logsf",
    "ncx2_ppf",
    "normal_logcdf",
    "normal_loginterval",
    "normal_logsf",
]
