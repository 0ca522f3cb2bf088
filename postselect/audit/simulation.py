"""What Sections VII-D and VIII say of the figures, tried on exact risks and bounds."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

import postselect as ps
from postselect.audit.bench import rule
from postselect.audit.cases import tried
from postselect.audit.findings import BIASED_ESTIMATORS, EXCHANGED_INDICES, NOT_GENERAL
from postselect.checking.claims import Claim
from postselect.numeric.arrays import Array

H = np.array([[1.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, -1.0]])
ALONG, ACROSS = H @ [0.5, -1.0], np.array([1.0, -1.0, 1.0, 0.0]) / np.sqrt(3)
SMALLEST, LARGEST = 1e-12, 400.0
ESTIMATORS = {"msl": "naive", "msnl": "normalized", "psml": "selective"}
NAMES = [name.upper() for name in ESTIMATORS]


class Setting(NamedTuple):
    sigma: float
    noncentrality: float
    gamma: float

    @property
    def phi(self) -> Array:
        return ALONG + self.sigma * np.sqrt(self.noncentrality) * ACROSS

    @property
    def problem(self) -> Any:
        return ps.subspace_detection(H, self.gamma, sigma=self.sigma)


def settings(*rows: tuple[float, float, float]) -> dict[str, Setting]:
    return {
        "N = 4, M = 2, σ = {:g}, λ = {:g}, γ = {:g}".format(*row): Setting(*row) for row in rows
    }


@cache
def results(s: Setting, method: str) -> list[Any]:
    """`risk`, `biased_bound` or `bound`, for MSL, MSNL and PSML."""
    names = ESTIMATORS.values() if method == "bound" else ESTIMATORS
    return [getattr(s.problem, method)(s.phi, name) for name in names]


def traces(s: Setting, method: str) -> Array:
    return np.array([result.trace for result in results(s, method)])


def in_order(id: str, says: str, where: dict[str, Setting], **options: Any) -> Claim:
    """Each estimator's MSE against that of the one before it."""
    on = {
        f"{NAMES[k]} against {NAMES[k - 1]}, {n}": (s, k) for n, s in where.items() for k in (1, 2)
    }

    def sides(case: tuple[Setting, int]) -> tuple[float, float]:
        mse, k = traces(case[0], "risk"), case[1]
        return mse[k], mse[k - 1]

    return tried(id, says, sides, None, "<=", on=on, **options)


def per_estimator(where: dict[str, Setting]) -> dict[str, tuple[Setting, int]]:
    return {f"{NAMES[k]}, {name}": (s, k) for name, s in where.items() for k in range(3)}


def mse_and_bound(case: tuple[Setting, int]) -> tuple[float, float]:
    return traces(case[0], "risk")[case[1]], traces(case[0], "bound")[case[1]]


def distances(s: Setting) -> tuple[float, float]:
    """The greatest ratio of an MSE's distances from its PS-MCRB and from the oracle CRB, and 1."""
    mse, crb = traces(s, "risk"), s.sigma**2 * (4 if s.noncentrality else 2)
    return np.abs((mse - traces(s, "bound")) / (mse - crb)).max(), 1


def matrices(s: Setting, *methods: str) -> Array:
    from scipy.linalg import block_diag

    return block_diag(*(result.matrix for method in methods for result in results(s, method)))


def conventional(s: Setting) -> Array:
    """The MCRB, with its squared bias, of the candidate that an extreme γ always selects."""
    kept = np.eye(4) if s.gamma == SMALLEST else H @ np.linalg.pinv(H)
    bias = kept @ s.phi - s.phi
    return np.kron(np.eye(6), s.sigma**2 * kept + np.outer(bias, bias))


def integrated_mse(s: Setting, estimator: str) -> Array:
    """The MSE by quadrature over the plane orthogonal to H. Along H, each estimator is x itself.

    The toolkit's exact risks and bounds may share code, so neither is evidence for the other.
    """
    plane = np.linalg.svd(H)[0][:, 2:]
    edge, angles = s.sigma * np.sqrt(s.gamma), np.linspace(0, 2 * np.pi, 64, endpoint=False)
    radii, weights = rule(0, edge, edge, edge + 12 * s.sigma, count=100)
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T
    x = (ALONG + radii[..., None] * directions).reshape(-1, 4)
    density = np.exp(-((x - s.phi) ** 2).sum(axis=1) / (2 * s.sigma**2)) / s.sigma**2
    mass = np.repeat(radii[:, 0] * weights, len(angles)) * density / len(angles)
    error = s.problem.estimate(x, estimator).phi - s.phi
    return s.sigma**2 * H @ np.linalg.pinv(H) + (error.T * mass) @ error


def extremes(s: Setting) -> Array:
    """p₁ at the smallest γ, and p₂ at the largest."""
    ends = (s._replace(gamma=gamma).problem.probabilities(s.phi) for gamma in (SMALLEST, LARGEST))
    return np.array([p[k] for k, p in enumerate(ends)])


