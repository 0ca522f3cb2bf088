"""Short versions of the log tails, for `numpy_source` to copy where postselect is not installed."""

from typing import Any

import numpy as np
from scipy import special

NAMES = {
    "Ncx2LogPdf": "ncx2_logpdf",
    "Ncx2LogCdf": "ncx2_logcdf",
    "Ncx2LogSf": "ncx2_logsf",
    "Ncx2LogInterval": "ncx2_loginterval",
    "NcfLogPdf": "ncf_logpdf",
    "NcfLogCdf": "ncf_logcdf",
    "NcfLogSf": "ncf_logsf",
    "NcfLogSlope": "ncf_logslope",
    "NormalLogCdf": "special.log_ndtr",
    "NormalLogInterval": "normal_loginterval",
    "LogAddExp": "np.logaddexp",
    "LogSubExp": "log_sub_exp",
    "marcumq": "marcum_q",
}


def log_sub_exp(a: Any, b: Any) -> Any:
    near = b - a > -1
    return a + np.where(near, np.log(-np.expm1(b - a)), np.log1p(-np.exp(b - a)))


def normal_loginterval(a: Any, b: Any) -> Any:
    a, b = np.where(a + b > 0, -b, a), np.where(a + b > 0, -a, b)
    central = np.log((special.erf(b / np.sqrt(2)) - special.erf(a / np.sqrt(2))) / 2)
    central = np.where(b > 1, np.log1p(-special.ndtr(a) - special.ndtr(-b)), central)
    return np.where(b > -1, central, log_sub_exp(special.log_ndtr(b), special.log_ndtr(a)))


def ncx2_logs(x: Any, df: Any, nc: Any) -> Any:
    """The log density, cdf and survival function, as Poisson mixtures summed in logarithms."""

    def at_point(y: float, a: float, m: float) -> Any:
        if not (0 <= y < np.inf and a > 0 and m >= 0):
            return (-np.inf, 0.0, -np.inf) if y == np.inf else (np.nan,) * 3
        if y + m > 1e7:
            raise ValueError("x + nc is past 2e7, the limit of this series; use postselect")
        j = np.arange(int(max(y, m) + 40 * np.sqrt(max(y, m)) + 100))
        weights = special.xlogy(j, m) - m - special.gammaln(j + 1)
        # Each central tail differs from the next by one of these steps.
        steps = special.xlogy(a + j, y) - y - special.gammaln(a + j + 1)
        first = np.log(special.gammaincc(a, y))
        if first < -600:
            first = a * np.log(y) - y - special.gammaln(a) + np.log(special.hyperu(1, a + 1, y))
        density = special.xlogy(a + j - 1, y) - y - special.gammaln(a + j) - np.log(2)
        below = np.logaddexp.accumulate(steps[::-1])[::-1]
        above = np.logaddexp.accumulate(np.append(first, steps[:-1]))
        pdf, cdf, sf = (special.logsumexp(weights + logs) for logs in (density, below, above))
        return (pdf, cdf, np.log1p(-np.exp(cdf))) if cdf < sf else (pdf, np.log1p(-np.exp(sf)), sf)

    return np.vectorize(at_point, otypes=[float] * 3)(x / 2, df / 2, nc / 2)


def ncx2_logpdf(x: Any, df: Any, nc: Any) -> Any:
    return ncx2_logs(x, df, nc)[0]


def ncx2_logcdf(x: Any, df: Any, nc: Any) -> Any:
    return ncx2_logs(x, df, nc)[1]


def ncx2_logsf(x: Any, df: Any, nc: Any) -> Any:
    return ncx2_logs(x, df, nc)[2]


def ncx2_loginterval(low: Any, high: Any, df: Any, nc: Any) -> Any:
    (_, cdf_low, sf_low), (_, cdf_high, sf_high) = ncx2_logs(low, df, nc), ncx2_logs(high, df, nc)
    return np.where(cdf_high < sf_low, log_sub_exp(cdf_high, cdf_low), log_sub_exp(sf_low, sf_high))


def marcum_q(m: Any, a: Any, b: Any) -> Any:
    return np.exp(ncx2_logsf(b * b, 2 * m, a * a))
