"""The lasso's sums over supports and signs: every one for a few columns, or those that are drawn.

Errors are held in the coordinates of `Truth.lift`: the span of X, then the part of φ outside it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.linalg import sandwich
from postselect.numeric.quantities import Lift, Quantity
from postselect.numeric.selection import bounds, clouds
from postselect.numeric.selection.clouds import SCRAMBLINGS
from postselect.numeric.selection.results import BiasedBound, Bound, RegionBound
from postselect.numeric.selection.solver import SAMPLED, Effort
from postselect.numeric.structures.lasso_orthant import Orthants, uniforms
from postselect.numeric.structures.lasso_selection import DEPENDENT, Faces, distinct, times
from postselect.numeric.structures.supports import Signs, SupportProbabilities, matching
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError
from postselect.symbolic.selection.interpretations import INTERPRETATIONS

if TYPE_CHECKING:
    from postselect.numeric.structures.lasso import Lasso

MAX_LISTED = 5
MAX_CORRECTED = 12
MAX_SAMPLED = 256
SAMPLES = 2**14
LAST_EDGE = -38.0
"""Signs that lie further than this from the truth have a probability that underflows."""
LOG_ERROR, SHARE_ERROR = 0.05, 0.2
"""The relative standard errors that a probability may have, to give its log or to weigh signs."""
MAX_SIGNAL = 1e13
ROUTE: dict[str, Any] = {"method": "sampling", "accuracy": SAMPLED}


def _limit(lasso: "Lasso", most: int, what: str) -> None:
    if lasso.columns > most:
        raise InputError(
            f"for the lasso, {what} is a sum over supports, and is limited to {most} columns, "
            f"but X has {lasso.columns}; estimate, infer and simulate have no such limit"
        )


def _pooled(replicas: Any) -> Quantity:
    return Quantity(np.mean(replicas, axis=0), replicas)


def _in_each_scrambling(patterns: Array) -> tuple[Array, Array]:
    return patterns.repeat(SCRAMBLINGS, axis=0), np.tile(np.arange(SCRAMBLINGS), len(patterns))


def _resolved(logs: Array, tolerance: float) -> tuple[float, Array]:
    """From (signs, scramblings) log probabilities: the log of the pooled sum, and each over it."""
    pooled = np.logaddexp.reduce(logs.ravel(), initial=-np.inf) - np.log(SCRAMBLINGS)
    if pooled > -np.inf:
        ratios = np.exp(logs - pooled)
        if _pooled(ratios.sum(axis=0)).se <= tolerance:
            return pooled, ratios
    raise ConvergenceError(
        "this support is too unlikely here for the samples to resolve; raise samples=, or ask "
        "for one choice of signs with .signed[signs]"
    )


class Law(NamedTuple):
    """Of u, the lasso's coefficients over `scale`: N(mean, R), and what u > 0 does to that."""

    faces: Faces
    orthants: Orthants
    scale: Array
    points: Array
    mean: Array
    log_p: Array
    shift: Array
    cov: Array


class NeverSelected(DerivationError):
    """The support has probability zero at every φ."""


