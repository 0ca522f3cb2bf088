"""The lasso on one support, as a spine of three candidates: no columns, these, and all others."""

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array
from postselect.numeric.selection.derivation import Derivation, Derivations, Values
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures.supports import Signs, matching
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.interpretations import Candidate
from postselect.symbolic.selection.rules import Rule

if TYPE_CHECKING:
    from postselect.numeric.structures.lasso import Lasso


def _derivation(lasso: "Lasso", key: Any, interpretation: str) -> Derivation:
    """H stands for the active columns. π_k has no closed form, and `at` samples it."""
    (model, _), truth = subspace.models()
    empty = Candidate(model.model, model.phi, {subspace.H: lasso.X[:, :0]})
    own = int(np.any(key))

    def select(x: Array) -> Array:
        signs = lasso.signs(x)
        return np.where(matching(signs, key), own, 2 * signs.any(axis=1))

    candidates, rule = (
        [empty, model, model],
        Rule(select, log_minimum=lambda k: -sp.oo if k else None),
    )
    values = {subspace.H: lasso.X[:, np.flatnonzero(key)], subspace.sigma: lasso.sigma}
    spine = cache(partial(Spine, candidates, rule, truth, values))
    return Derivations(candidates, rule, truth, interpretation, spine)[own]


class OnSupport(Derivation):
    """The formulas hold for any signs. Their values need signs: those of `.signed`, or of x."""

    def __init__(self, lasso: "Lasso", key: Any, interpretation: str) -> None:
        vars(self).update(vars(_derivation(lasso, key, interpretation)), _lasso=lasso, _key=key)

    def at(
        self,
        x: ArrayLike | None = None,
        theta: ArrayLike = (),
        phi: ArrayLike | None = None,
        dps: int | None = None,
    ) -> Values:
        if isinstance(self._key, Signs) or self.interpretation == "naive" or not self._key.any():
            return super().at(x, theta, phi, dps)
        data = as_array(() if x is None else x, "x").ravel()
        signs = self._lasso.signs(data[None]) if len(data) == self._lasso.size else None
        if signs is None or not matching(signs, self._key)[0]:
            raise InputError(
                "π_k depends on the signs: give an x that selects this support, or use "
                "derive(...).signed[signs]"
            )
        signed = _derivation(self._lasso, Signs(signs[0].tolist()), self.interpretation)
        return signed.at(x, theta, phi, dps)
