"""Selectors to build on: one that needs only `select`, a user's `Rule`, and a fixed choice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array, exp, is_exact, log, to_mpmath
from postselect.numeric.events import minima
from postselect.numeric.events.sampled import Sampled
from postselect.numeric.events.softened import Softened
from postselect.numeric.inference import line_search
from postselect.numeric.inference.pieces import Lines, Pieces, rounded, union
from postselect.numeric.inference.targets import EXACT_REGION, blocks
from postselect.numeric.quantities import Quantity
from postselect.numeric.routes import CLOSED_FORM, Effort, Route
from postselect.numeric.sampling import clouds
from postselect.numeric.sampling.tilting import Tilting, most_samples
from postselect.numeric.selection import infinite
from postselect.numeric.selection.keys import Label, Masks, by_key, equal
from postselect.numeric.selection.selector import NO_FLOOR, Candidates, Event, Selector
from postselect.numeric.selection.truth import Truth
from postselect.symbolic.errors import DerivationError, InputError, LimitError

if TYPE_CHECKING:
    from sympy import Expr

    from postselect.numeric.events.known import Known
    from postselect.symbolic.models.model import Model
    from postselect.symbolic.selection.derivation import RegionFormulas
    from postselect.symbolic.selection.rules import Rule

MAX_SEARCHED = 64
"""The most candidates whose least π are all searched for."""


class Sampling(Selector):
    """Everything follows from `select`, by sampling and by search. Override what a rule knows."""

    outer_edge: bool | None = None
    """Whether some region has one, which makes PSML's MSE infinite. None tests for it."""
    vanishes = False
    """Whether every π_k can be made zero, so that MSNL is PSML."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self._places: dict[tuple[bytes, tuple[float, ...]], Array | None] = {}
        self._minima: dict[tuple[bytes, bytes, Effort], Quantity] = {}

    def event(self, key: Array) -> Sampled:
        return Sampled(self.candidates.one(key), key, self.select)

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        return ((rows, self.event(key)) for key, rows in by_key(keys))

    def listed(self, point: Array) -> Array | None:
        return None if isinstance(self.keys, Masks) else self.keys.every(np.inf)

    def fixed(self, label: Label) -> Selector:
        return Fixed(self.candidates, np.asarray(label))

    def softened(self, scale: float) -> Selector:
        factor = float(np.hypot(1, scale))
        return Softened(self, self.widened(self.candidates.widened(factor), factor), scale)

    def widened(self, candidates: Candidates, factor: float) -> Selector:
        """The same rule on the user's data, whose noise these candidates make `factor` larger."""
        return Widened(candidates, self, factor if candidates.has_unit_noise else 1.0)

    @property
    def line_route(self) -> Route:  # type: ignore[override]
        return line_search.ROUTE if type(self).along is Sampling.along else EXACT_REGION

    def along(self, keys: Array, lines: Lines) -> Pieces:
        steps = np.broadcast_to(lines.steps, (*lines.shape, lines.origin.shape[1]))
        null, length = (np.broadcast_to(part, lines.shape) for part in (lines.null, lines.length))
        found = [
            # A step too small to change x says only that x is on the edge.
            rounded(self.line(keys[i], lines.origin[i], steps[i, j], null.item(i, j)), length[i, j])
            for i, j in np.ndindex(lines.shape)
        ]
        each = [Pieces(*ends.T) for ends in found]
        return union(Pieces.joined(each)) if each else Pieces.whole((0,))

    def line(self, key: Array, y: Array, step: Array, null: float) -> Array:
        """The (m, 2) intervals of s on which y + s·step keeps the key."""

        def keeps(offsets: Array) -> Array:
            with np.errstate(all="ignore"):
                parts = (self.select(y + s[:, None] * step) for s in blocks(offsets, len(y)))
                return np.concatenate([equal(part, key) for part in parts])

        return line_search.search(keeps, null)

    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        if self.vanishes:
            return NO_FLOOR
        keys = self.keys.every(MAX_SEARCHED if isinstance(self.keys, Masks) else np.inf)
        if keys is None:
            raise LimitError(
                "MSNL and the normalized bound need the least probability of every candidate, and "
                f"are limited to {MAX_SEARCHED} candidates under this rule; use PSML"
            )
        others = keys[~equal(keys, event.keys[0])]
        found = [self.log_minimum(key, typical, effort) for key in others if self.is_possible(key)]
        return Quantity.through(_log_sum, *found) if found else NO_FLOOR

    def log_minimum(self, key: Array, typical: Array, effort: Effort) -> Quantity:
        """log min π_k of (33)."""
        event = self.event(key)
        usual = min(clouds.default_samples(typical.shape[1]), most_samples(event.assumed.model))
        effort = Effort(samples=usual, seed=effort.seed)

        def at(theta: Array) -> Quantity:
            name = key.tobytes(), theta.tobytes(), effort
            if name not in self._minima:
                model, rng = event.assumed.model, effort.rng(1, *key.astype(int).ravel() % 2**16)
                cloud = Tilting.around(event.contains, model, theta, usual, rng)
                self._minima[name] = cloud.inside.log_probability if cloud else NO_FLOOR
            return self._minima[name]

        places = self.least_places(event, None, typical)
        return min(map(at, places), key=lambda least: float(least.value), default=NO_FLOOR)

    def least_places(self, event: Sampled, exact: Known | None, typical: Array) -> list[Array]:
        """From each centre, where π_k is least. There are none if it falls to zero."""
        if not event.assumed.dimension:
            return [np.empty(0)]
        places = []
        with np.errstate(all="ignore"):
            for centre in minima.centres(
                event, typical.astype(float) if is_exact(typical) else typical
            ):
                name = event.keys.tobytes(), centre
                if name not in self._places:
                    log_pi = None if exact is None else exact.pi
                    self._places[name] = minima.search(event, log_pi, np.array(centre))
                if (place := self._places[name]) is None:
                    return []
                places.append(place)
        return places

    def has_outer_edge(self, phi: Array, interpretation: str) -> bool:
        if self.outer_edge is False:
            return False
        if self.outer_edge and (interpretation == "selective" or self.vanishes):
            return True
        truth = Truth(self.candidates.truth, phi, self.select, Effort())
        keys = self.listed(phi)
        for key in [key for key, _ in by_key(truth.plain[1])][:64] if keys is None else keys:
            event, y = self.event(key), truth.plain[0].x[:4]
            if not event.is_corrected:
                continue
            if not self.outer_edge:
                model, y = event.assumed.model, truth.cloud(key).x
                is_linear = model.model.is_linear_gaussian
                if not (is_linear and len(y) and infinite.has_outer_edge(event.contains, model, y)):
                    continue
            # A positive floor in Z_k keeps the normalized estimate within bounds.
            if interpretation == "selective" or self.log_floor(event, y, Effort()).value == -np.inf:
                return True
        return False

    def formulas(self, label: Label, interpretation: str) -> RegionFormulas:
        from postselect.symbolic.selection.derivation import RegionFormulas
        from postselect.symbolic.selection.interpretations import free_mean, has_affine_score

        candidate, truth, _ = self.candidates.statement(label)
        k = int(label if np.ndim(label) == 0 else np.any(label))
        log_p = self.closed_form(label, free_mean(truth)) if has_affine_score(truth) else None
        least = self.closed_minima(label) if interpretation == "normalized" else ()
        log_pi = self.closed_form(label, candidate.model)
        return RegionFormulas(k, interpretation, candidate.model, truth, log_pi, log_p, least)

    def closed_form(self, label: Label, model: Model) -> Expr | None:
        """The log probability of the label under a stated model."""
        return None

    def closed_minima(self, label: Label) -> tuple[Expr, ...] | None:
        """The other candidates' least log π."""
        return () if self.vanishes else None


