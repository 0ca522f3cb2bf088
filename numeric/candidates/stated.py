"""Candidates and a true family that are stated as SymPy models."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp
from scipy.linalg import null_space

from postselect.numeric.arrays import Array, is_exact, join_parts, stack_parts
from postselect.numeric.candidates.frames import Frame
from postselect.numeric.inference.pieces import Lines
from postselect.numeric.inference.targets import (
    Chosen,
    Targets,
    blocks,
    directions,
    in_parts,
    named,
)
from postselect.numeric.models.model import NumericModel
from postselect.numeric.selection.keys import Indices, Label, by_key
from postselect.numeric.selection.selector import Assumed, Candidates, Statement
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree
from postselect.symbolic.selection.interpretations import Candidate

Values = Mapping[sp.Basic, object]


@lru_cache(maxsize=1024)
def _jacobian_of(phi: sp.MatrixExpr, model: Model) -> sp.MatrixExpr:
    return jacobian(phi, model.params, complex=False)


@lru_cache(maxsize=1024)
def _is_affine(phi: sp.MatrixExpr, model: Model) -> bool:
    return degree(phi, model.blocks) <= 1


@dataclass(frozen=True, eq=False)
class StatedModel(Assumed):
    candidate: Candidate
    values: Values
    truth: NumericModel

    @cached_property
    def model(self) -> NumericModel:
        return NumericModel(self.candidate.model, {**self.values, **self.candidate.values})

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.model.dimension

    @property
    def has_affine_map(self) -> bool:
        return _is_affine(self.candidate.phi, self.candidate.model)

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.candidate.model.is_linear_gaussian and self.has_affine_map

    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        return self.model.maximum_likelihood(y.astype(float) if is_exact(y) else y)

    @cached_property
    def _phi(self) -> Callable[[Array], tuple[Array]]:
        return self.model.function([self.candidate.phi])

    def phi(self, theta: Array) -> Array:
        (value,) = self._phi(theta)
        return np.broadcast_to(value, (*theta.shape[:-1], value.shape[-1]))

    def offset(self, theta: Array, phi: Array) -> Array:
        """To the nearest of the equivalent φ, such as a frequency's aliases."""
        found = self.phi(theta)
        return (found if is_exact(found) else self.truth.nearest(found, phi)) - phi

    @cached_property
    def _jacobian(self) -> Callable[[Array], tuple[Array]]:
        return self.model.function([_jacobian_of(self.candidate.phi, self.candidate.model)])

    def jacobian(self, theta: Array) -> Array:
        if not self.dimension:
            return np.zeros((*self.phi(theta).shape, 0))
        return self._jacobian(theta)[0].reshape(*theta.shape[:-1], -1, self.dimension)

    def preimage(self, phi: Array, theta: Array) -> Array:
        """By Gauss–Newton."""
        for _ in range(1 if self.has_affine_map else 30):
            slope = self.jacobian(theta)[0]
            if np.isfinite(slope).all():
                theta = theta + np.linalg.lstsq(slope, phi - self.phi(theta)[0])[0]
        return theta


