"""Whether a sample can give a mean. Under a heavy tail, the spread of its batches does not tell."""

from collections.abc import Callable

import numpy as np

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import DerivationError

ROUNDS = 16
MOST_UNSEEN = 1 / 3


def unseen_share(terms: Array, more: Callable[[], Array]) -> float:
    """The largest share of the mean of |terms| (n, m) that lies beyond the sample's extremes.

    A power law is fitted to the largest terms, by Hill's estimator. A mean that it makes infinite,
    or largely unseen, is refused. Rare outliers also look heavy at first, so before that the fit
    moves further out, on fresh samples from `more`.
    """
    count, total = int(len(terms) ** 0.5 / 2), np.abs(terms).sum(axis=0)

    def largest(values: Array) -> Array:
        return -np.partition(-np.abs(values), count, axis=0)[: count + 1]

    def share(top: Array, samples: int) -> float:
        with np.errstate(all="ignore"):
            index = (1 - count**-0.5) / np.log(top[:count] / top[count]).mean(axis=0)
            beyond = top[count] * (count / samples) ** (1 / index) / (index - 1)
            shares = np.where(index > 1, beyond / (beyond + total), 1)
        return float(np.max(shares, where=top[count] > 0, initial=0))

    found = share(largest(terms), 1)
    if found > 0.02:
        found = share(largest(np.vstack([largest(more()) for _ in range(ROUNDS)])), ROUNDS)
    if found > MOST_UNSEEN:
        raise DerivationError(
            "the bound does not exist, or is beyond sampling: under the truth the score or the "
            "Hessian has so heavy a tail that the moments in A and B do not settle"
        )
    return found
