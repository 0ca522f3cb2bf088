"""Where the data can tell a parameter's values apart: a period, a covariate's range, or scales."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.compiled import Compiled
from postselect.symbolic.errors import ConvergenceError
from postselect.symbolic.models.draws import INDEX, VALUE
from postselect.symbolic.models.separable import entries, phases, role

SCALES = np.concatenate([-np.logspace(20, -20, 41), [0], np.logspace(-20, 20, 41)])
MOST_FREQUENCIES = 2**24
DISAGREEMENT = "climbs from different starts do not agree on the highest maximum"


class Unsearchable(ConvergenceError):
    """No search of a reasonable size would give a reason to trust its maximum."""

    def __init__(self, reason: str = "the likelihood has too many local maxima to search") -> None:
        super().__init__(
            reason if "bounds=" in reason else f"{reason}; give the Model bounds= or start="
        )


class Axis:
    """One scalar parameter of `numeric`, as it enters `exprs`."""

    def __init__(
        self, numeric: Compiled, exprs: Sequence[Any], place: int, limits: Array | None = None
    ) -> None:
        self.numeric, self.place = numeric, place
        self.param = numeric.model.blocks[place]
        self.low, self.high = numeric.limits[place] if limits is None else limits
        sizes = {s: int(n) for s, n in numeric.known.items() if s.is_Symbol and _is_size(n)}
        self.exprs = tuple(entries(expr, sizes) for expr in exprs)
        self.role = role(self.exprs, self.param, numeric.model.blocks)
        self.is_bounded = bool(np.isfinite(self.high - self.low))

    def _listed(self, exprs: Sequence[sp.Expr]) -> Callable[..., Array]:
        """From θ (..., d), and perhaps data, to all the values of `exprs` along one last axis."""
        varying = [expr for expr in exprs if expr.has(INDEX, VALUE)]
        numbers = np.array([float(expr) for expr in exprs if expr.is_number])
        others = [expr for expr in exprs if expr not in varying and not expr.is_number]
        functions = [self.numeric.per_draw(varying), self.numeric.per_draw(others)]

        def evaluate(theta: Array, x: Any = 0.0, draws: Any = slice(None)) -> Array:
            parts = [*functions[0](theta, x, draws), *functions[1](theta), numbers]
            shapes = [(*theta.shape[:-1], part.shape[-1]) for part in parts]
            return np.concatenate(list(map(np.broadcast_to, parts, shapes)), axis=-1).real

        return evaluate

    @cached_property
    def rates(self) -> Callable[..., Array]:
        return self._listed(self.role.rates)

    @cached_property
    def roots(self) -> Callable[..., Array]:
        return self._listed(self.role.roots)

    @cached_property
    def steady(self) -> Array:
        """How fast the phases turn that do so at a constant rate."""
        return self._listed(self.role.steady)(np.ones(self.numeric.dimension))

    @cached_property
    def period(self) -> float:
        """Zero if there is none."""
        return common_period(np.abs(self.steady)) if self.role.is_periodic else 0.0

    @cached_property
    def band(self) -> float:
        """The shift that turns all the steady phases alike: the sampling rate. Zero if none."""
        sizes = np.abs(self.steady)
        return common_period(sizes - sizes.min()) if self.is_frequency else 0.0

    @cached_property
    def is_frequency(self) -> bool:
        """Whether it is a factor in phases that differ between observations, and in no others."""
        is_steady = bool(self.role.steady) and self.role.steady == self.role.rates
        return is_steady and np.ptp(np.abs(self.steady)) > 0

    @cached_property
    def is_location(self) -> bool:
        roots = self.role.roots
        is_spread = len(roots) > 2 or any(root.has(INDEX, VALUE) for root in roots)
        return is_spread and not self.is_frequency and not self.period

    def window(self, period: float) -> tuple[float, float]:
        """One period within the limits, as near zero as may be; or else the limits."""
        if period and self.high - self.low > period:
            low = max(self.low, min(-period / 2, self.high - period))
            return low, low + period
        if not self.is_bounded:
            raise Unsearchable(
                f"the likelihood oscillates in {self.param}, with no period to search"
            )
        return self.low, self.high

    def seeds(self, points: Array, x: Any = 0.0) -> Array:
        """(b, s) sorted values that span the range, given the other parameters in `points`."""
        if self.period or self.is_frequency:
            fastest = np.nan_to_num(np.abs(self.rates(points[0], x)), posinf=0).max()
            values = evenly(*self.window(self.period or self.band), 1 / max(fastest, 1e-300), 12)
        elif self.role.rates and not self.is_location and not self.is_bounded:
            values = self._below_nyquist(points[0], x)
        elif self.is_bounded:
            values = np.concatenate([evenly(self.low, self.high, np.inf, 16), SCALES])
        else:
            values = np.concatenate([SCALES, self.low + SCALES[52:], self.high - SCALES[52:]])
        values = np.unique(values[(values > self.low) & (values < self.high)])
        values = np.broadcast_to(values, (len(points), len(values)))
        return self.with_roots(points, values, x) if self.is_location else values

    def candidates(self, points: Array, x: Array) -> Array:
        """(b, s) values to try for each point and its row of the data, with nothing to refine."""
        x = x[:, : self.numeric.size] if sp.Tuple(*self.exprs).has(INDEX) else x
        if not self.is_location:
            fastest = np.nan_to_num(np.abs(self.rates(points[0], x[0])), posinf=0).max()
            values = evenly(*self.window(self.period or self.band), 1 / max(fastest, 1e-300), 12)
            if len(values) * self.numeric.size > 10**8:
                raise Unsearchable
            return np.broadcast_to(values, (len(points), len(values)))
        roots = np.nan_to_num(self.roots(points, x), posinf=0, neginf=0)
        count = min(roots.shape[1], max(17, 10**6 // x.size), 400)
        values = np.quantile(roots, np.linspace(0, 1, count), axis=1).T
        return np.clip(values, *np.nextafter([self.low, self.high], [self.high, self.low]))

    def with_roots(self, points: Array, values: Array, x: Any = 0.0) -> Array:
        """`values` (b, s), with more along and around the covariate's range."""
        roots = np.nan_to_num(self.roots(points, x), posinf=0, neginf=0)
        inside = np.quantile(roots, np.linspace(0, 1, 17), axis=1).T
        beyond = (inside[:, -1:] - inside[:, :1]) * np.array([0.01, 0.1, 0.5, 3])
        found = np.hstack([values, inside, inside[:, :1] - beyond, inside[:, -1:] + beyond])
        is_allowed = (found > self.low) & (found < self.high)
        return np.sort(np.where(is_allowed, found, values[:, :1]), axis=1)

    def _below_nyquist(self, point: Array, x: Any) -> Array:
        """The values at which evenly spaced phases advance by at most half a turn at each step."""
        listed = self._listed(phases(self.exprs, self.param))
        rates = np.abs(self.rates(point, x))
        if np.ptp(rates) == 0:
            return SCALES
        period = common_period(rates - rates.min()) if np.isfinite(rates).all() else 0.0
        if not period:
            self.window(0.0)
        values = np.logspace(-20, 20, 1601)
        values = np.concatenate([-values, values])
        points = np.repeat(point[None], len(values), axis=0)
        points[:, self.place] = values
        ends = np.linspace(0, self.numeric.size - 1, 8).astype(int)
        turns = np.ptp(np.abs(listed(points, np.ravel(x)[0], ends)), axis=1)
        allowed = values[turns <= np.ptp(rates) * period / 2]
        return np.concatenate([allowed[::8], allowed[[0, -1]]]) if len(allowed) else SCALES


def _is_size(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iufO" and value % 1 == 0


def evenly(low: float, high: float, step: float, least: int = 2) -> Array:
    """The midpoints of equal cells no wider than `step`."""
    count = max(np.ceil((high - low) / step - 1e-9), least)
    if not count < MOST_FREQUENCIES:
        raise Unsearchable
    return low + (high - low) * (np.arange(count) + 0.5) / count


def common_period(rates: Array) -> float:
    """The least common period of sinusoids with these rates; zero if they have none."""
    gaps = np.diff(np.unique(np.append(rates, 0)))
    unit = gaps[gaps > 1e-9 * rates.max()].min(initial=np.inf)
    if not np.isfinite(unit):
        return 0.0
    for divisor in range(1, 17):
        # A gap between large rates is coarsely rounded.
        count = rates.max() * divisor / unit
        step = rates.max() / round(count)
        multiples = rates / step
        if abs(count - round(count)) < 1e-2 and np.allclose(
            multiples, np.round(multiples), rtol=1e-12, atol=1e-6
        ):
            return float(2 * np.pi / step)
    return 0.0