def _log_sum(*logs: Array) -> Array:
    return log(exp(np.array(logs)).sum()) if is_exact(*logs) else np.logaddexp.reduce(logs)


class Widened(Sampling):
    """Knows of the rule only its `select`, which takes data in a `unit` times smaller."""

    def __init__(self, candidates: Candidates, rule: Sampling, unit: float) -> None:
        super().__init__(candidates)
        self.rule, self.unit, self.limits, self.vanishes = rule, unit, rule.limits, rule.vanishes
        self.risk_samples = rule.risk_samples

    def select(self, y: Array) -> Array:
        return self.rule.select(self.unit * y)

    def is_possible(self, label: Label) -> bool:
        return self.rule.is_possible(label)

    def samples(self) -> Sequence[int]:
        return self.rule.samples()


class RuleSelector(Sampling):
    """Adapts a `Rule`, whose candidates are numbered."""

    def __init__(self, candidates: Candidates, rule: Rule) -> None:
        super().__init__(candidates)
        self.rule, self.outer_edge, self.is_slow = rule, rule.outer_edge, not rule.is_exact
        self._events: dict[int, Sampled] = {}

    def select(self, y: Array) -> Array:
        data = y.view()
        data.flags.writeable = False
        selected, count = np.asarray(self.rule.select(data)), self.keys.size
        if selected.shape != (len(y),):
            raise InputError(
                f"rule must return one index for each row of (batch, N) data, but gave shape "
                f"{selected.shape} for {y.shape}"
            )
        if selected.dtype.kind not in "biuf" or np.any(
            (selected < 0) | (selected >= count) | (selected != selected // 1)
        ):
            raise InputError(f"rule must return whole numbers from 0 to {count - 1}")
        return selected.astype(int, copy=False)

    def event(self, key: Array) -> Sampled:
        if (k := int(key)) not in self._events:
            self._events[k] = (
                self._known_event(k) if self.rule.is_exact else super().event(np.array(k))
            )
        return self._events[k]

    def _known_event(self, k: int) -> Known:
        from postselect.numeric.events.known import Known

        key, truth = np.array(k), self.candidates.truth
        return Known(self.candidates.one(key), key, self.select, self.rule, k, truth)

    @cached_property
    def known(self) -> list[Known]:
        keys = range(self.keys.size) if self.rule.is_exact else ()
        return [self.event(np.array(k)) for k in keys]  # type: ignore[misc]

    @property
    def route(self) -> Route:  # type: ignore[override]
        return Route.worst(e.route for e in self.known) if self.rule.is_exact else super().route

    @property
    def is_corrected(self) -> bool:  # type: ignore[override]
        return any(self.event(np.array(k)).is_corrected for k in range(self.keys.size))

    @property
    def has_exact_moments(self) -> bool:  # type: ignore[override]
        return self.rule.is_exact and all(event.has_exact_moments for event in self.known)

    def is_possible(self, label: Label) -> bool:
        return not self.rule.is_exact or self.known[label].p.expr != -np.inf

    @property
    def line_route(self) -> Route:  # type: ignore[override]
        return line_search.ROUTE if self.rule.line is None else EXACT_REGION

    def line(self, key: Array, y: Array, step: Array, null: float) -> Array:
        if self.rule.line is None:
            return super().line(key, y, step, null)
        found = np.asarray(self.rule.line(int(key), y, step), dtype=float).reshape(-1, 2)
        if not ((found[:, 0] <= 1e-9) & (found[:, 1] >= -1e-9)).any():
            raise InputError(f"the rule's line gives {found.tolist()}, which leaves out s = 0")
        return found

    def log_minimum(self, key: Array, typical: Array, effort: Effort) -> Quantity:
        truth, ones = self.candidates.truth, partial(np.ones, dtype=typical.real.dtype)
        if (declared := self.rule.declared_minimum(int(key))) is not None:
            if declared.is_Float or declared.is_infinite:
                return Quantity(np.array(float(declared)))
            return Quantity(truth.function([declared])(ones(truth.dimension))[0])
        if not self.rule.is_exact:
            return super().log_minimum(key, typical, effort)
        event = self.known[key]
        if not event.is_corrected:
            return Quantity(event.pi.value(ones((1, event.assumed.dimension)))[0])
        if not (places := self.least_places(event, event, typical)):
            return NO_FLOOR
        if is_exact(typical):
            raise DerivationError(
                f"dps needs the least π_{key} exactly; give the rule a log_minimum"
            )
        return Quantity(event.pi.value(np.array(places)).min())

    def closed_form(self, label: Label, model: Model) -> Expr | None:
        return self.rule.closed_form(int(label), model)

    def closed_minima(self, label: Label) -> tuple[Expr, ...] | None:
        models = [self.candidates.statement(k).candidate.model for k in range(self.keys.size)]
        return self.rule.closed_minima(int(label), models)


class Fixed(Sampling):
    """Selects one candidate whatever the data: conventional estimation."""

    is_fixed = vanishes = True
    is_slow = is_corrected = outer_edge = False
    route = CLOSED_FORM

    def __init__(self, candidates: Candidates, key: Array) -> None:
        super().__init__(candidates)
        self.key = key

    def select(self, y: Array) -> Array:
        return np.broadcast_to(self.key, (len(y), *self.key.shape)).copy()

    def select_exactly(self, x: Array) -> Array:
        return self.select(x)

    def event(self, key: Array) -> Sampled:
        from postselect.numeric.events.known import Known
        from postselect.symbolic.selection.rules import always

        assumed, truth = self.candidates.one(key), self.candidates.truth
        return Known(assumed, key, self.select, always(1), int(self.is_possible(key)), truth)

    def is_possible(self, label: Label) -> bool:
        return np.array_equal(label, self.key)

    def widened(self, candidates: Candidates, factor: float) -> Selector:
        return Fixed(candidates, self.key)

    def listed(self, point: Array) -> Array:
        return self.key[None] if (keys := super().listed(point)) is None else keys

    def log_probabilities(self, keys: Array, truth: Truth) -> Quantity:
        logs = np.where(equal(keys, self.key), 0, -np.inf)
        return Quantity(to_mpmath(logs) if is_exact(truth.phi) else logs)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        return Pieces.whole(lines.shape)

    def closed_form(self, label: Label, model: Model) -> Expr:
        from postselect.symbolic.selection.rules import always

        return always(1).closed_form(int(self.is_possible(label)), model)
