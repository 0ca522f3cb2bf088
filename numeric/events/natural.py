"""Events of Gaussian data, through a statistic t ~ N(Rη, R) in which they are simple.

The event gives K(η), the log of the integral of exp(ηᵀt − tᵀR⁻¹t/2) over it, with its derivatives:
the mean and covariance of t there. Near an edge η is huge, and finding those from the derivatives
of log π would cancel every digit.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array
from postselect.numeric.candidates.spans import times
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.quantities import Quantity, Replicated, replica_numbers
from postselect.numeric.routes import Route
from postselect.numeric.selection.keys import Lookup
from postselect.numeric.selection.selector import Assumed, Event, Fit, Law, Moments, Parametrised
from postselect.numeric.selection.truth import Truth
from postselect.numeric.tails.cut_normal import LOG_ROOT


class Natural(Parametrised):
    """A linear candidate in η, placed at rows y, where the statistic is `t` (b, d).

    `Q` is the inverse of `R`. `gain` is the derivative of the candidate's own parameters by η.
    A statistic may move a distant edge nearer, as that keeps digits and changes no correction.
    """

    def __init__(self, own: Assumed, y: Array, t: Array, R: Array, Q: Array, gain: Array) -> None:
        self.own, self.y, self.t, self.R, self.Q, self.gain = own, y, t, R, Q, gain
        self.dimension, self.eta = t.shape[1], times(Q, t)
        self.centre = own.maximum_likelihood(y)[0]

    def _change(self, eta: Array) -> Array:
        return times(self.gain, eta - self.eta)

    def phi(self, theta: Array) -> Array:
        return self.own.phi(self.centre + self._change(theta))

    def offset(self, theta: Array, phi: Array) -> Array:
        return self.own.offset(self.centre, phi) + self.own.phi(self._change(theta))

    def jacobian(self, theta: Array) -> Array:
        return self._jacobian

    @cached_property
    def _jacobian(self) -> Array:
        return self.own.jacobian(self.centre) @ self.gain

    def parameters(self, theta: Array) -> Array:
        return self.own.parameters(self.centre + self._change(theta))

    def scales(self) -> tuple[Array, Array]:
        forward, back = self.own.scales() or (np.eye(self.dimension),) * 2
        return forward @ self.gain, np.linalg.inv(self.gain) @ back

    @cached_property
    def _log_volume(self) -> Array:
        return np.linalg.slogdet(self.R)[1] / 2 + self.dimension * LOG_ROOT

    def log_normaliser(self, theta: Array, rows: Array) -> Jet:
        """K with no selection."""
        value, mean, cov = formulas.unconfined(theta, self.R[rows])
        return value + self._log_volume[rows], mean, cov


@dataclass(frozen=True, eq=False)
class StatisticLaw:
    """Observed values of t; or with `cov`, its means given the selection."""

    assumed: Natural
    mean: Array
    cov: Array | None = None

    @property
    def typical(self) -> Array:
        return self.assumed.y

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        return formulas.pairing(theta, self.mean[rows])

    def start(self) -> Array:
        return self.assumed.eta + times(self.assumed.Q, self.mean - self.assumed.t)

    def score_moments(self, theta: Array) -> Jet:
        assert self.cov is not None
        _, mean, hessian = formulas.pairing(theta, self.mean)
        return mean, self.cov, hessian


class Confined(Event):
    assumed: Natural
    route: Route

    @abstractmethod
    def partition(self, truth: Truth) -> Replicated[Objective]:
        """K near the truth's own η."""

    def log_rest(self, truth: Truth) -> Quantity:
        """The log probability of whatever else the event asks, of data independent of t."""
        return Quantity(np.zeros(len(self.keys)))

    def observed(self, y: Array) -> Law:
        return StatisticLaw(self.assumed, self.assumed.t)

    def _jets(self, truth: Truth) -> tuple[Replicated[Objective], Replicated[Jet]]:
        K, rows = self.partition(truth), np.arange(len(self.keys))
        jets = [K[r](self.assumed.eta, rows) for r in replica_numbers(K)]
        return K, Replicated(jets[0], jets[1:])

    def log_probability(self, truth: Truth) -> Quantity:
        jets, rows = self._jets(truth)[1], np.arange(len(self.keys))
        whole = self.assumed.log_normaliser(self.assumed.eta, rows)[0]
        logs = np.array([jet[0] for jet in jets.replicas or [jets.value]]) - whole
        return Quantity.sum([Quantity.of_masses(logs), self.log_rest(truth)])

    def moments(self, truth: Truth) -> Moments:
        """The candidate is right about t, so the truth's η is its selective limit."""
        (K, jets), own = self._jets(truth), self.assumed
        laws: list[Law] = [StatisticLaw(own, *jets[r][1:]) for r in replica_numbers(jets)]
        route = self.route if len(laws) > 1 or not self.route.is_sampled else Route("sampling")
        exact = Fit(Quantity(own.eta), np.ones(len(own.t), dtype=bool), K, route)
        return Moments(Replicated(laws[0], laws[1:]), route, exact)

    def normalised(
        self, K: Replicated[Objective], interpretation: str, floor: Quantity
    ) -> Replicated[Objective]:
        """What takes the place of log Z_k. `floor` is over the constant factor of π_k."""
        if interpretation == "selective":
            return K

        def own(replica: int) -> Objective:
            def log_z(eta: Array, rows: Array) -> Jet:
                whole = self.assumed.log_normaliser(eta, rows)
                log_pi = formulas.minus(K[replica](eta, rows), whole)
                found = formulas.log_normaliser(interpretation, log_pi, floor[replica][rows])
                return found[0] + whole[0], found[1] + whole[1], found[2] + whole[2]

            return log_z

        return Replicated(own(0), Lookup(len(replica_numbers(K, floor)) - 1, lambda r: own(r + 1)))
