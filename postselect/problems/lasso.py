"""Regression after the lasso has chosen the columns.

A key is a support with its signs. Its region is two independent events: the signed coefficients
are positive, and the other columns' correlations with the residual are small. Only the first
depends on θ. Every π_k falls to zero but the empty support's, which is constant.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np

from postselect.numeric.arrays import Array, positive_number
from postselect.numeric.candidates.designs import Design
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.candidates.spans import times
from postselect.numeric.events import polyhedron
from postselect.numeric.events.rules import Sampling
from postselect.numeric.inference.pieces import (
    PARALLEL,
    Lines,
    Pieces,
    affine,
    intersection,
    rounded,
    within,
)
from postselect.numeric.lasso import Faces, LassoSolver
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import SCRAMBLINGS, Quantity
from postselect.numeric.routes import Effort, Limits
from postselect.numeric.sampling.clouds import PILOT
from postselect.numeric.selection.keys import Label, Signs, distinct
from postselect.numeric.selection.selector import Event, Fit, Law
from postselect.numeric.selection.truth import Truth
from postselect.numeric.selection.unknown import engine_for
from postselect.options import Columns, Df, Intercept, Kind, Option, Sigma
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import ConvergenceError, LimitError

MAX_LISTED = 5
MAX_CORRECTED = 12
MAX_SAMPLED = 256
MAX_COLUMNS_FOR_MSNL = 1000
MAX_SIGNAL = 1e13
"""Past this many σ, rounding would hide the noise in draws."""
LAST_EDGE = -38.0
"""Signs that lie further than this from the truth have a probability that underflows."""


def lasso(
    X: Columns,
    penalty: Annotated[float, Option(Kind.NUMBER, "λ.")],
    sigma: Sigma = None,
    *,
    df: Df = None,
    intercept: Intercept = False,
) -> Problem:
    """y = φ + noise; the minimiser of ½‖y − Xb‖² + penalty·‖b‖₁ selects a support and its signs.

    The columns are used as given, and may outnumber the rows. `.selected` is a mask, and `.theta`
    holds the active coefficients in column order. MSL is the least-squares refit; an estimate also
    has the `.signs` and the lasso's own `.coefficients`. `.models`, `.probabilities` and `derive`
    take a mask, which covers any signs, or `.signed[signs]`. With `intercept`, every candidate has
    a constant that is not penalised, and an estimate has its `.intercept`.
    """
    design = Design.of(X)
    size, columns = design.matrix.shape
    largest = np.abs(design.matrix).max(axis=0)
    if largest.max() > 1e100 or np.any(largest[largest > 0] < 1e-100):
        raise LimitError("each column of X must be between 1e-100 and 1e100 in size; change units")
    penalty, noise = positive_number(penalty, "penalty"), Noise.white(size, sigma, df, unknown=True)
    candidates = Regression(design, noise, Signs(columns), intercept=bool(intercept))
    settings = {"X": design.matrix, "N": size, "M": columns, "penalty": penalty}
    settings |= {**noise.settings, "intercept": bool(intercept)}
    return ReadyMade(engine_for(Lasso(candidates, penalty)), "lasso", settings)


class Lasso(Sampling):
    candidates: Regression
    outer_edge = True

    def __init__(self, candidates: Regression, penalty: float) -> None:
        super().__init__(candidates)
        self.sigma, columns = candidates.noise.sigma, self.keys.size
        self.solver = LassoSolver(candidates.R, penalty / self.sigma)
        most = MAX_SAMPLED, MAX_SAMPLED, MAX_CORRECTED, MAX_LISTED
        self.vanishes = candidates.noise.is_unknown  # A large σ makes the empty support rare too.
        self.limits = Limits(columns, "columns", np.inf, *most)

    def select(self, y: Array) -> Array:
        return self.solver.signs(y)

    def details(self, x: Array, keys: Array) -> Mapping[str, Array]:
        y, own = self.candidates.reduce(x.astype(float)), np.zeros(keys.shape)
        for faces in self.solver.faces(keys):
            shrunk = faces.shrunk(y[faces.rows], self.solver.penalty)
            own[faces.rows[:, None], faces.span.columns] = self.sigma * shrunk
        return {"signs": keys, "coefficients": own}

    def along(self, keys: Array, lines: Lines) -> Pieces:
        """The optimality conditions hold with the same signs."""
        X, penalty, found = self.solver.X, self.solver.penalty, []
        steps = np.broadcast_to(lines.steps, (*lines.shape, len(X)))
        for faces in self.solver.faces(keys, weight=X.shape[1]):
            y, step, Q = lines.origin[faces.rows], steps[faces.rows], faces.span.Q
            length, inactive = lines.length[faces.rows, None], keys[faces.rows, None] == 0
            inverse = faces.signs[..., None] * faces.span.inverse
            rows, columns = np.linalg.norm(inverse, axis=2)[:, None], self.solver.lengths
            margins = (faces.signs * faces.shrunk(y, penalty)).clip(min=0)[:, None]
            growth = rounded(step @ Q @ inverse.mT, rows, PARALLEL)
            residual = y - times(Q, times(Q.mT, y) - faces.pull(penalty))
            drift = rounded((step - step @ Q @ Q.mT) @ X, columns, PARALLEL) * inactive
            correlations = (residual @ X).clip(-penalty, penalty)[:, None]
            stay_in = affine(margins, growth, length * rows)
            stay_out = within(correlations, drift, penalty, length * columns)
            found.append((faces.rows, intersection(stay_in, stay_out)))
        return Pieces.gathered(found)

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        weight = polyhedron.WEIGHT // (1 if len(keys) <= 512 else 8)
        for faces in self.solver.faces(keys, self.sigma, weight):
            yield faces.rows, Face(self.solver, faces, keys[faces.rows], y[faces.rows])

    def is_possible(self, label: Label) -> bool:
        return self.candidates.is_independent(np.asarray(label) != 0)

    def listed(self, point: Array) -> Array | None:
        every = self.keys.every(3**MAX_LISTED)
        if every is None or not self.is_possible(every[0]):
            return None
        near = np.zeros(len(every), dtype=bool)
        for faces in self.solver.faces(every):
            margins = faces.signs * faces.shrunk(point[None], self.solver.penalty)
            edge = LAST_EDGE * np.linalg.norm(faces.span.inverse, axis=2)
            near[faces.rows] = (margins > edge).all(axis=1)
        return every[near]

    def samples(self) -> Sequence[int]:
        return (2**14, 2**19) if self.keys.size <= MAX_CORRECTED else (PILOT, PILOT)

    @property
    def risk_samples(self) -> Sequence[int]:  # type: ignore[override]
        return self.samples()

    def check_phi(self, phi: Array) -> None:
        self.candidates.noise.check_scale(phi, "phi", MAX_SIGNAL)

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        return interpretation == "selective" and bool(self.solver.X.any())

    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        if self.keys.size > MAX_COLUMNS_FOR_MSNL:
            raise LimitError(f"MSNL is limited to {MAX_COLUMNS_FOR_MSNL:,} columns; use PSML")
        if not event.keys.any():
            return Quantity(np.array(-np.inf))
        zero = np.zeros((1, self.keys.size), dtype=np.int8)
        empty = next(self.events(zero, np.zeros((1, len(self.solver.X)))))[1]
        assert isinstance(empty, Face)
        floor = empty.log_constant(effort, 256).map(np.squeeze)
        if np.isnan(floor.value):
            raise ConvergenceError(TOO_SMALL)
        return floor

    def closed_minima(self, label: Label) -> tuple[()] | None:
        return None if np.any(label) else ()


TOO_SMALL = (
    "MSNL needs the probabilities that no further column enters, and these are too small for the "
    "samples to resolve; raise samples= or the penalty, or use PSML"
)


class Face(polyhedron.Orthant):
    def __init__(self, solver: LassoSolver, faces: Faces, keys: Array, y: Array) -> None:
        span, signs = faces.span, faces.signs
        margins, slopes = signs * faces.shrunk(y, solver.penalty), signs[..., None] * span.inverse
        super().__init__(span, keys, y, margins, slopes, span.R * signs[:, None])
        self.solver, self.faces = solver, faces

    def _log_no_entry(self, row: int, mean: Array, points: Array) -> Array:
        """By scrambling, the log probability that no other column enters."""
        Q, others = self.faces.span.Q[row], self.solver.X[:, self.keys[row] == 0]
        across, pull = others - Q @ (Q.T @ others), self.faces.pull(self.solver.penalty)[row]
        centre = mean @ across + Q @ pull @ others
        return polyhedron.log_slabs(across, centre, self.solver.penalty, points)

    def log_rest(self, truth: Truth) -> Quantity:
        count, rng = max(512, truth.samples // SCRAMBLINGS), truth.effort.rng(6)
        points = polyhedron.uniforms(count, len(truth.phi), rng)
        logs = [self._log_no_entry(row, truth.phi, points) for row in range(len(self.keys))]
        return Quantity.of_masses(np.transpose(logs))

    def log_constant(self, effort: Effort, count: int) -> Quantity:
        """The factor of π_k that is free of θ. It is NaN where the scramblings never agree."""
        zero, rng = np.zeros(len(self.solver.X)), effort.rng(7, self.assumed.dimension)
        tries = [polyhedron.uniforms(n, len(zero), rng) for n in sorted({count, max(count, 256)})]

        def resolved(row: int) -> Array:
            for points in tries:
                logs = self._log_no_entry(row, zero, points)
                if (found := Quantity.of_masses(logs)).value > -np.inf and found.se < 0.25:
                    return logs
            return np.full(SCRAMBLINGS, np.nan)

        which = distinct(self.keys)[1]
        logs = np.array([resolved(row) for row in np.unique(which, return_index=True)[1]])
        with np.errstate(invalid="ignore"):
            return Quantity.of_masses(logs[which].T)

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        if interpretation == "normalized":
            count = (effort.samples or 2**14) // SCRAMBLINGS if len(self.keys) <= 64 else 64
            constant = self.log_constant(effort, 16 if effort.rough else count)
            if np.isnan(constant.value).all():
                raise ConvergenceError(TOO_SMALL)
            floor = Quantity.combine(lambda pair: pair[0] - pair[1], [floor, constant])
            floor = Quantity(floor.value) if effort.rough else floor
        return super().maximise(law, interpretation, floor, effort)
