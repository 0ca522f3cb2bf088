"""Log probabilities that stay finite and accurate where the probabilities underflow."""

from postselect.numeric.tails.checked import (
    ncx2_logcdf,
    ncx2_loginterval,
    ncx2_logpdf,
    ncx2_logsf,
    normal_logcdf,
    normal_loginterval,
    normal_logsf,
)

__all__ = [
    "ncx2_logcdf",
    "ncx2_loginterval",
    "ncx2_logpdf",
    "ncx2_logsf",
    "normal_logcdf",
    "normal_loginterval",
    "normal_logsf",
]
