"""Smoothing a series, with a bandwidth that Lepski's rule chooses at each point."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from postselect.numeric import local_linear
from postselect.numeric.arrays import Array, as_array, is_masked, positive_number
from postselect.numeric.report import Report
from postselect.symbolic.errors import InputError, LimitError

MIN_POINTS = 5
MAX_POINTS = 2_000_000
MAX_SIGMA_RATIO = 1000
DAY = np.timedelta64(1, "D")


@dataclass(frozen=True, repr=False, eq=False)
class Smooth(Report):
    """A local linear fit at the points `at`, and the half-width of its window at each of them."""

    at: Array
    estimate: Array
    bandwidth: Array
    """In the units of t, or in days if t holds dates."""
    sigma: float | Array
    constant: float
    note: str
    t: Array
    y: Array

    shown = ("at", "estimate", "bandwidth", "sigma", "constant", "note")

    def plot(self, axes: Any = None) -> Any:
        """Draw the fit and the bandwidths, on a new figure or a pair of axes; return the figure."""
        if axes is None:
            import matplotlib.pyplot as plt

            shape: dict[str, Any] = {"sharex": True, "height_ratios": [5, 2], "figsize": (8, 5)}
            axes = plt.subplots(2, layout="constrained", **shape)[1]
        fit, widths = axes
        order, many = np.argsort(self.at), len(self.t) > 2000
        style = {"color": "#0072B2", "marker": "." if len(order) < 20 else None}
        fit.plot(self.t, self.y, ".", color="0.65", ms=1 if many else 4, rasterized=many)
        fit.plot(self.at[order], self.estimate[order], lw=1.5, **style)
        fit.legend(["data", "fit"])
        widths.semilogy(self.at[order], self.bandwidth[order], lw=1, drawstyle="steps-mid", **style)
        fit.set_ylabel("y")
        widths.set(xlabel="t", ylabel="bandwidth" + " (days)" * (self.t.dtype.kind == "M"))
        widths.yaxis.set_minor_formatter("")
        low, high = np.log10([self.bandwidth.min() / 1.2, self.bandwidth.max() * 1.2])
        widths.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
        return fit.figure


def smooth(
    t: Any, y: Any, at: Any = None, sigma: Any = None, *, constant: float | None = None
) -> Smooth:
    """Fit y against t at the points `at`, which are t by default.

    The times may be numbers or dates, in any order, uneven or tied. `sigma` is the noise's standard
    deviation, or one for each point, and is estimated if it is not given. `constant` is how many
    standard deviations two fits may differ by, and is chosen by leave-one-out if it is not given.
    """
    if hasattr(t, "iloc") and hasattr(y, "iloc") and not t.index.equals(y.index):
        raise InputError("t and y have different indexes; align them, or pass their .to_numpy()")
    t, y = _times(t, "t"), _column(y, "y")
    at = t if at is None else _times(at, "at")
    if len(t) != len(y):
        raise InputError(f"t has {len(t)} entries and y has {len(y)}; give one time for each value")
    if len(t) < MIN_POINTS or len(np.unique(t)) < 3:
        raise InputError(f"give at least {MIN_POINTS} points, at 3 or more different times")
    if max(len(t), len(at)) > MAX_POINTS:
        raise LimitError(
            f"the limit is {MAX_POINTS:,} points; average neighbours, or split the series"
        )
    if at.dtype.kind != t.dtype.kind:
        raise InputError("give t and at both as dates, or both as numbers")
    unit = DAY if t.dtype.kind == "M" else 1.0
    span = np.ptp(t) / unit
    times, points = ((own - t.min()) / unit / span for own in (t, at))
    if (np.abs(points - 0.5) > 0.5 + local_linear.REACH).any():
        raise InputError(
            f"at lies far outside the times, which run from {t.min()} to {t.max()}; check its units"
        )

    order, centre = np.argsort(times, kind="stable"), np.median(y)
    scale = np.abs(y - centre).max() or 1.0
    times, values = times[order], (y[order] - centre) / scale
    notes = []
    if sigma is None:
        # Data with no noise still have rounding, which must not read as a difference.
        sigma = scale * max(local_linear.noise_sd(times, values), 1e-9)
        notes.append("σ was estimated from neighbouring points")
    sd = _noise(sigma, len(y))
    if not 1e-100 < sd.min() / scale < 1e100:
        raise LimitError(
            "sigma must be within a factor of 1e100 of the range of y; check its units"
        )
    weight = np.broadcast_to((sd.min() / sd) ** 2, len(y))[order]
    series = local_linear.Series(times, values * (scale / sd.min()), weight)
    h = local_linear.bandwidths(times)
    if constant is None:
        constant = local_linear.calibrate(series, h)
        notes.append("the constant was chosen by leave-one-out")
    constant = positive_number(constant, "constant")
    distinct, place = np.unique(points, return_inverse=True)
    estimate, index = local_linear.smooth(series, h, distinct, constant)
    note = "; ".join([*notes, "Lepski's guarantee does not cover this fit"])
    noise = sd if len(sd) > 1 else float(sd[0])
    fitted = centre + sd.min() * estimate[place]
    return Smooth(at, fitted, span * h[index[place]], noise, constant, note, t, y)


def _column(value: Any, name: str) -> Array:
    array = as_array(value, name)
    if array.size != max(array.shape, default=1) or not array.size:
        raise InputError(f"{name} has shape {array.shape}; give a vector")
    return array.flatten()


def _times(value: Any, name: str) -> Array:
    listed = (
        isinstance(value, list | tuple) and value and isinstance(value[0], date | np.datetime64)
    )
    if not (listed or getattr(getattr(value, "dtype", None), "kind", "") == "M") or is_masked(
        value
    ):
        return _column(value, name)
    # Nanoseconds would overflow past three centuries, and months have no fixed length.
    dates = np.array(value, "datetime64[us]").flatten()
    if np.isnat(dates).any() or not dates.size:
        raise InputError(f"{name} has missing dates; remove those points")
    return dates


def _noise(sigma: Any, size: int) -> Array:
    sd = _column(sigma, "sigma")
    if len(sd) not in (1, size) or sd.min() <= 0:
        raise InputError(f"sigma must be one positive number, or {size} of them")
    if sd.max() > MAX_SIGMA_RATIO * sd.min():
        raise LimitError(
            f"sigma varies more than {MAX_SIGMA_RATIO:,}-fold; drop the noisiest points"
        )
    return sd
