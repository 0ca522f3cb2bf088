"""Inference on a normal mean after selection, where σ is estimated with ν degrees of freedom.

Offsets s from the estimate, and the mean m that is tested, are in standard errors. Given
(s − m)² + RSS, the data lie on an arc on which the RSS is ν + 2ms − s², and s has a density
proportional to RSS^(ν/2 − 1): Student's t, truncated to where the selection stays the same.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betaln, stdtr, stdtrit

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Pieces, Region, Rss
from postselect.numeric.inference.targets import Targets, blocks
from postselect.numeric.inference.truncated import FARTHEST, solve_odds
from postselect.numeric.routes import Route
from postselect.symbolic.errors import ConvergenceError

SIDES = np.array([-1.0, 0.0, 1.0])
_OUTWARD = np.r_[np.arange(0.1, 5, 0.1), np.arange(5, 8, 0.5), np.arange(8, 36, 2.0)]
SCAN = np.r_[-_OUTWARD[::-1], 0, _OUTWARD]
"""The values of asinh m that are tested, where the pivot need not be monotone."""
SCAN_CAVEAT = (
    "limits are the hull of the values that a scan accepts, which can miss a short detached run"
)
NEARLY, CLOSER = 0.5, 32
NARROW = 1e-2
"""Where the log density changes by less, quadrature beats a difference of two tails."""
NODES, WEIGHTS = np.polynomial.legendre.leggauss(3)
ENDLESS = 1e300


def is_monotone(targets: Targets, region: Region) -> bool:
    """From ν = 2 on, a larger m raises the density above the estimate and lowers it below."""
    return isinstance(region, Pieces) and (targets.df or 0) >= 2


def route_of(route: Route, groups: Sequence[tuple[Targets, Region]]) -> Route:
    """From that of the truncated normal on the same region."""
    caveats = route.caveat, SCAN_CAVEAT * (not all(is_monotone(*group) for group in groups))
    method = route.method.replace("truncated normal", "truncated t")
    return replace(route, method=method, caveat="; ".join(filter(None, caveats))).plus(1e-10)


def limits_and_p_value(
    groups: Sequence[tuple[Targets, Region]], level: float
) -> tuple[Array, Array]:
    """As for the truncated normal, for all the groups' targets in order."""
    df, tail = groups[0][0].df or 0, (1 - level) / 2
    wanted = SIDES * (math.log1p(-tail) - math.log(tail))
    with np.errstate(all="ignore"):
        if all(is_monotone(*group) for group in groups):
            pieces = Pieces.joined([_in_errors(*group) for group in groups])
            null = np.concatenate([(-t.estimate / t.error).ravel() for t, _ in groups])
            found = [
                _monotone(Pieces(*(ends[rows] for ends in pieces)), null[rows], df, wanted, tail)
                for rows in blocks(np.arange(len(null)), 128 * pieces.lower.shape[1])
            ]
        else:
            found = [
                _scanned(targets, region, rows, wanted)
                for targets, region in groups
                if (count := targets.estimate.shape[1])
                for rows in blocks(np.arange(len(targets.rows)), 8 * len(SCAN) * count**2)
            ]
    limits = np.concatenate([np.empty((0, 3)), *(limits for limits, _ in found)])
    at_null = np.concatenate([[], *(odds for _, odds in found)])
    return limits, math.log(2) - np.logaddexp(0, np.abs(at_null))


def _in_errors(
    targets: Targets, region: Region, rows: Array | slice = slice(None), m: Array | float = 0
) -> Pieces:
    """Some rows' pieces, in standard errors, when (rows, t) means m are tested."""
    shape = targets.estimate.shape
    scale = np.broadcast_to(targets.scale, (shape[0], 1))[rows]
    if isinstance(region, Pieces):
        ends = [part.reshape(*shape, part.shape[-1])[rows] for part in region]
    else:
        moved = region(np.asarray(rows), Rss(scale**2 * (targets.df or 0), 2 * m * scale))
        ends = [part.reshape(len(scale), shape[1], part.shape[-1]) for part in moved]
    return Pieces(*(part / scale[..., None] for part in ends))


