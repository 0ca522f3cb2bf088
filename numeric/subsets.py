"""The residual sums of squares of all 2^M subsets of a design's columns, a few operations each.

A binary tree decides on one column at a time. Leaving a column out of a triangular factor takes a
few Givens rotations, which push one coordinate of the data into the residual. The rotations do not
depend on the data, and nothing is squared before it is summed, so ill conditioning costs little.
"""

import numpy as np

from postselect.numeric.arrays import Array


class Subsets:
    """Of the columns of a square, upper triangular R. Bit j of a subset's number is column j."""

    def __init__(self, R: Array) -> None:
        self.columns = len(R)
        self.sizes = np.bitwise_count(np.arange(2**self.columns)).astype(int)
        self._rotations: list[list[tuple[Array, Array]]] = []
        factors = (R / np.abs(R).max(axis=0))[..., None]
        for _ in range(self.columns):
            without, level = factors[:, 1:].copy(), []
            for i in range(len(without) - 1):
                length = np.hypot(without[i, i], without[i + 1, i])
                level.append((without[i, i] / length, without[i + 1, i] / length))
                _rotate(without[:, i:], i, *level[-1])
            self._rotations.append(level)
            factors = np.concatenate([without[:-1], factors[1:, 1:]], axis=-1)

    def masks(self, numbers: Array) -> Array:
        return (numbers[:, None] >> np.arange(self.columns) & 1).astype(bool)

    def numbers(self, masks: Array) -> Array:
        return masks @ (1 << np.arange(self.columns))

    def lost(self, y: Array) -> list[Array]:
        """For each column j, (b, 2^j): what leaving it out adds to each row's residual."""
        found, z = [], y.T[..., None]
        for level in self._rotations:
            without = z.copy()
            for i, rotation in enumerate(level):
                _rotate(without, i, *rotation)
            found.append(without[-1].copy())
            z = np.concatenate([without[:-1], z[1:]], axis=-1)
        return found

    def products(self, first: list[Array], second: list[Array]) -> Array:
        """(b, 2^M): the inner products of two vectors' residuals, from what each has `lost`."""
        total = np.zeros((len(first[0]), len(self.sizes)))
        for j, (a, b) in enumerate(zip(first, second, strict=True)):
            total[:, 2**j : 2 ** (j + 1)] = total[:, : 2**j]
            total[:, : 2**j] += a * b
        return total


def _rotate(rows: Array, i: int, cos: Array, sin: Array) -> None:
    rows[i], rows[i + 1] = cos * rows[i] + sin * rows[i + 1], cos * rows[i + 1] - sin * rows[i]
