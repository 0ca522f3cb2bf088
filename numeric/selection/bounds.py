"""Pseudo-true vectors, A, B, the k-th PS-MCRB (58) and the total (63), for any interpretation."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from postselect.numeric.arrays import Array, exp, is_exact, to_mpmath, working_digits
from postselect.numeric.linalg import sandwich, solve
from postselect.numeric.models.information import Evaluation, evaluate
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import NUDGE, Lookup, Probabilities, Quantity
from postselect.numeric.selection import clouds, formulas
from postselect.numeric.selection.conditional import Law, MomentLaw, PointLaw, SampledTruth
from postselect.numeric.selection.fits import fit
from postselect.numeric.selection.regions import Probability, Region, flat, square
from postselect.numeric.selection.results import Bound, RegionBound, Total
from postselect.numeric.selection.solver import SAMPLED, TARGET_ERROR, Effort
from postselect.symbolic.errors import ConvergenceError, DerivationError
from postselect.symbolic.selection.interpretations import has_affine_score

if TYPE_CHECKING:
    from postselect.numeric.selection.spine import Spine

T = TypeVar("T", bound=Total)

PARTS = ("pseudo_true", "A", "B", "mcrb")
FAR_TAIL = -30.0
"""Below this log p_k, conditional moments lose digits in float64, and go through mpmath."""
UNDERFLOW = -745.0
MAY_OMIT = np.log(1e-4)
"""A sampled region less likely than this may be left out, with a note, if it cannot be resolved."""


class BarelyReached(ConvergenceError):
    """More samples may resolve the region."""


class Conditioning:
    """The truth at φ: each region's probability, and the law of the data given that region."""

    def __init__(self, spine: "Spine", phi: Array, effort: Effort) -> None:
        self.spine, self.phi, self.effort = spine, phi, effort
        self.samples = effort.samples or clouds.default_samples(spine.size)

    @cached_property
    def sampled(self) -> SampledTruth:
        self.effort.refuse_digits()
        spine = self.spine
        return SampledTruth(spine.truth, self.phi, spine.select, self.samples, self.effort.seed)

    @cached_property
    def log_p(self) -> Quantity:
        spine = self.spine
        if spine.rule.is_exact:
            return Quantity(np.concatenate([p.value(self.phi[None]) for p in spine.true_log_p]))
        found = [self.sampled.cloud(k) for k in range(spine.count)]
        logs = np.array([cloud.log_masses() for cloud in found]).T
        # Rare regions are sampled apart, so the estimates do not add up to one by themselves.
        return Quantity.gather(list(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)))

    @property
    def probabilities(self) -> Probabilities:
        return Probabilities.from_logs(self.log_p, 1 / self.samples)

    def is_exact(self, k: int) -> bool:
        model = self.spine.candidates[k].model
        return self.spine.free_truth is not None and has_affine_score(model)

    @cached_property
    def conventional(self) -> Evaluation | None:
        """The MCRB (6), where one candidate is always selected and that saves sampling."""
        spine = self.spine
        if not spine.rule.is_exact:
            return None
        possible = np.flatnonzero(self.log_p.value > -np.inf).tolist()
        if len(possible) != 1 or self.is_exact(possible[0]):
            return None
        model, truth = spine.regions[possible[0]].model, spine.truth
        parts = np.split(self.phi, np.cumsum(truth.widths)[:-1])
        values = model.values | {
            block: part[0] if block.is_Symbol else part
            for block, part in zip(truth.model.blocks, parts, strict=True)
        }
        if model.dimension:
            with suppress(DerivationError, ConvergenceError):
                found = evaluate(model.model, truth.model, None, values, self.effort.dps)
                return None if "sampling" in found.method else found
        return None

    def route(self, sampled: bool) -> dict[str, Any]:
        described = route(self.spine, sampled, self.effort)
        if (found := self.conventional) is not None:
            described |= {"method": found.method, "accuracy": f"about {found.accuracy:.0e}"}
        return described

    def laws(self, k: int) -> Sequence[Law]:
        """The pooled law, followed by each scrambling's if it is sampled."""
        if self.is_exact(k):
            return [exact_law(self.spine, k, self.phi[None])]
        cloud = self.sampled.cloud(k)
        parts = [cloud.replica(r) for r in range(clouds.SCRAMBLINGS + 1)]
        if cloud.effective_size < 2 * clouds.SCRAMBLINGS or not all(map(len, parts)):
            raise BarelyReached(
                f"the samples barely reach region {k}; raise samples=, or give the rule a "
                "log_probability"
            )
        affine = has_affine_score(self.spine.candidates[k].model)
        return [MomentLaw.of(part) if affine else PointLaw(part) for part in parts]


