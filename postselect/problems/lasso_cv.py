"""Regression after the lasso, with its penalty chosen by cross-validation.

A key is the signs, and then the chosen penalty's place in the list. Along a line the final lasso
keeps its signs on one stretch. Within it every fold's lasso is walked at every penalty, and each
rival penalty takes the parts where its test error is lower.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array
from postselect.numeric.candidates.designs import Design
from postselect.numeric.candidates.folds import Folded, fold_numbers
from postselect.numeric.events.rules import Sampling
from postselect.numeric.events.unknown_noise import Sees, engine_for
from postselect.numeric.homotopy import FaceTable, Homotopy
from postselect.numeric.inference import walking
from postselect.numeric.inference.paths import Paths
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, complement, rounded
from postselect.numeric.inference.targets import blocks
from postselect.numeric.lasso import LassoSolver
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Quantity
from postselect.numeric.routes import Effort, Limits
from postselect.numeric.selection.keys import Label, Signs
from postselect.numeric.selection.selector import NO_FLOOR, Event
from postselect.numeric.selection.truth import Truth
from postselect.options import Columns, Df, Intercept, Kind, Option, Sigma
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError, LimitError

MAX_FITS = 20_000
"""Folds times penalties."""
MAX_ARC_WORK = 300_000
"""That, times columns and targets. With unknown σ each value tested needs its own walks."""
MAX_REMEMBERED = 2**24


def lasso_cv(
    X: Columns,
    penalties: Annotated[ArrayLike, Option(Kind.LIST, "The values of λ to choose from.")],
    folds: Annotated[int | ArrayLike, Option(Kind.LABELS, "How many, or each row's label.")] = 5,
    sigma: Sigma = None,
    *,
    df: Df = None,
    intercept: Intercept = False,
) -> Problem:
    """As `lasso`, at the penalty with the least squared error on held-out rows, summed over them.

    The largest penalty wins a tie. Results condition on the penalty, the support and the signs,
    and an estimate has the `.penalty`, the `.signs` and the lasso's own `.coefficients`.

    Args:
        X: (N, M). The columns are used as given, and may outnumber the rows.
        penalties: Values of λ in ½‖y − Xb‖² + λ‖b‖₁, which must not depend on y. A fold scales them
            by its share of training rows.
        folds: A number of runs of consecutive rows, or a label for each row.
        sigma: The noise's standard deviation, or "unknown".
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
        intercept: Whether every fit has a constant, which is not penalised.
    """
    design = Design.of(X)
    size, columns = design.matrix.shape
    penalties, folds = np.atleast_1d(as_array(penalties, "penalties")), fold_numbers(folds, size)
    if penalties.ndim > 1 or not penalties.size or penalties.min() <= 0:
        raise InputError("penalties must be a list of positive numbers")
    if (fits := len(penalties) * (folds.max() + 1)) > MAX_FITS:
        raise LimitError(f"folds times penalties is {fits:,}, past the limit of {MAX_FITS:,}")
    noise, keys = Noise.white(size, sigma, df, unknown=True), Tuned(columns, None, len(penalties))
    selector = CrossValidated(Folded(design, noise, keys, folds, bool(intercept)), penalties)
    settings = {"X": design.matrix, "N": size, "M": columns, "penalties": penalties.copy()}
    settings |= {"folds": int(folds.max()) + 1, **noise.settings, "intercept": bool(intercept)}
    return ReadyMade(engine_for(selector, Sees.DATA), "lasso_cv", settings)


@dataclass(frozen=True)
class Tuned(Signs):
    """Signs, and one of `choices` penalties. A label covers every penalty."""

    choices: int = 1

    def every(self, most: float) -> Array | None:
        return self._crossed(super().every(most / self.choices))

    def members(self, label: Label) -> Array | None:
        """Most pairs of signs and a penalty are very rare, so those that are drawn stand in."""
        return None

    def _crossed(self, signs: Array | None) -> Array | None:
        if signs is None:
            return None
        choices = np.tile(np.arange(self.choices, dtype=np.int16), len(signs))
        return np.c_[signs.repeat(self.choices, axis=0), choices]


class CrossValidated(Sampling):
    candidates: Folded
    outer_edge, risk_samples = True, (2**14, 2**14)

    def __init__(self, candidates: Folded, penalties: Array) -> None:
        super().__init__(candidates)
        self.split, self.given = candidates.split(), penalties.copy()
        self.penalties = np.outer(self.split.shares, penalties) / candidates.noise.sigma
        self.order = np.argsort(-penalties, kind="stable")
        self.rank = np.argsort(self.order)
        self.solvers = [LassoSolver(X, 1.0) for X in self.split.X]
        self.vanishes = candidates.noise.is_unknown
        work = self.keys.size * self.penalties[1:].size
        self.limits = Limits(work, "columns × folds × penalties", 100, 600, 600, 20, 20)
        self._table = FaceTable(self.split)
        self._starts: dict[bytes, Array] = {}

    def remark(self, key: Array) -> str:
        return f"given that cross-validation chose the penalty {self.given[key[-1]]:.6g}"

    def samples(self) -> Sequence[int]:
        return self.risk_samples

    def _fits(self, fold: int, y: Array, penalties: Array) -> tuple[Array, Array]:
        """Signs and coefficients (rows, penalties, M). Dividing by λ lets one solver serve all."""
        solver, scaled = (
            self.solvers[fold],
            (y @ self.split.train[fold])[:, None] / penalties[..., None],
        )
        z, shape = scaled.reshape(-1, scaled.shape[2]), (*scaled.shape[:2], self.keys.size)
        try:
            signs = solver.signs(z)
        except InputError as error:
            if fold < 0:
                raise
            row = np.argmax(self.candidates.folds == fold)
            raise InputError(
                f"without the fold that holds row {row}, some columns of X are dependent, and the "
                "lasso has no unique solution; remove redundant columns, or choose folds that "
                "each leave rows of every category to train on"
            ) from error
        b = np.zeros(signs.shape)
        for faces in solver.faces(signs):
            b[faces.rows[:, None], faces.span.columns] = faces.shrunk(z[faces.rows], 1.0)
        return signs.reshape(shape), b.reshape(shape) * penalties[..., None]

    def select(self, y: Array) -> Array:
        keys = np.empty((len(y), self.keys.size + 1), dtype=np.int16)
        for rows in blocks(np.arange(len(y)), len(self.order) * self.keys.size):
            errors = np.zeros((len(rows), len(self.order)))
            for fold, penalties in enumerate(self.penalties[:-1, self.order]):
                predicted = self._fits(fold, y[rows], penalties)[1] @ self.split.test_X[fold].T
                errors += np.sum(((y[rows] @ self.split.test[fold])[:, None] - predicted) ** 2, 2)
            best = self.order[errors.argmin(axis=1)]
            keys[rows] = np.c_[
                self._fits(-1, y[rows], self.penalties[-1, best, None])[0][:, 0], best
            ]
        return keys

    def details(self, x: Array, keys: Array) -> Mapping[str, Array]:
        y, best = self.candidates.reduce(x.astype(float)), keys[:, -1]
        b = self._fits(-1, y, self.penalties[-1, best, None])[1][:, 0] * self.candidates.noise.sigma
        return {"penalty": self.given[best], "signs": keys[:, :-1], "coefficients": b}

    def along(self, keys: Array, lines: Lines) -> Pieces:
        work = lines.shape[1] * self.limits.size
        if lines.rss is not None and work > MAX_ARC_WORK:
            raise LimitError(
                f"targets × columns × folds × penalties is {work:,}, past the limit of "
                f"{MAX_ARC_WORK:,} for intervals with unknown σ; give fewer penalties, or sigma"
            )
        steps = np.broadcast_to(lines.steps, (*lines.shape, lines.origin.shape[1]))
        residual = np.zeros_like(lines.origin) if lines.residual is None else lines.residual
        found = []
        for part in blocks(np.arange(np.prod(lines.shape)), 32 * self.penalties.size):
            if self._table.slopes.size > MAX_REMEMBERED or lines.rss is None:
                self._table, self._starts = FaceTable(self.split), {}
            rows, targets = np.unravel_index(part, lines.shape)
            vectors = np.stack([lines.origin[rows], steps[rows, targets], residual[rows]], axis=1)
            paths = Paths.of(lines, part)
            which, *ends = self._lost(paths, vectors, keys[rows])
            lower, upper = (rounded(paths.distance(which, at), paths.length[which]) for at in ends)
            lost = walking.two_sided(walking.collected(which, lower, upper, len(paths.stop)))
            found.append(complement(lost))
        return Pieces.joined(found) if found else Pieces.whole((0,))

    def _first_faces(self, vectors: Array) -> Array:
        """(lines, folds, penalties). Arcs come back to the same lines, so the fits are kept."""
        origins = {origin.tobytes(): origin for origin in vectors[:, 0]}
        if new := [name for name in origins if name not in self._starts]:
            y = np.array([origins[name] for name in new])
            fits = [self._fits(fold, y, own)[0] for fold, own in enumerate(self.penalties[:-1])]
            self._starts |= dict(zip(new, np.stack(fits, axis=1), strict=True))
        every = [self._table.plane(own) for own in vectors]
        planes, first, which = np.unique(every, return_index=True, return_inverse=True)
        signs = np.array([self._starts[origin.tobytes()] for origin in vectors[first, 0]])
        line, fold, _ = np.indices(signs.shape[:3]).reshape(3, -1)
        faces = self._table.find(np.c_[planes[line], fold, signs.reshape(len(line), -1)])
        return faces.reshape(signs.shape[:3])[which]

    def _lost(self, paths: Paths, vectors: Array, keys: Array) -> tuple[Array, Array, Array]:
        """The stretches of the paths on which the key changes: which path, from and to."""
        table, every, best = self._table, np.arange(len(paths.stop)), np.tile(keys[:, -1], 2)
        last = np.full(len(keys), len(self.penalties) - 1)
        final = table.find(np.c_[[table.plane(own) for own in vectors], last, keys[:, :-1]])
        whole = Homotopy(table, paths, every, self.penalties[-1, best], np.tile(final, 2))
        stop = np.minimum(whole.ahead(every, np.zeros(len(every)))[0].clip(min=0), paths.stop)

        faces = np.tile(self._first_faces(vectors), (2, 1, 1))
        which, lower, upper = every, stop, stop + np.inf
        nearest = np.argsort(np.abs(self.rank - self.rank[best, None]), axis=1)
        # The neighbouring penalties take most of a long path, and the rest need not go there.
        for rivals in (own for own in (nearest[:, 1:3], nearest[:, 3:]) if own.size):
            more = self._contests(paths, faces, np.c_[best, rivals], stop)
            which, lower, upper = map(np.append, (which, lower, upper), more)
            left = complement(walking.collected(which, lower, upper, len(every)))
            stop = left.upper.max(axis=1, where=left.lower < left.upper, initial=0)
        return which, lower, upper

    def _contests(
        self, paths: Paths, faces: Array, choices: Array, stop: Array
    ) -> tuple[Array, Array, Array]:
        """The stretches on which the first of each path's `choices` loses to another."""
        faces = np.take_along_axis(faces, choices[:, None], axis=2)
        path, fold, place = np.indices(faces.shape).reshape(3, -1)
        penalties = self.penalties[fold, choices[path, place]]
        folds = Homotopy(self._table, paths, path, penalties, faces.ravel())
        pieces = walking.walked(folds, stop[path], paths.length[path])
        forms = self._table.forms(pieces.value, penalties[pieces.walkers])

        # Each contest steps through the pieces of its two penalties' folds together.
        first = np.searchsorted(pieces.walkers, np.arange(faces.size)).reshape(faces.shape)
        path, rival = np.nonzero(choices != choices[:, :1])
        places = np.stack([first[path, :, rival].T, first[path, :, 0].T])

        def contest(walkers: Array, at: Array) -> tuple[Array, Array]:
            own, at = places[..., walkers], np.minimum(at, stop[path[walkers]])
            while (passed := (ends := pieces.end[own]) < at).any():
                own += passed
            places[..., walkers], (theirs, ours) = own, forms.take(own, axis=0).sum(axis=1)
            return ends.min(axis=(0, 1)) - at, rounded(theirs - ours, np.abs(ours), PARALLEL / 10)

        leads = walking.walked(contest, stop[path], paths.length[path])
        wins_ties = (self.rank[choices[path, rival]] < self.rank[choices[path, 0]])[leads.walkers]
        leads.value[wins_ties & ~leads.value.any(axis=(1, 2)), 0, 0] = -1
        path = path[leads.walkers]
        which, lower, upper = paths.negative(path, leads.value, leads.start, leads.end)
        return path[which], lower, upper

    def is_possible(self, label: Label) -> bool:
        return self.candidates.is_independent(np.asarray(label)[: self.keys.size] != 0)

    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        """Every π falls to zero but those of the empty support, which are constant."""
        if self.vanishes:
            return NO_FLOOR
        empty = Truth(self.candidates.truth, 0 * typical[0], self._enters, effort)
        return empty.cloud(np.array(False)).log_probability

    def _enters(self, y: Array) -> Array:
        return np.count_nonzero(self.select(y)[:, :-1], axis=1) > 0