def bias_norms(s: Setting) -> Array:
    return np.array([np.abs(risk.bias).sum() for risk in results(s, "risk")])


FAR = settings((1, 9, 4), (0.5, 9, 4))
NEAR = settings((0.5, 1, 4), (2, 0.5, 2))
IN_SUBSPACE = settings((0.5, 0, 1), (2, 0, 4))
ENDS = {"N = 4, M = 2, σ = 0.5, λ = 0": Setting(0.5, 0, 1), "σ = 2, λ = 9": Setting(2, 9, 1)}

CLAIMS = [
    in_order(
        "VII-D-ranking", "in the trace of the MSE, PSML ≤ MSNL ≤ MSL, read as true of every φ", FAR,
        expect="refuted", label=NOT_GENERAL,
        note="The paper reports this of its figures, and repeats it in its conclusions. The φ of "
        "Figure 3 is not given, and we do not doubt the figure. But the order depends on φ, and "
        "far from the subspace it is reversed.",
        correction=in_order(
            "near", "that order, in and near the subspace", settings((2, 0, 4), (0.5, 1, 4))
        ),
    ),
    tried(
        "VII-D-validity", "each estimator's MSE is at least its PS-MCRB, in trace",
        mse_and_bound, None, ">=", on=per_estimator(settings((1, 9, 4), (1, 0, 8))),
        expect="refuted", finding=BIASED_ESTIMATORS,
        note="MSNL and PSML are not PSMS-unbiased, so their bounds do not cover them. The case "
        "λ = 0 is the setting of Figure 2, whatever H and θ were drawn; there the shortfall is too "
        "small to see in a plot. Problem.biased_bound covers all three estimators.",
        correction=tried(
            "biased", "the MSE is at least Σ p_k·(CJ⁻¹Cᵀ + bbᵀ), for all three",
            lambda s: matrices(s, "risk"), lambda s: matrices(s, "biased_bound"), ">=",
            on=FAR | NEAR | IN_SUBSPACE,
        ),
        asides=[
            tried(
                "naive", "the naive PS-MCRB is exactly MSL's MSE",
                lambda s: (results(s, "bound")[0].matrix, integrated_mse(s, "msl")),
                on=FAR | NEAR,
            ),
            tried(
                "risks", "the exact MSEs used in these entries are those of the estimators",
                lambda s: np.vstack([risk.matrix for risk in results(s, "risk")]),
                lambda s: np.vstack([integrated_mse(s, name) for name in ESTIMATORS]),
                on=FAR | NEAR,
            ),
        ],
    ),
    tried(
        "VII-D-informative", "under H₁, each PS-MCRB is nearer its MSE than the oracle CRB is",
        distances, None, "<", on=IN_SUBSPACE,
        note="Under H₂ this depends on φ and γ, since an MSE can cross the oracle CRB.",
    ),
    tried(
        "VII-D-bias", "under H₂ the estimators are biased",
        lambda s: bias_norms(s).min(), 0.001, ">", on=FAR | NEAR,
    ),
    tried(
        "VII-D-no-bias", "under H₁ their bias is negligible",
        lambda s: [s.phi + risk.bias for risk in results(s, "risk")], lambda s: [s.phi] * 3,
        on=IN_SUBSPACE, note="It is exactly zero, by symmetry.",
    ),
    tried(
        "VII-D-oracle", "under H₂ an MSE can lie below the oracle CRB",
        lambda s: traces(s, "risk").max(), lambda s: 4 * s.sigma**2, "<", on=NEAR,
    ),
    tried(
        "VII-D-extremes", "p₁ ≈ 1 for the smallest γ, and p₂ ≈ 1 for the largest",
        extremes, [1, 1], on=ENDS, expect="refuted", finding=EXCHANGED_INDICES,
        note="Evidently a slip of the pen: the indices are exchanged. The sentences that "
        "follow have them right.",
        correction=tried(
            "exchanged", "p₂ ≈ 1 for the smallest γ, and p₁ ≈ 1 for the largest",
            lambda s: 1 - extremes(s), [1, 1], on=ENDS,
        ),
    ),
    tried(
        "VII-D-limits", "at an extreme γ, every MSE and bound is the conventional MCRB or CRB",
        lambda s: matrices(s, "risk", "bound"), conventional,
        on=settings(*((s, nc, g) for s, nc in ((0.5, 0), (2, 9)) for g in (SMALLEST, LARGEST))),
    ),
    tried(
        "VIII-lowest-bound", "the selective bound is the lowest, read as true of every φ",
        lambda s: traces(s, "bound")[2], lambda s: traces(s, "bound")[:2].min(), "<=",
        on=FAR, expect="refuted", label=NOT_GENERAL,
        note="The paper reports this of its simulations. Like the order of the MSEs, it depends "
        "on φ.",
        correction=tried(
            "near", "it does so for φ in the subspace",
            lambda s: traces(s, "bound")[2], lambda s: traces(s, "bound")[:2].min(), "<=",
            on=IN_SUBSPACE,
        ),
    ),
]  # fmt: skip
