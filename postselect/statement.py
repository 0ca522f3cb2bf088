"""Checks on a user's statement of a problem, where a slip would give wrong numbers silently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.stated import Stated, Values
from postselect.numeric.events.rules import Fixed, RuleSelector
from postselect.numeric.inference import ancillary
from postselect.numeric.inference.pieces import Lines, Pieces, Region
from postselect.numeric.inference.targets import Targets
from postselect.numeric.selection.engine import Engine
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import Candidate
from postselect.symbolic.selection.rules import Rule

DRAWS = 4096


def checked_engine(
    candidates: Sequence[Candidate],
    rule: Rule | Callable[[Array], ArrayLike] | None,
    truth: Model,
    values: Values,
) -> Engine:
    if not isinstance(candidates, Sequence) or not candidates:
        raise InputError("candidates must be a list of at least one ps.Candidate(model, phi)")
    if not all(isinstance(candidate, Candidate) for candidate in candidates):
        raise InputError("candidates must hold ps.Candidate(model, phi) objects")
    if not isinstance(truth, Model):
        raise InputError(f"truth must be a ps.Model, not {truth!r}")
    if not (isinstance(rule, Rule) or callable(rule) or (rule is None and len(candidates) == 1)):
        raise InputError("rule must be a ps.Rule, or a function from (batch, N) data to indices")
    stated = CheckedStated(list(candidates), truth, dict(values))
    for k, assumed in enumerate(stated.each):
        if assumed.model.size != stated.size:
            raise InputError(
                f"candidate {k} describes data of length {assumed.model.size}, "
                f"but truth describes data of length {stated.size}"
            )
        with np.errstate(all="ignore"):
            (length,) = assumed.phi(np.ones(assumed.dimension)).shape
        if length != stated.dimension:
            raise InputError(
                f"candidate {k}'s phi has {length} entries, "
                f"but truth has {stated.dimension} real parameters; a complex one counts as two"
            )
    if rule is None or len(candidates) == 1:
        return StatedEngine(Fixed(stated, np.array(0)))
    return StatedEngine(CheckedRule(stated, rule if isinstance(rule, Rule) else Rule(rule)))


class StatedEngine(Engine):
    candidates: Stated

    def draw_noise(self, count: int, rng: np.random.Generator) -> Array:
        return self.candidates.draw_noise(count, rng)

    def lines(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        return super().targets(x, keys, contrasts)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        """Where the rule reads a residual whose law the truth gives, that is not held fixed."""
        for targets, lines in self.candidates.targets(x, keys, contrasts):
            own = Pieces.joined([self.selector.along(keys[targets.rows], lines)])
            parts, route = [], self.selector.line_route.plus(targets.route.error)
            for n, (i, j) in enumerate(np.ndindex(lines.shape)):
                ends = np.array([own.lower[n], own.upper[n]]).T
                others = self._other_residuals(keys[targets.rows[i]], lines, i, j, ends)
                route = route if others is None else ancillary.ROUTE
                parts.append(Pieces(*(ends if others is None else np.r_[ends, others]).T))
            yield replace(targets, route=route), Pieces.joined(parts) if parts else own

    def _other_residuals(
        self, key: Array, lines: Lines, i: int, j: int, ends: Array
    ) -> Array | None:
        x, step = lines.origin[i], lines.steps[0, j]
        free, residual = self.candidates.residual(x, step)
        # A search as coarse as that of the other lines would miss pieces like a thin one.
        is_thin = np.any((ends[:, 0] <= 0) & (ends[:, 1] >= 0) & (ends[:, 1] < ends[:, 0] + 0.1))
        if self.is_fixed or is_thin or not len(residual):
            return None
        return ancillary.pieces(
            lambda y: self.selector.select(y) == key,
            x,
            step,
            free,
            residual,
            lines.null[i, j],
            ends,
        )


class CheckedStated(Stated):
    @property
    def can_draw(self) -> bool:
        return self.truth.uniforms is not None or self.truth.model.sampler is not None

    def check_phi(self, phi: Array) -> None:
        if not self.can_draw:
            return
        with np.errstate(all="ignore"):
            x = self.draw(phi.astype(float), 1, np.random.default_rng(0))
            if not np.isfinite(self.truth.log_pdf(x[0], phi.astype(float))):
                raise InputError(f"phi = {phi} lies outside the true family's parameter space")


class CheckedRule(RuleSelector):
    candidates: CheckedStated
    _is_rowwise = False

    def select(self, x: Array) -> Array:
        """A missing `axis=1` makes a rule depend on the whole batch, and raises nothing."""
        selected = super().select(x)
        if not self._is_rowwise and len(x) > 2:
            for at in range(0, min(len(x) - 1, 128), 2):
                if np.any(super().select(x[at : at + 2]) != selected[at : at + 2]):
                    raise InputError(
                        "rule chose differently for the same row in another batch; it must use "
                        "each row alone (is an axis=1 missing?), and no random numbers"
                    )
            self._is_rowwise = len(x) >= 128
        return selected

    def check_phi(self, phi: Array) -> None:
        """A rule's formula must describe what its `select` does."""
        super().check_phi(phi)
        if not (self.rule.is_exact and self.candidates.can_draw):
            return
        phi = phi.astype(float)
        x = self.candidates.draw(phi, DRAWS, np.random.default_rng(0))
        stated = np.exp([event.p.value(phi[None])[0] for event in self.known])
        seen = np.bincount(self.select(x), minlength=len(stated)) / DRAWS
        slack = 6 * np.sqrt(np.abs(stated * (1 - stated)) / DRAWS) + 8 / DRAWS
        if not (abs(stated.sum() - 1) < 1e-7 and np.all(np.abs(seen - stated) < slack)):
            raise InputError(
                f"the rule's log_probability gives {stated} at this phi, but its select chooses "
                f"with frequencies {seen}; make the two describe the same regions"
            )
