"""The true law at one φ, and draws from it that are split by what they select."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.routes import Effort
from postselect.numeric.sampling import clouds
from postselect.numeric.sampling.clouds import Cloud, Select
from postselect.numeric.sampling.cooling import Population
from postselect.numeric.selection.keys import equal

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel

POPULATION = 2**13
WIDEST = 16.0
ENOUGH = 400
"""Effective points, past which their own spread shows their error."""
MAX_ERROR = 0.25
"""A population with a larger relative error has too few families left to show it."""


@dataclass(frozen=True, eq=False)
class Truth:
    model: NumericModel
    phi: Array
    select: Select
    effort: Effort
    _clouds: dict[bytes, Cloud] = field(default_factory=dict)

    @property
    def samples(self) -> int:
        return self.effort.samples or clouds.PILOT

    @cached_property
    def plain(self) -> tuple[Cloud, Array]:
        """Plain draws, and the key that each selects."""
        self.effort.refuse_digits()
        clouds.check_size(self.samples, self.model.size)
        drawn = clouds.draw(self.model, self.phi, self.samples, self.effort.rng(2))
        return drawn, self.select(drawn.x)

    @property
    def has_drawn(self) -> bool:
        return "plain" in vars(self)

    def cloud(self, key: Array) -> Cloud:
        """The draws that select `key`. A rare region is sampled again; it is empty if unreached."""
        drawn, keys = self.plain
        rows = equal(keys, key)
        if rows.mean() >= clouds.RARE:
            return drawn[rows]
        name = key.astype(keys.dtype).tobytes()
        if name not in self._clouds:
            if keys.ndim > 1:
                self._clouds.clear()  # Supports are many, and each is asked about in one go.
            self._clouds[name] = self._rare(key, drawn[rows], self.effort.rng(3, crc32(name)))
        return self._clouds[name]

    def _rare(self, key: Array, drawn: Cloud, rng: np.random.Generator) -> Cloud:
        def inside(x: Array) -> Array:
            return equal(self.select(x), key)

        best = drawn
        # A quarter of the samples is plenty, unless the proposal fits the region poorly.
        for samples in (max(self.samples // 4, clouds.PILOT), self.samples):
            better = clouds.reach(inside, self.model, self.phi, samples, rng, best)
            best = max(best, better, key=lambda points: points.effective_size)
            if not 0 < best.effective_size < clouds.RARE * samples:
                break
        if not len(best) or len(drawn) > ENOUGH // 4 or (self.model.uniforms or 0) < 2:
            return best
        # A proposal can settle on a few lobes and look precise, so a second method checks it.
        if (cooled := self._cooled(inside, rng)) is None:
            return best
        error, other_error = (float(points.log_probability.error) for points in (best, cooled))
        agrees = cooled.log_mass - best.log_mass < 3.5 * np.hypot(error, other_error)
        if agrees and best.effective_size > ENOUGH:
            return best
        return cooled if other_error < MAX_ERROR else drawn

    def _cooled(self, inside: Select, rng: np.random.Generator) -> Cloud | None:
        model, count = self.model, min(POPULATION, clouds.most_samples(self.model.size))

        def holds(normals: Array) -> Array:
            return clouds.made_inside(inside, model, self.phi, normals)[1]

        points = Population(holds, np.zeros(model.uniforms or 0), count, rng)
        if not points.cool(WIDEST):
            return None
        points.move(8)
        x = model.from_normals(self.phi, points.z)
        log_weights = np.full(count, points.log_mass - np.log(count))
        return Cloud(model, self.phi, self.phi, points.z, x, log_weights, points.family)
