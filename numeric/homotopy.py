"""The lasso of each fold, followed along paths of the data from one set of signs to the next.

With its signs fixed, a lasso is linear in (1, s, g, λ): a path's coordinates and the penalty. Such
a face is solved once, and serves every penalty and every arc through the same line.
"""

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.folds import Split
from postselect.numeric.candidates.spans import DEPENDENT
from postselect.numeric.inference import walking
from postselect.numeric.inference.paths import Paths
from postselect.numeric.inference.pieces import PARALLEL, rounded
from postselect.numeric.inference.targets import blocks
from postselect.symbolic.errors import ConvergenceError

MAX_PIVOTS = 1000
SLACK = 1e-11
"""An optimality condition may fail by this much, beside the terms of its margin."""
LOST = (
    "the lasso could not be followed along a target's line; the columns of X may be nearly "
    "dependent within a fold, so remove redundant columns or the smallest penalties"
)


class FaceTable:
    """The faces met so far. A face's name is its plane, its fold, and then its signs.

    Its `slopes` (4, M) give the signed coefficient of each active column, and each other's
    correlation with the residual. Its `errors` (4, 4) give the fold's squared test error.
    """

    def __init__(self, split: Split) -> None:
        self.split, columns = split, split.X.shape[2]
        self.lengths = np.linalg.norm(split.X, axis=1)
        self.names = np.empty((0, 2 + columns), dtype=np.int32)
        self.slopes, self.errors = np.empty((0, 4, columns)), np.empty((0, 4, 4))
        self._faces: dict[bytes, int] = {}
        self._planes: dict[bytes, int] = {}
        self._data: list[tuple[Array, Array]] = []

    def plane(self, vectors: Array) -> int:
        """The number of an origin, a step and a residual."""
        if (name := vectors.tobytes()) not in self._planes:
            self._planes[name] = len(self._planes)
            self._data.append(((vectors @ self.split.train).mT, (vectors @ self.split.test).mT))
        return self._planes[name]

    def find(self, names: Array) -> Array:
        """The faces' numbers. Those that are new get solved."""
        known, faces = len(self._faces), self._faces
        names = np.ascontiguousarray(names, dtype=np.int32)
        texts = names.view(f"V{4 * names.shape[1]}").ravel().tolist()
        found = np.array([faces.setdefault(text, len(faces)) for text in texts], dtype=int)
        if len(faces) > len(self.names):
            self.names, self.slopes, self.errors = (
                np.resize(table, (2 * len(faces), *table.shape[1:]))
                for table in (self.names, self.slopes, self.errors)
            )
        self.names[found] = names
        new = np.arange(known, len(faces))
        new = new[np.argsort(np.count_nonzero(self.names[new, 2:], axis=1))]
        for part in blocks(new, 8 * self.split.X[0].size):
            self.slopes[part], self.errors[part] = self._solved(self.names[part])
        return found

    def _solved(self, names: Array) -> tuple[Array, Array]:
        folds, signs, each = names[:, 1], names[:, 2:], np.arange(len(names))[:, None]
        pairs = [(self._data[plane], fold) for plane, fold in names[:, :2].tolist()]
        z, test = (np.array([data[side][fold] for data, fold in pairs]) for side in (0, 1))
        # Active columns go first. Those after them change nothing in their part of a QR.
        most = np.count_nonzero(signs, axis=1).max()
        columns = np.argsort(signs == 0, axis=1, kind="stable")[:, :most]
        own, X, lengths = signs[each, columns, None], self.split.X[folds], self.lengths[folds]
        joined = np.concatenate([X.mT[each, columns].mT, z], axis=2)
        R = np.asarray(np.linalg.qr(joined, mode="r"))[:, :most]
        if R.shape[1] < most:
            raise ConvergenceError(LOST)
        fit, R = R[..., most:] * (own != 0), np.where(own.mT != 0, R[..., :most], np.eye(most))
        pivots = np.abs(R.diagonal(0, 1, 2))
        if np.any((own[..., 0] != 0) & (pivots <= DEPENDENT * lengths[each, columns])):
            raise ConvergenceError(LOST)
        inverse, b = np.linalg.inv(R), np.zeros((*signs.shape, 4))
        sizes = np.linalg.norm(z, axis=1, keepdims=True) * [0, PARALLEL / 10, PARALLEL / 10]
        spread = np.linalg.norm(inverse, axis=2, keepdims=True)
        b[each, columns, :3] = rounded(inverse @ fit, spread, sizes)
        b[each, columns, 3:] = -inverse @ (inverse.mT @ own)
        correlations, misses = -X.mT @ (X @ b), -self.split.test_X[folds] @ b
        correlations[..., :3] = rounded(correlations[..., :3] + X.mT @ z, lengths[..., None], sizes)
        misses[..., :3] = rounded(misses[..., :3] + test, 1, sizes)
        slopes = np.where(signs[..., None] != 0, signs[..., None] * b, correlations)
        return slopes.mT, misses.mT @ misses

    def pivoted(self, faces: Array, edges: Array) -> Array:
        """The faces past these edges. At j column j leaves, or enters as +; at M + j, as −."""
        columns = self.slopes.shape[2]
        codes, which = np.unique(faces * 2 * columns + edges, return_inverse=True)
        faces, (side, column) = codes // (2 * columns), np.divmod(codes % (2 * columns), columns)
        names, place = self.names[faces], (np.arange(len(faces)), 2 + column)
        names[place] = np.where(names[place] == 0, 1 - 2 * side, 0)
        return self.find(names)[which]

    def forms(self, faces: Array, penalties: Array) -> Array:
        """The test errors, as quadratic forms in (1, s, g)."""
        errors, penalties = self.errors[faces], penalties[:, None]
        errors[:, 0] += penalties * errors[:, 3]
        errors[:, :, 0] += penalties * errors[:, :, 3]
        return errors[:, :3, :3]