class Stated(Candidates):
    is_stated, has_unit_noise = True, False

    def __init__(self, candidates: Sequence[Candidate], truth: Model, values: Values) -> None:
        self.values, self._truth = values, NumericModel(truth, values)
        self.each = [StatedModel(candidate, values, self._truth) for candidate in candidates]
        self.keys, self.complex_data = Indices(len(candidates)), truth.complex
        self.size, self.dimension = self._truth.size, self._truth.dimension

    @property
    def truth(self) -> NumericModel:
        return self._truth

    @cached_property
    def is_linear(self) -> bool:  # type: ignore[override]
        return all(model.is_linear for model in self.each)

    @cached_property
    def has_affine_maps(self) -> bool:  # type: ignore[override]
        return all(model.has_affine_map for model in self.each)

    @property
    def has_free_mean(self) -> bool:  # type: ignore[override]
        return self.truth.model.is_linear_gaussian and self.dimension == self.size

    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Assumed]]:
        return ((rows, self.each[key]) for key, rows in by_key(keys))

    def reduce(self, x: Array) -> Array:
        """Refuses data outside a fixed support that the truth shares with every candidate."""
        model = self.truth.model
        is_shared = all(each.model.model.support == model.support for each in self.each)
        is_fixed = not model.support.free_symbols & set(model.blocks)
        if model.cov is None and is_shared and is_fixed and not is_exact(x):
            self.truth.require_support(x)
        return x

    def width(self, label: Label) -> int:
        return self.each[label].dimension

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.truth.draw(phi, count, rng)

    def errors(self, estimates: Array, phi: Array) -> Array:
        return self.truth.nearest(estimates, phi) - phi

    def true_label(self, phi: Array) -> Label:
        x = self.draw(phi, 16, np.random.default_rng(0))
        log_pdf = self.truth.log_pdf(x, phi)
        for k in sorted(range(len(self.each)), key=self.width):
            assumed = self.each[k]
            theta = assumed.preimage(phi, assumed.maximum_likelihood(x[:1])[0])[0]
            if np.allclose(assumed.model.log_pdf(x, theta), log_pdf, rtol=1e-9, atol=1e-7):
                return k
        raise InputError(
            "phi belongs to none of the candidates, so there is no oracle among them; "
            "ps.crb(truth) gives the true family's own bound"
        )

    def widened(self, factor: float) -> "Stated":
        truth = self.truth.model
        for model in (truth, *(each.candidate.model for each in self.each)):
            if model.cov is None or model.cov.has(*model.blocks):
                raise InputError(
                    "randomised selection needs a truth and candidates made by Model.gaussian, "
                    "with a covariance free of the parameters"
                )
        cov = real_covariance(self.truth)
        if not all(_same(real_covariance(each.model), cov) for each in self.each):
            raise InputError("randomised selection needs candidates with the truth's covariance")
        wide = [
            Candidate(_wide(each.candidate.model), each.candidate.phi, each.model.values)
            for each in self.each
        ]
        return Stated(wide, _wide(truth), {**self.truth.values, _FACTOR: factor})

    def draw_noise(self, count: int, rng: np.random.Generator) -> Array:
        """For a Gaussian truth with a known covariance."""
        cov = real_covariance(self.truth)
        white = rng.standard_normal((count, self.truth.uniforms or 0))
        noise = white @ np.linalg.cholesky(cov).T if cov.ndim else white * np.sqrt(cov)
        return join_parts(noise) if self.complex_data else noise

    def residual(self, x: Array, step: Array) -> tuple[Array, Array]:
        """The part of x whose law is known, and that is independent of a target with this step.

        It is given as directions in the data, and their standard normal coefficients.
        """
        model, cov = self.truth.model, real_covariance(self.truth)
        if not model.is_linear_gaussian or self.dimension >= len(x) * (1 + model.complex):
            return np.empty((0, len(x))), np.empty(0)
        design, origin = _affine_mean(self.truth)
        x, step = (stack_parts(part) if model.complex else part for part in (x, step))
        root = np.linalg.cholesky(cov) if cov.ndim else np.sqrt(cov) * np.eye(len(x))
        white = np.linalg.solve(root, np.c_[design, step, x - origin])
        known = null_space((white[:, :-1] / np.linalg.norm(white[:, :-1], axis=0)).T, 1e-10)
        free = (root @ known).T
        return join_parts(free) if model.complex else free, white[:, -1] @ known

    def statement(self, label: Label) -> Statement:
        return Statement(self.each[label].candidate, self.truth.model, self.values)

    def chosen(self, key: Array) -> Chosen:
        model = self.each[key].model
        labels = [
            name
            for block, width in zip(model.model.blocks, model.widths, strict=True)
            for name in ([str(block)] if block.is_Symbol else named(str(block), range(width)))
        ]
        return Chosen("theta", np.arange(len(labels)), of_data=False, labels=labels)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Lines]]:
        """By default, the coefficients that the candidate fits to E[x], where that is linear."""
        model = self.truth.model
        if model.mean is None or model.cov.has(*model.blocks):
            raise DerivationError(
                "infer needs a truth made by Model.gaussian, with a covariance free of the "
                "parameters"
            )
        real, cov = stack_parts(x) if model.complex else x, real_covariance(self.truth)
        for key, among in by_key(keys):
            if contrasts is None:
                weights, shift = _coefficients(self.each[key].model, int(key))
            else:
                weights, shift = in_parts(contrasts) if model.complex else contrasts, np.zeros(())
            sd, steps = directions(weights, lambda w: w @ cov if cov.ndim else w * cov)
            steps = join_parts(steps) if model.complex else steps
            for rows in blocks(among, steps.size):
                estimate, size = real[rows] @ weights.T - shift, abs(real[rows]) @ abs(weights.T)
                yield Targets(rows, estimate, sd).along(x[rows], steps[None], size / sd)


_FACTOR = sp.Symbol("tau ", positive=True)


@lru_cache(maxsize=256)
def _wide(model: Model) -> Model:
    cov = _FACTOR**2 * (model.cov if model.variance is None else model.variance)
    copies = {"snapshots": model.data.cols} if model.data.cols != model.mean.cols else {}
    guides = {"start": dict(model.start), "bounds": dict(model.bounds)}
    return Model.gaussian(
        model.mean, cov, list(model.blocks), complex=model.complex, **copies, **guides
    )


def _same(first: Array, second: Array) -> bool:
    if first.ndim != second.ndim:
        first, second = (c if c.ndim else c * np.eye(len(first + second)) for c in (first, second))
    return np.allclose(first, second, rtol=0, atol=1e-12 * np.abs(second).max())


def _affine_mean(model: NumericModel) -> tuple[Array, Array]:
    """The design and the constant term of a linear model, in real coordinates."""
    # A long step keeps a large constant term from taking digits.
    means = model.mean(2.0**40 * np.eye(model.dimension + 1, model.dimension, -1))
    count, rows = model.dimension + 1, means.shape[-2]
    means = np.broadcast_to(means, (count, rows, model.size // rows)).reshape(count, -1)
    means = stack_parts(means) if model.model.complex else means
    return (means[1:] - means[0]).T / 2.0**40, means[0]


def real_covariance(model: NumericModel) -> Array:
    """The one variance, or else the covariance, of the data laid out as one real vector."""
    cov = np.asarray(model.covariance(np.ones(model.dimension))) / (1 + model.model.complex)
    if model.model.variance is not None:
        return cov.real
    cov = np.kron(cov, np.eye(model.size // len(cov)))
    return in_parts(cov) if model.model.complex else cov


def _coefficients(candidate: NumericModel, k: int) -> tuple[Array, Array]:
    """Rows and a shift, such that candidate k's least-squares estimate is rows @ x − shift."""
    if not candidate.model.is_linear_gaussian:
        raise InputError(
            f"candidate {k} is not a linear Gaussian model, so its coefficients are not linear in "
            "E[x]; give contrasts= to say what the targets are"
        )
    (design, origin), cov = _affine_mean(candidate), real_covariance(candidate)
    frame = Frame(design, 1.0, cov if cov.ndim else None, False)
    weights = frame.inverse_R @ frame.dual.T
    return weights, weights @ origin
