"""Checks on a user's statement of a problem, where a slip would give wrong numbers silently."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.selection.solver import Effort
from postselect.numeric.selection.spine import Spine
from postselect.symbolic.errors import InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import Candidate
from postselect.symbolic.selection.rules import Rule, always

DRAWS = 4096


def checked_spine(
    candidates: Sequence[Candidate], rule: Any, truth: Model, values: Mapping[Any, Any]
) -> Spine:
    if not isinstance(candidates, Sequence) or not candidates:
        raise InputError("candidates must be a list of at least one ps.Candidate(model, phi)")
    if not all(isinstance(candidate, Candidate) for candidate in candidates):
        raise InputError("candidates must hold ps.Candidate(model, phi) objects")
    if not isinstance(truth, Model):
        raise InputError(f"truth must be a ps.Model, not {truth!r}")
    if rule is None and len(candidates) == 1:
        rule = always(0)
    if not isinstance(rule, Rule):
        if not callable(rule):
            raise InputError(
                "rule must be a ps.Rule, or a function from (batch, N) data to indices"
            )
        rule = Rule(rule)
    if len(candidates) == 1:
        rule = replace(always(0), select=rule.select)
    spine = StatedSpine(list(candidates), rule, truth, dict(values))
    for region in spine.regions:
        if region.model.size != spine.size:
            raise InputError(
                f"candidate {region.k} describes data of length {region.model.size}, "
                f"but truth describes data of length {spine.size}"
            )
        with np.errstate(all="ignore"):
            (length,) = region.phi(np.ones(region.model.dimension)).shape
        if length != spine.dimension:
            raise InputError(
                f"candidate {region.k}'s phi has {length} entries, "
                f"but truth has {spine.dimension} real parameters; a complex one counts as two"
            )
    return spine


class StatedSpine(Spine):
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
        """φ must be allowed, and a rule's formula must describe what its `select` does."""
        phi = phi.astype(float)
        if self.truth.uniforms is None and self.truth.model.sampler is None:
            return
        with np.errstate(all="ignore"):
            x = self.draw(phi, DRAWS if self.rule.is_exact else 1, np.random.default_rng(0))
            allowed = np.isfinite(self.truth.log_pdf(x[0], phi))
        if not allowed:
            raise InputError(f"phi = {phi} lies outside the true family's parameter space")
        if not self.rule.is_exact:
            return
        stated = np.asarray(self.probabilities(phi, Effort()))
        seen = np.bincount(self.select(x), minlength=self.count) / DRAWS
        slack = 6 * np.sqrt(np.abs(stated * (1 - stated)) / DRAWS) + 8 / DRAWS
        if not (abs(stated.sum() - 1) < 1e-7 and np.all(np.abs(seen - stated) < slack)):
            raise InputError(
                f"the rule's log_probability gives {stated} at this phi, but its select chooses "
                f"with frequencies {seen}; make the two describe the same regions"
            )