class Truth:
    """The lasso at φ. Its `patterns` are rows of signs, each with a weight in one scrambling."""

    def __init__(self, lasso: "Lasso", phi: Array, effort: Effort) -> None:
        effort.refuse_digits()
        _limit(lasso, MAX_SAMPLED, "a probability, a risk or a bound")
        if np.abs(phi).max() > MAX_SIGNAL * lasso.sigma:
            raise InputError(
                f"phi is more than {MAX_SIGNAL:g} sigma in size, so rounding would hide the "
                "noise; check its units"
            )
        self.lasso, self.selection, self.effort = lasso, lasso.selection, effort
        usual = SAMPLES if lasso.columns <= MAX_CORRECTED else clouds.PILOT
        self.samples = effort.samples or usual
        self.z = phi @ self.selection.basis
        self.lift = Lift.along(np.c_[self.selection.basis, self.selection.basis @ self.z - phi])
        self.is_listed = _is_listed(lasso)

    def _rng(self, use: int) -> np.random.Generator:
        return np.random.default_rng([self.effort.seed, use])

    @cached_property
    def points(self) -> Array:
        count = self.samples // SCRAMBLINGS if self.is_listed else max(512, self.samples // 128)
        return uniforms(count, min(self.lasso.columns, len(self.z)), self._rng(1))

    @cached_property
    def draws(self) -> tuple[Array, Array]:
        """Data, scrambling after scrambling, and their signs."""
        clouds.check_size(self.samples, self.lasso.columns)
        noise = clouds.sobol_normals(self.samples, len(self.z), self._rng(2))
        z = self.z + self.lasso.sigma * noise
        return z, self.selection.signs(z)

    def _laws(self, signs: Array, scrambling: Array) -> Iterator[Law]:
        for faces in self.selection.faces(signs, self.points.shape[1]):
            orthants, scale = self.lasso.orthants(faces)
            mean = self.lasso.shrunk(faces, self.z) / scale
            points = self.points[scrambling[faces.rows], :, : mean.shape[1]]
            yield Law(faces, orthants, scale, points, mean, *orthants.law(mean, points))

    def _log_chances(self, patterns: Array) -> Array:
        """(patterns, scramblings)."""
        logs = np.concatenate([self.lasso.log_quiet(s, self.z, self.points) for s in patterns])
        for law in self._laws(*_in_each_scrambling(patterns)):
            logs[law.faces.rows] += law.log_p
        return logs.reshape(-1, SCRAMBLINGS)

    def _choices(self, key: Any) -> tuple[Array, Array]:
        """The rows of signs that a key stands for, and each one's log probability by scrambling.

        They are integrated where they are few, as draws would miss the signs of a rare support.
        """
        active = np.flatnonzero(key)
        if np.linalg.matrix_rank(self.selection.unit[:, active], DEPENDENT) < len(active):
            raise NeverSelected("the columns of this support are dependent; it is never selected")
        if isinstance(key, Signs) or len(active) <= MAX_LISTED:
            each = [(s,) if isinstance(key, Signs) or not s else (-1, 1) for s in map(int, key)]
            patterns = np.array(list(product(*each)), dtype=np.int8)
            return patterns, self._log_chances(patterns)
        signs, scrambling, weights = self.patterns
        rows = matching(signs, key)
        patterns, which = distinct(signs[rows])
        logs = np.full((len(patterns), SCRAMBLINGS), -np.inf)
        logs[which, scrambling[rows]] = np.log(weights[rows])
        return patterns, logs

    def log_chance(self, key: Any) -> Array:
        """Pooled, and then in each scrambling, to first order."""
        pooled, ratios = _resolved(self._choices(key)[1], LOG_ERROR)
        return np.r_[pooled, pooled + ratios.sum(axis=0) - 1]

    @cached_property
    def patterns(self) -> tuple[Array, Array, Array]:
        """Signs, scramblings and weights."""
        if not self.is_listed:
            seen, which = distinct(self.draws[1])
            scrambling = np.arange(self.samples) * SCRAMBLINGS // self.samples
            pairs, counts = np.unique(which * SCRAMBLINGS + scrambling, return_counts=True)
            weights = counts * SCRAMBLINGS / self.samples
            return seen[pairs // SCRAMBLINGS], pairs % SCRAMBLINGS, weights
        every = np.array(list(product((-1, 0, 1), repeat=self.lasso.columns)), dtype=np.int8)
        near = np.zeros(len(every), dtype=bool)
        for faces in self.selection.faces(every):
            mean = self.lasso.shrunk(faces, self.z) / self.lasso.orthants(faces)[1]
            near[faces.rows] = (mean > LAST_EDGE).all(axis=1)
        logs = self._log_chances(every[near])
        weights, kept = np.exp(logs), logs.min(axis=1) > -700
        weights /= weights.sum(axis=0)
        return *_in_each_scrambling(every[near][kept]), weights[kept].ravel()

    @cached_property
    def probabilities(self) -> SupportProbabilities:
        signs, scrambling, weights = self.patterns
        by_support = self.lasso.per_candidate
        resolution = 0.0 if self.is_listed else 1 / self.samples

        def chance(rows: Array) -> Quantity:
            return _pooled(np.bincount(scrambling, weights * rows, SCRAMBLINGS))

        def log(key: Any) -> float:
            if value[key] > 1e-290 and se[key] <= LOG_ERROR * value[key]:
                return float(np.log(value[key]))
            try:
                return float(self.log_chance(key)[0])
            except NeverSelected:
                return -np.inf

        value = by_support(lambda key: chance(matching(signs, key)).value)
        se = by_support(lambda key: max(chance(matching(signs, key)).se, resolution))
        inclusion = _pooled(np.transpose([chance(column != 0).replicas for column in signs.T]))
        return SupportProbabilities(
            value,
            by_support(log),
            inclusion.value,
            se=se,
            inclusion_se=np.maximum(inclusion.se, resolution),
            mean_inclusion_se=max(inclusion.map(np.mean).se, resolution),
            **ROUTE,
        )

    def _parts(
        self, signs: Array, scrambling: Array, interpretation: str
    ) -> Iterator[tuple[Faces, Array, Array, Array, Array]]:
        """ϑ, A, B and the MCRB for each row."""
        floors = None
        if interpretation == "normalized":
            count = self.points.shape[1] if self.is_listed else 64
            floors = self.lasso.log_floors(signs, count, self._rng(3))
            floors = floors[np.arange(len(signs)), scrambling, None]
        for faces, orthants, scale, points, mean, _, shift, cov in self._laws(signs, scrambling):
            # The Hessian and the score's covariance are in η, whose score is u less its mean.
            hessian = -orthants.R
            if interpretation == "selective":  # The model is right about u, so it is its own limit.
                shift, hessian = 0 * shift, -cov
            elif floors is not None and mean.size:
                change, bend = orthants.fit(mean + shift, floors[faces.rows], points[:, None])
                shift, hessian = shift + change[:, 0], bend[:, 0]
            if not np.isfinite(shift).all():
                raise ConvergenceError("a pseudo-true vector was not reached; raise samples=")
            to_eta, to_theta = orthants.Q / scale[:, None], orthants.R * scale[..., None]
            A, B = (to_eta.mT @ part @ to_eta for part in (hessian, cov))
            mcrb = to_theta @ sandwich(hessian, cov) @ to_theta.mT
            yield faces, faces.refit(self.z) + scale * shift, A, B, mcrb

    def region(self, key: Any, interpretation: str) -> RegionBound:
        """A mask averages over its signs, and the spread of their ϑ counts as error."""
        patterns, logs = self._choices(key)
        is_single = isinstance(key, Signs) or not key.any()
        ratios = np.ones(logs.shape) if is_single else _resolved(logs, SHARE_ERROR)[1]
        seen = ratios.max(axis=1) > 1e-16
        patterns, ratios = patterns[seen], ratios[seen]
        # Each scrambling's shares, to first order, as some may not have seen the support at all.
        shares = ratios + ratios.mean(axis=1, keepdims=True) * (1 - ratios.sum(axis=0))
        every = _in_each_scrambling(patterns)
        theta, A, B, mcrb = (
            np.concatenate(part).reshape(*shares.shape, *part[0].shape[1:])
            for part in list(zip(*self._parts(*every, interpretation), strict=True))[1:]
        )
        gap = theta - np.einsum("ps,psi->si", shares, theta)
        spread = gap[..., None] * gap[..., None, :]
        found = {"pseudo_true": theta, "A": A, "B": B + A @ spread @ A, "mcrb": mcrb + spread}
        parts = {
            name: _pooled(np.einsum("ps,ps...->s...", shares, part)) for name, part in found.items()
        }
        return RegionBound(parts=parts, **ROUTE)

    def _errors(self, fitted: Array) -> Array:
        return np.c_[fitted - self.z, np.ones(len(fitted))]

    def by_patterns(self, interpretation: str) -> tuple[Quantity, Quantity]:
        """(63), and the bias that goes with it."""
        (signs, scrambling, weights), size = self.patterns, len(self.z) + 1
        matrix, bias = np.zeros((SCRAMBLINGS, size, size)), np.zeros((SCRAMBLINGS, size))
        for faces, theta, _, _, mcrb in self._parts(signs, scrambling, interpretation):
            X = faces.Q @ faces.R
            errors = self._errors(times(X, theta))
            terms = errors[:, None] * errors[..., None]
            terms[:, :-1, :-1] += X @ mcrb @ X.mT
            shares = np.eye(SCRAMBLINGS)[:, scrambling[faces.rows]] * weights[faces.rows]
            matrix += np.tensordot(shares, terms, 1)
            bias += shares @ errors
        return _pooled(matrix), _pooled(bias)

    def by_draws(self, interpretation: str, as_bound: bool) -> tuple[Quantity, Quantity]:
        """The MSE or the biased bound, and the bias."""
        z, signs = self.draws
        theta = self.lasso.fit(z, signs, interpretation, replace(self.effort, rough=True))[0]
        if not np.isfinite(theta).all():
            raise ConvergenceError("some draws have no MSNL estimate; simulate counts such trials")
        errors = self._errors(theta @ self.selection.X.T)
        grouped = errors.reshape(SCRAMBLINGS, -1, errors.shape[1])
        matrix = grouped.mT @ grouped / grouped.shape[1]
        if as_bound:
            matrix -= self._unexplained(z - self.z, errors, distinct(signs)[1])
        return _pooled(matrix), _pooled(grouped.mean(axis=1))

    def _unexplained(self, score: Array, errors: Array, which: Array) -> Array:
        """By scrambling, the part of the MSE that no affine function of the score accounts for."""
        rest = np.zeros_like(errors)
        for pattern in range(which.max() + 1):
            rows = np.flatnonzero(which == pattern)
            regressors = np.c_[score[rows] / self.lasso.sigma, np.ones(len(rows))]
            fit, _, rank, _ = np.linalg.lstsq(regressors, errors[rows])
            if len(rows) > rank:
                rest[rows] = (errors[rows] - regressors @ fit) * (1 - rank / len(rows)) ** -0.5
        grouped = rest.reshape(SCRAMBLINGS, -1, rest.shape[1])
        return grouped.mT @ grouped / grouped.shape[1]

    def require_reach(self, trace: float) -> None:
        """Where the draws hardly ever select a column, those that would may be all the error."""
        lengths = self.selection.lengths
        shortest = lengths[lengths > 0].min(initial=np.inf)
        largest = (self.lasso.penalty / shortest + self.lasso.sigma) ** 2
        hits = int(self.draws[1].any(axis=1).sum())
        if hits < SCRAMBLINGS and 3 * largest / self.samples > 0.01 * trace:
            raise ConvergenceError(
                f"only {hits} of {self.samples:,} draws select any column, too few for a result; "
                "raise samples="
            )


def total(kind: type, lasso: "Lasso", phi: Array, interpretation: str, effort: Effort) -> Any:
    if interpretation != "naive":
        what = f"the {interpretation} bound" if kind is Bound else "the risk of MSNL"
        _limit(lasso, MAX_CORRECTED, what)
        if kind is BiasedBound:
            _limit(lasso, MAX_LISTED, "the biased bound of MSNL")

    def compute(effort: Effort) -> Any:
        truth = Truth(lasso, phi, effort)
        listed = _is_exhaustive(kind, lasso, interpretation)
        if listed or (kind is Bound and interpretation != "naive"):
            matrix, bias = truth.by_patterns(interpretation)
        else:
            as_bound = kind is BiasedBound and interpretation != "naive"
            matrix, bias = truth.by_draws(interpretation, as_bound)
        if not listed:
            truth.require_reach(truth.lift.trace(matrix.value))
        fields: dict[str, Any] = {"estimator": INTERPRETATIONS[interpretation]}
        if kind is Bound:
            models = lasso.per_candidate(lambda key: truth.region(key, interpretation))
            fields = {
                "interpretation": interpretation,
                "probabilities": truth.probabilities,
                "models": models,
            }
        parts = {"matrix": matrix, "bias": bias}
        return kind(parts=parts, lift=truth.lift, **fields, **ROUTE)

    if lasso.columns > MAX_CORRECTED:
        return compute(effort)
    if effort.samples is None and not _is_exhaustive(kind, lasso, interpretation):
        pilot = Truth(lasso, phi, Effort(samples=clouds.PILOT))
        # Draws that select nothing cost little, so take many where the others are rare.
        if pilot.draws[1].any(axis=1).mean() < 0.02:
            return compute(replace(effort, samples=2**19))
    return bounds.refined(compute, effort, SAMPLES, lasso.columns)


def _is_exhaustive(kind: type, lasso: "Lasso", interpretation: str) -> bool:
    """MSL is affine on each region, so its MSE is both the naive bound and its biased bound."""
    return _is_listed(lasso) and (kind is Bound or interpretation == "naive")


def _is_listed(lasso: "Lasso") -> bool:
    return lasso.columns <= MAX_LISTED and lasso.has_full_rank