def _monotone(
    pieces: Pieces, null: Array, df: float, wanted: Array, tail: float
) -> tuple[Array, Array]:
    def odds(m: Array, rows: Array) -> Array:
        return log_odds(Pieces(pieces.lower[rows], pieces.upper[rows]), m, df)

    held = pieces.lower < pieces.upper
    rows = np.flatnonzero((held & (pieces.lower < 0)).any(1) & (held & (pieces.upper > 0)).any(1))
    limits, at_null = np.tile([-np.inf, np.nan, np.inf], (len(null), 1)), np.zeros(len(null))
    if len(rows):
        guess = np.tile(SIDES * -stdtrit(df, tail), len(rows))
        roots = solve_odds(odds, rows.repeat(3), np.tile(wanted, len(rows)), guess)
        limits[rows], at_null[rows] = roots.reshape(-1, 3), odds(null[rows], rows)
    return limits, at_null


def _scanned(targets: Targets, region: Region, rows: Array, wanted: Array) -> tuple[Array, Array]:
    """The outermost means that are accepted, and the nearest at which the pivot is one half."""

    def odds(y: Array, among: Array) -> Array:
        m = np.sinh(y)
        return np.arcsinh(log_odds(_in_errors(targets, region, among, m), m, targets.df or 0))

    def over(grid: Array) -> Array:
        return odds(grid.reshape(-1, grid.shape[2]), np.tile(rows, len(grid))).reshape(grid.shape)

    null = np.arcsinh(-targets.estimate[rows] / targets.error[rows])
    # Zero is always tested, so that the interval holds it whenever the p-value accepts it.
    grid = np.concatenate([np.broadcast_to(SCAN[:, None, None], (len(SCAN), *null.shape)), [null]])
    values = over(grid)
    at_null, is_tied = np.sinh(values[-1]), np.abs(values[len(_OUTWARD)]) > math.asinh(ENDLESS / 2)
    closer = _doubtful(np.abs(np.sinh(values[:-1])) - wanted[-1])
    grid, values = np.r_[grid, closer], np.r_[values, over(closer)]
    order = np.argsort(grid, axis=0)
    grid, values = (np.take_along_axis(part, order, axis=0) for part in (grid, values))

    most = math.asinh(wanted[-1])
    goal = np.stack([most * np.sign(values[0]), 0 * null, most * np.sign(values[-1])])
    crosses = np.diff(values > goal[:, None], axis=1)
    distance = np.where(crosses[1], np.abs(grid[1:] + grid[:-1]), np.inf)
    last = len(grid) - 2 - crosses[2, ::-1].argmax(axis=0)
    cell = np.stack([crosses[0].argmax(axis=0), distance.argmin(axis=0), last])
    is_open = np.abs([values[0], values[0] + np.inf, values[-1]]) <= most
    is_found = crosses.any(axis=1) & ~is_open & ~is_tied

    low, high = (np.take_along_axis(grid, cell + step, axis=0) for step in (0, 1))
    roots = _roots(odds, np.tile(rows, 3), low, high, goal, is_found)
    beyond = np.where(is_tied, np.nan, np.copysign(np.inf, -values[len(grid) // 2]))
    otherwise = np.stack([np.full(null.shape, -np.inf), beyond, np.full(null.shape, np.inf)])
    limits = np.where(is_found, np.sinh(roots), otherwise)
    return limits.reshape(3, -1).T, np.where(is_tied, 0, at_null).ravel()


def _doubtful(excess: Array) -> Array:
    """More points beyond each limit, as far as the scan's log odds are nearly accepted."""
    points = []
    for side in (1, -1):
        near, inside = ((excess[::side] <= most).argmax(axis=0) for most in (NEARLY, 0))
        points.append(side * np.linspace(SCAN[(near - 1).clip(min=0)], SCAN[inside], CLOSER))
    return np.concatenate(points)


def _roots(
    odds: Callable[[Array, Array], Array],
    rows: Array,
    low: Array,
    high: Array,
    goal: Array,
    wanted: Array,
) -> Array:
    """Where the odds meet each wanted goal, within its bracket. A row's targets go together."""
    from scipy.optimize.elementwise import find_root

    at, places = low.reshape(len(rows), -1).copy(), np.flatnonzero(wanted)

    def miss(y: Array, place: Array) -> Array:
        at.flat[place] = y
        among, which = np.unique(place // at.shape[1], return_inverse=True)
        return odds(at[among], rows[among])[which, place % at.shape[1]] - goal.flat[place]

    if len(places):
        bracket, within = (low.flat[places], high.flat[places]), {"xatol": 1e-12, "fatol": 1e-12}
        found = find_root(miss, bracket, args=(places,), tolerances=within)
        if not found.success.all():
            raise ConvergenceError("a limit of the truncated t interval was not found")
        at.flat[places] = found.x
    return at.reshape(low.shape)


def log_odds(pieces: Pieces, m: Array, df: float) -> Array:
    """log P(S > 0) − log P(S < 0) on the arc, within the (..., pieces)."""
    m = m.clip(-FARTHEST, FARTHEST)[..., None]
    above = _log_side(pieces.lower, pieces.upper, m, df)
    below = _log_side(-pieces.upper, -pieces.lower, -m, df)
    return np.nan_to_num(above - below, posinf=ENDLESS, neginf=-ENDLESS)


def _log_side(lower: Array, upper: Array, m: Array, df: float) -> Array:
    """log ∫ (RSS/ν)^(ν/2 − 1) ds over the pieces' parts at positive offsets."""
    radius = np.hypot(m, math.sqrt(df))
    end = np.where(m > 0, radius + m, df / (radius - m))
    lower, upper, m, end = np.broadcast_arrays(lower.clip(min=0), np.minimum(upper, end), m, end)
    logs, held = np.full(lower.shape, -np.inf), lower < upper
    logs[held] = _log_mass(lower[held], upper[held], m[held], (upper == end)[held], df)
    return np.logaddexp.reduce(logs, axis=-1)


def _log_rss(s: Array, m: Array, df: float) -> Array:
    """Of the RSS over ν."""
    return np.log1p((s * (2 * m - s) / df).clip(min=-1))


def _log_mass(a: Array, b: Array, m: Array, to_end: Array, df: float) -> Array:
    ends = np.stack([a, b])
    log_rss = _log_rss(ends, m, df)
    log_rss[1, to_end] = -np.inf
    log_radius = np.log1p(m**2 / df)  # Of its square, over ν.
    whole = betaln(df / 2, 0.5) + math.log(df) / 2 + (df - 1) / 2 * log_radius
    t = np.abs(ends - m) * np.exp(-log_rss / 2)
    tails = np.log(stdtr(df, -t)) + whole
    # Far out, the two terms of that sum would cancel, or the tail underflow.
    if (far := (t > 8) & (log_rss > -np.inf)).any():
        gap, own = np.abs(ends - m)[far], log_rss[far]
        radius = np.broadcast_to(log_radius, far.shape)[far]
        fraction = _fraction(df / 2, np.exp(own - radius))
        tails[far] = df / 2 * own - radius + np.log(gap * fraction / df)
    near, other = tails.max(axis=0), tails.min(axis=0)
    mass = near + np.log(-np.expm1(other - near))
    across = whole + np.log1p(-np.exp(tails - whole).sum(axis=0))
    mass = np.where((a < m) & (m < b), across, mass)
    steepest = np.max((np.abs(ends - m) + (b - a)) * np.exp(-log_rss), axis=0) + 1e-300
    if (narrow := (b - a) * steepest < NARROW).any():
        half = (b - a)[narrow] / 2
        logs = (df / 2 - 1) * _log_rss(a[narrow] + half * (1 + NODES[:, None]), m[narrow], df)
        mass[narrow] = logs[1] + np.log(half * (WEIGHTS @ np.exp(logs - logs[1])))
    return np.nan_to_num(mass, nan=-np.inf, neginf=-np.inf)


def _fraction(a: float, x: Array) -> Array:
    """The continued fraction of the incomplete beta function I_x(a, ½), for t > 8."""
    rest = np.ones_like(x)
    for n in range(12, -1, -1):
        even = (n + 1) * (-0.5 - n) / ((a + 2 * n + 1) * (a + 2 * n + 2))
        odd = -(a + n) * (a + n + 0.5) / ((a + 2 * n) * (a + 2 * n + 1))
        rest = 1 + odd * x / (1 + even * x / rest)
    return 1 / rest
