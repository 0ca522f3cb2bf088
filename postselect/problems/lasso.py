"""Regression after the lasso has chosen the columns.

A key is a support with its signs. Its region is two independent events: the signed coefficients
are positive, and the other columns' correlations with the residual are small. Only the first
depends on θ. Every π_k falls to zero but the empty support's, which is constant.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np

from postselect.numeric.arrays import Array, positive_number
from postselect.numeric.candidates.designs import Design
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.candidates.spans import Span, times
from postselect.numeric.events import polyhedron
from postselect.numeric.events.logistic import Logistic
from postselect.numeric.events.rules import Sampling
from postselect.numeric.events.unknown_noise import engine_for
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
from postselect.numeric.selection.keys import Label, Masks, Signs, distinct
from postselect.numeric.selection.selector import Candidates, Event, Fit, Law, Selector
from postselect.numeric.selection.solver import Solver
from postselect.numeric.selection.truth import Truth
from postselect.options import Columns, Df, Intercept, Kind, Option, Sigma
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import ConvergenceError, InputError, LimitError
from postselect.symbolic.selection.names import choose

MAX_LISTED = 5
MAX_CORRECTED = 12
MAX_SAMPLED = 256
MAX_COLUMNS_FOR_MSNL = 1000
MAX_SIGNAL = 1e13
"""Past this many σ, rounding would hide the noise in draws."""
LAST_EDGE = -38.0
"""Signs that lie further than this from the truth have a probability that underflows."""
FAMILIES = ("gaussian", "binomial")
NO_INTERCEPT = "the model has no intercept"


def lasso(
    X: Columns,
    penalty: Annotated[float, Option(Kind.NUMBER, "λ.")],
    sigma: Sigma = None,
    *,
    df: Df = None,
    intercept: Intercept = False,
    standardize: Annotated[bool, Option(Kind.FLAG, "Penalise each column by its spread.")] = False,
    positive: Annotated[bool, Option(Kind.FLAG, "No coefficient may be negative.")] = False,
    family: Annotated[str, Option(Kind.NUMBER_OR_WORD, "gaussian or binomial.")] = "gaussian",
) -> Problem:
    """y = φ + noise; the minimiser of ½‖y − Xb‖² + penalty·‖b‖₁ selects a support and its signs.

    The columns may outnumber the rows. `.selected` is a mask, and `.theta` holds the active
    coefficients in column order. MSL is the least-squares refit; an estimate also has the `.signs`
    and the lasso's own `.coefficients`. `.models`, `.probabilities` and `derive` take a mask, which
    covers any signs, or `.signed[signs]`.

    Args:
        sigma: The noise's standard deviation, or "unknown".
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
        intercept: Every candidate has a constant with no penalty; an estimate has its `.intercept`.
        standardize: The lasso sees each column over its standard deviation (ddof = 0). Results are
            in the original units.
        positive: The minimum is over b ≥ 0, and a mask alone names a candidate.
        family: With "binomial", y is 0 or 1, and minus the logistic log-likelihood takes the place
            of the squares. Intervals are then asymptotic.
    """
    design = Design.of(X)
    size, columns = design.matrix.shape
    largest = np.abs(design.matrix).max(axis=0)
    if largest.max() > 1e100 or np.any(largest[largest > 0] < 1e-100):
        raise LimitError("each column of X must be between 1e-100 and 1e100 in size; change units")
    penalty, family = positive_number(penalty, "penalty"), choose(family, "family", FAMILIES)
    intercept, standardize, positive = bool(intercept), bool(standardize), bool(positive)
    noise, keys = (
        Noise.white(size, sigma, df, unknown=True),
        (Masks if positive else Signs)(columns),
    )
    spreads = _spreads(design, intercept) if standardize else np.ones(columns)
    note = "" if intercept else NO_INTERCEPT
    solver: Solver
    if family == "gaussian":
        rule = Lasso(
            Regression(design, noise, keys, intercept=intercept), penalty, spreads, positive
        )
        rule.note = note
        solver = engine_for(rule)
    elif sigma is not None:
        raise InputError('family="binomial" has no noise level; leave out sigma')
    else:
        solver = Logistic(design, keys, penalty, spreads, intercept, positive, note)
    settings = {"X": design.matrix, "N": size, "M": columns, "penalty": penalty, **noise.settings}
    settings |= {"intercept": intercept, "standardize": standardize, "positive": positive}
    return ReadyMade(solver, "lasso", settings | {"family": family}, note)


def _spreads(design: Design, intercept: bool) -> Array:
    """A constant column cannot enter beside an intercept, and a zero column never can."""
    X = design.matrix
    is_flat = np.ptp(X, axis=0) <= 1e-15 * np.abs(X).max(axis=0)
    for column in np.flatnonzero(is_flat & X.any(axis=0) & (not intercept)).tolist():
        name = design.names[column] if design.names else column
        raise InputError(
            f"column {name} of X is constant, and cannot be standardized; leave it out, and use "
            "intercept=True"
        )
    return np.where(is_flat, np.abs(X[0]) + (X[0] == 0), X.std(axis=0))


class Lasso(Sampling):
    candidates: Regression
    outer_edge = True

    def __init__(
        self,
        candidates: Regression,
        penalty: float,
        spreads: Array | float = 1.0,
        positive: bool = False,
    ) -> None:
        """The solver sees the columns over their `spreads`."""
        super().__init__(candidates)
        self.penalty, self.spreads = penalty, np.broadcast_to(spreads, self.keys.size)
        self.sigma, columns = candidates.noise.sigma, self.keys.size
        self.solver = LassoSolver(candidates.R / spreads, penalty / self.sigma, positive)
        most = MAX_SAMPLED, MAX_SAMPLED, MAX_CORRECTED, MAX_LISTED
        self.vanishes = candidates.noise.is_unknown  # A large σ makes the empty support rare too.
        self.limits = Limits(columns, "columns", np.inf, *most)

    def widened(self, candidates: Candidates, factor: float) -> Selector:
        assert isinstance(candidates, Regression)
        return Lasso(candidates, self.penalty, self.spreads, self.solver.positive)

    def select(self, y: Array) -> Array:
        signs = self.solver.signs(y)
        return signs > 0 if self.solver.positive else signs

    def details(self, x: Array, keys: Array) -> Mapping[str, Array]:
        y, own = self.candidates.reduce(x.astype(float)), np.zeros(keys.shape)
        for faces in self.solver.faces(keys):
            shrunk = faces.shrunk(y[faces.rows], self.solver.penalty)
            own[faces.rows[:, None], faces.span.columns] = self.sigma * shrunk
        return {"signs": keys.astype(np.int8), "coefficients": own / self.spreads}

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
            correlations = (residual @ X).clip(max=penalty)[:, None]
            stay_in = affine(margins, growth, length * rows)
            if self.solver.positive:
                stay_out = affine(penalty - correlations, -drift, length * columns)
            else:
                stay_out = within(correlations.clip(min=-penalty), drift, penalty, length * columns)
            found.append((faces.rows, intersection(stay_in, stay_out)))
        return Pieces.gathered(found)

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        weight = polyhedron.WEIGHT // (1 if len(keys) <= 512 else 8)
        for faces in self.solver.faces(keys, self.sigma, weight):
            span, spreads = faces.span, self.spreads[faces.span.columns]
            own = replace(
                span, R=span.R * spreads[:, None], inverse=span.inverse / spreads[..., None]
            )
            yield faces.rows, Face(self.solver, faces, own, keys[faces.rows], y[faces.rows])

    def is_possible(self, label: Label) -> bool:
        return self.candidates.is_independent(np.asarray(label) != 0)

    def listed(self, point: Array) -> Array | None:
        every = self.keys.every(3**MAX_LISTED)
        if every is None or not self.is_possible(np.ones(self.keys.size)):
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
    def __init__(
        self, solver: LassoSolver, faces: Faces, assumed: Span, keys: Array, y: Array
    ) -> None:
        """`assumed` is the faces' span in the columns' own units."""
        span, signs = faces.span, faces.signs
        margins, slopes = signs * faces.shrunk(y, solver.penalty), signs[..., None] * span.inverse
        super().__init__(assumed, keys, y, margins, slopes, span.R * signs[:, None])
        self.solver, self.faces = solver, faces

    def _log_no_entry(self, row: int, mean: Array, points: Array) -> Array:
        """By scrambling, the log probability that no other column enters."""
        Q, others = self.faces.span.Q[row], self.solver.X[:, self.keys[row] == 0]
        across, pull = others - Q @ (Q.T @ others), self.faces.pull(self.solver.penalty)[row]
        centre = mean @ across + Q @ pull @ others
        if not self.solver.positive:
            return polyhedron.log_slabs(across, centre, self.solver.penalty, points)
        # A half-space is a slab whose other side is out of reach.
        lengths = np.linalg.norm(across, axis=0) + 1e-100 * self.solver.penalty
        margins = ((self.solver.penalty - centre) / lengths).clip(-1e6, -LAST_EDGE)
        width = 100 - margins.min(initial=0)
        return polyhedron.log_slabs(across / lengths, width - margins, width, points)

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
                if (found := Quantity.of_masses(logs)).value > -np.inf and found.error < 0.25:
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