class Homotopy:
    """A `Piece` for walkers that each have a path, a penalty, and a face to start from."""

    def __init__(
        self, table: FaceTable, paths: Paths, which: Array, penalties: Array, faces: Array
    ) -> None:
        self.table, self.paths, self.which = table, paths, which
        self.penalties, self.faces, self.edges = penalties, faces.copy(), np.full(len(faces), -1)

    def __call__(self, walkers: Array, at: Array) -> tuple[Array, Array]:
        """Cross the edge that ended the last piece, and then the first of any that are violated."""
        reach, pending = np.empty(len(at)), np.arange(len(at))
        for _ in range(MAX_PIVOTS):
            moving = walkers[pending][self.edges[walkers[pending]] >= 0]
            self.faces[moving] = self.table.pivoted(self.faces[moving], self.edges[moving])
            for part in blocks(pending, 64 * self.table.slopes.shape[2]):
                reach[part], self.edges[walkers[part]] = self.ahead(walkers[part], at[part])
            if not len(pending := pending[reach[pending] < 0]):
                return reach, self.faces[walkers]
        raise ConvergenceError(LOST)

    def ahead(self, walkers: Array, at: Array) -> tuple[Array, Array]:
        """The distance to the nearest edge, negative if it is violated; and that edge."""
        terms, faces = self.paths.about(self.which[walkers], at).mT, self.faces[walkers]
        bound = terms[..., :1] * self.penalties[walkers, None, None]
        terms, slopes = np.concatenate([terms, bound], axis=2), self.table.slopes[faces]
        values, active = terms @ slopes, self.table.names[faces, None, 2:] != 0
        upper = np.where(active, values, rounded(bound - values, bound, SLACK))
        lower = np.where(active, 0, rounded(bound + values, bound, SLACK))
        margins = np.concatenate([upper, lower], axis=2).swapaxes(0, 1)
        sizes = np.tile((np.abs(terms[:, :1]) @ np.abs(slopes))[:, 0], 2)
        falls = np.where(margins[0] < -SLACK * sizes, -1, walking.first_fall(*margins))
        return falls.min(axis=1), falls.argmin(axis=1)