def exact_law(spine: "Spine", k: int, phi: Array) -> MomentLaw:
    """μ and Σ from the derivatives of log p_k, for a batch of φ."""
    assert spine.free_truth is not None
    truth = spine.truth
    mean, cov = truth.function([truth.model.mean, truth.model.cov])(phi)
    log_p = Probability(spine.rule, k, spine.free_truth)(mean)
    return MomentLaw(*formulas.conditional_moments(mean, square(cov, mean), log_p))


def region_parts(
    spine: "Spine",
    k: int,
    laws: Sequence[Law],
    interpretation: str,
    effort: Effort,
    phi: Array | None = None,
) -> dict[str, Quantity]:
    """ϑ, A, B and the MCRB under each law. They keep the laws' batch axis; `phi` is a hint."""
    region, pooled = spine.regions[k], laws[0]
    interpretation = interpretation if region.is_corrected(interpretation) else "naive"
    floor = spine.floors.without(region, interpretation, pooled.typical(), effort)
    likelihood, start = pooled.likelihood(region.model), pooled.start(region.model)
    costly = spine.rule.jet is not None and region.model.model.is_linear_gaussian
    if interpretation == "selective" and costly and phi is not None:
        # The objective is concave, and this is its maximum if the candidate holds the truth.
        start = region.preimage(phi, start[0])[None]
    found = fit(region, likelihood, start, interpretation, floor, effort)
    if not found.converged.all():
        raise ConvergenceError(
            f"candidate {k} has no unique pseudo-true vector under the {interpretation} "
            "interpretation, or it lies too far in a tail for the search to reach"
        )

    def log_z(r: int, theta: Array) -> Jet:
        if interpretation == "naive":
            return flat(np.zeros(len(theta)), theta)
        log_pi = region.log_pi if found.tilting is None else found.tilting.replica(r).jet
        return formulas.log_normaliser(interpretation, log_pi(theta), floor[r])

    theta = found.theta
    A, B = information(region, pooled, theta, log_z(0, theta))
    parts = [(theta, A, B, sandwich(A, B))]
    for r, law in enumerate(laws[1:], 1):
        # To first order, as one scrambling alone may have no maximum.
        own_z = log_z(r, theta)
        slope = law.likelihood(region.model)(theta, np.arange(1))[1] - own_z[1]
        moved = theta - NUDGE * solve(A, slope[..., None])[..., 0]
        here = np.array(information(region, law, theta, own_z))
        there = np.array(information(region, law, moved, log_z(r, moved)))
        pair = there - here + (1 - NUDGE) * np.array([A, B]) + NUDGE * here
        parts.append((moved, pair[0], pair[1], sandwich(*pair)))
    return dict(zip(PARTS, map(Quantity.from_nudged, zip(*parts, strict=True)), strict=True))


def information(region: Region, law: Law, theta: Array, log_z: Jet) -> tuple[Array, Array]:
    """A and B."""
    if not region.model.dimension:
        return log_z[2], log_z[2]
    return formulas.information(law.score_moments(region.model, theta), log_z)


def total_bound(spine: "Spine", phi: Array, interpretation: str, effort: Effort) -> Bound:
    truth = Conditioning(spine, phi, effort)
    log_p = truth.log_p

    def parts_of(k: int) -> dict[str, Quantity]:
        if truth.conventional is not None:
            found = vars(truth.conventional) | {"mcrb": truth.conventional.matrix}
            return {name: Quantity(found[name]) for name in PARTS}
        batch = region_parts(spine, k, truth.laws(k), interpretation, effort, phi)
        return {name: part.map(lambda rows: rows[0]) for name, part in batch.items()}

    parts = Lookup(spine.count, parts_of)
    models = spine.per_candidate(lambda k: _region_bound(truth, k, interpretation, parts))
    terms, omitted = {}, []
    for k, weight in enumerate(log_p.value):
        if weight < UNDERFLOW - 2.31 * (effort.dps or 0) and spine.rule.is_exact:
            continue
        try:
            terms[k] = parts[k]
        except ConvergenceError:
            if weight > MAY_OMIT:
                raise
            if truth.is_exact(k) and spine.rule.jet is None:
                terms[k] = models[k].parts
            else:
                omitted.append(k)
    replicas = max(len(q.replicas) for q in (log_p, *(term["mcrb"] for term in terms.values())))
    p = log_p.map(exp)
    sums = [sum_63(spine, phi, p.nudged(r), terms, r) for r in range(replicas + 1)]
    matrix, bias = map(Quantity.from_nudged, zip(*sums, strict=True))
    return Bound(
        parts={"matrix": matrix, "bias": bias},
        interpretation=interpretation,
        probabilities=truth.probabilities,
        models=models,
        first_order=not all(region.has_affine_map for region in spine.regions),
        note=omission(omitted, log_p.value),
        **truth.route(replicas > 0),
    )


