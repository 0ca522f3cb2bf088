"""The lasso's formulas on one support, and their values from its sampled conditional moments."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array, as_vector
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import Quantity
from postselect.numeric.selection import formulas
from postselect.numeric.selection.derivation import FIELDS, Derivation, Derivations, Values
from postselect.numeric.selection.regions import flat
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures.lasso_selection import times
from postselect.numeric.structures.lasso_totals import ROUTE, Truth
from postselect.numeric.structures.supports import Signs, matching
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.rules import Rule, always

if TYPE_CHECKING:
    from postselect.numeric.structures.lasso import Lasso


class OnSupport(Derivation):
    """H stands for the active columns, among three candidates: none, these, and all others.

    The formulas hold for any signs. Their values take those of `.signed`, or of x.
    """

    def __init__(self, lasso: "Lasso", key: Any, interpretation: str) -> None:
        (model, _), truth = subspace.models()
        candidates = [replace(model, values={subspace.H: lasso.X[:, :0]}), model, model]
        own, (X, sigma) = int(np.any(key)), lasso.given
        values = {subspace.H: X[:, np.flatnonzero(key)], subspace.sigma: sigma}
        spine = cache(lambda exact: Spine(candidates, always(own), truth, values))
        rule = Rule(lasso.select, log_minimum=lambda k: -sp.oo if k else None)
        vars(self).update(vars(Derivations(candidates, rule, truth, interpretation, spine)[own]))
        self._plain = Derivations(candidates, rule, truth, "naive", spine)[own]
        self._lasso, self._key = lasso, key

    def at(
        self,
        x: ArrayLike | None = None,
        theta: ArrayLike = (),
        phi: ArrayLike | None = None,
        dps: int | None = None,
    ) -> Values:
        is_naive = self.interpretation == "naive"
        if phi is None and (is_naive or x is None):
            return self._plain.at(x, theta, None, dps)
        Effort(dps).refuse_digits()
        point = as_vector(theta, "theta", int(np.count_nonzero(self._key)))
        plain = None if x is None else self._plain.at(x, point)
        key = self._key if is_naive and x is None else self._signs(x)
        log_z = flat(np.zeros(1), point[None]) if is_naive else self._log_z(key, point)
        found = {}
        if plain is not None:
            for name, part in zip(FIELDS, log_z, strict=False):
                found[name] = Quantity.gather(list(getattr(plain, name) - part))
        if phi is not None:
            truth = Truth(self._lasso, as_vector(phi, "phi", self._lasso.size), Effort())
            moments = _score_moments(truth, key, point)
            pair = formulas.information(moments, log_z) if len(point) else moments[1:]
            found["A"], found["B"] = (Quantity.gather(list(part)) for part in pair)
        return Values.of(found, ROUTE)

    def _signs(self, x: ArrayLike | None) -> Any:
        if isinstance(self._key, Signs) or not self._key.any():
            return self._key
        signs = None if x is None else self._lasso.signs(as_array(x, "x").reshape(1, -1))
        if signs is None or not matching(signs, self._key)[0]:
            raise InputError(
                "these values depend on the signs: give an x that selects this support, or use "
                "derive(...).signed[signs]"
            )
        return Signs(signs[0].tolist())

    def _log_z(self, key: Any, theta: Array) -> Jet:
        """The derivatives of log π_k are moments of the score, where the candidate is true."""
        lasso = self._lasso
        own = Truth(lasso, lasso.X[:, np.flatnonzero(key)] @ theta, Effort())
        mean, covariance, hessian = _score_moments(own, key, theta)
        log_pi = own.log_chance(key), mean, covariance + hessian
        if self.interpretation == "selective" or not len(theta):
            return log_pi
        floor = Truth(lasso, np.zeros(lasso.size), Effort()).log_chance(np.zeros(lasso.columns))
        return formulas.log_normaliser("normalized", log_pi, floor)


def _score_moments(truth: Truth, key: Any, theta: Array) -> Jet:
    """Of log f_k given the selection: pooled, and then in each scrambling."""
    parts = truth.region(key, "naive").parts
    centre, A, B = (
        np.array([parts[name].value, *parts[name].replicas]) for name in ("pseudo_true", "A", "B")
    )
    return times(A, theta - centre), B, A