def sum_63(
    spine: "Spine", phi: Array, p: Array, terms: dict[int, Any], replica: int
) -> tuple[Array, Array]:
    matrix, bias = 0, 0
    for k, term in terms.items():
        region, theta = spine.regions[k], term["pseudo_true"].nudged(replica)
        slope, offset = region.jacobian(theta), region.phi(theta) - phi
        matrix += (slope @ term["mcrb"].nudged(replica) @ slope.T + np.outer(offset, offset)) * p[k]
        bias += offset * p[k]
    return np.asarray(matrix), np.asarray(bias)


def _region_bound(
    truth: Conditioning, k: int, interpretation: str, parts: Sequence[dict[str, Quantity]]
) -> RegionBound:
    spine, effort, log_p = truth.spine, truth.effort, truth.log_p.value[k]
    if log_p == -np.inf and spine.rule.is_exact:
        raise DerivationError(f"candidate {k} is never selected, so it has no bound")
    if log_p < FAR_TAIL and truth.is_exact(k) and spine.rule.jet is None:
        found = far_tail_parts(spine, k, truth.phi, float(log_p), interpretation, effort.dps)
    else:
        with working_digits(effort.dps):
            found = parts[k]
    return RegionBound(parts=found, **truth.route(len(found["mcrb"].replicas) > 0))


def far_tail_parts(
    spine: "Spine", k: int, phi: Array, log_p: float, interpretation: str, dps: int | None
) -> dict[str, Quantity]:
    """Σ is a difference of ratios of size log p, each as uncertain as log p: add those digits."""
    digits = (dps or 16) + int(3 * np.log10(-log_p))
    with working_digits(digits):
        law = exact_law(spine, k, to_mpmath(phi)[None])
        batch = region_parts(spine, k, [law], interpretation, Effort(digits))
    return {
        name: Quantity(part.value[0] if is_exact(phi) else part.value[0].astype(float))
        for name, part in batch.items()
    }


def route(spine: "Spine", sampled: bool, effort: Effort) -> dict[str, Any]:
    if sampled:
        return {"method": "sampling", "accuracy": SAMPLED}
    if spine.rule.jet is not None:
        return {"method": "quadrature", "accuracy": "about 1e-8"}
    return {"method": "closed form", "accuracy": spine.accuracy(effort.dps), "dps": effort.dps}


def omission(omitted: list[int], log_p: Array) -> str:
    if not omitted:
        return ""
    mass = float(exp(log_p[omitted]).sum())
    found = f"their probability is about {mass:.1e}" if mass else "no sample reached them"
    return f"leaves out candidates {omitted}, which could not be resolved; {found}"


def refined(compute: Callable[[Effort], T], effort: Effort, samples: int, size: int) -> T:
    """Unless the user set `samples`, raise them up to 16-fold until the errors are small."""
    if effort.samples:
        return compute(effort)
    most = 16 * samples
    while most > samples and most * size > clouds.MAX_NUMBERS:
        most //= 2
    while True:
        try:
            result = compute(replace(effort, samples=samples))
        except BarelyReached:
            if samples == most:
                raise
            samples = min(4 * samples, most)
            continue
        matrix = result.parts["matrix"]
        if matrix.se is None or samples == most:
            return result
        pairs = (result.trace_se, result.trace), (matrix.se.max(), matrix.value.max())
        excess = max(se and se / (TARGET_ERROR * abs(value)) for se, value in pairs)
        if excess <= 1:
            return result
        samples = min(samples << int(np.ceil(np.fmin(np.log2(1.2 * excess**2), 4))), most)
