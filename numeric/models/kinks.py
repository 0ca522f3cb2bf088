"""A signal with a corner, such as a triangular pulse, has no derivative where a sample meets it.

Formulas then use sign(0) = 0, which gives a finite number that is not a bound.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.models.arithmetic import distance, floats
from postselect.numeric.models.batches import Values, picked, swept
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import nodes
from postselect.symbolic.models.draws import VALUE
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

NUDGE = 1e-12


def require_smooth(
    model: Model, values: Values, found: Array, bound: Callable[[Values], Array]
) -> None:
    """Refuse `found`, which is `bound(values)`, if it jumps when the parameters barely move."""
    moving = [block for block in _kinked(model) if block in values]
    if not (moving and found.size):
        return

    def nudged(steps: int) -> Array:
        rng, moved = np.random.default_rng(0), {}
        for block in moving:
            value = floats(values[block])
            # Unequal shares, since a corner may depend on a difference of parameters.
            share = steps * NUDGE * rng.uniform(1, 2, value.shape if block.is_Matrix else ())
            moved[block] = np.asarray(value + share * (np.abs(value) + (value == 0)))
        return bound({**values, **moved})

    jumps = np.array(False)
    with suppress(InputError, DerivationError, ConvergenceError):
        near, far = nudged(1), nudged(2)
        jumps = np.asarray(distance(floats(found), near) > 1e-5 + 100 * distance(near, far))
    if jumps.any():
        point = picked(values, tuple(np.argwhere(jumps)[0])) if swept(values) else values
        place = ", ".join(f"{block} = {np.squeeze(point[block])}" for block in moving)
        raise DerivationError(
            f"the model has a corner at {place}, so it has no derivative and no Fisher information "
            "there; move the parameters off it, or smooth the corner"
        )


@lru_cache(maxsize=256)
def _kinked(model: Model) -> list[sp.Basic]:
    """The parameters that move a corner. One that the data smooth over does not count."""
    draws = (model.single or model).draws
    parts = [model.mean, model.cov] if model.mean is not None else [draws.term] if draws else []
    kinds = sp.Abs | sp.sign | sp.Heaviside | sp.Max | sp.Min | sp.Rel
    held = named_symbols(
        *(
            node
            for part in parts
            for node in nodes(part)
            if isinstance(node, kinds) and not (node.has(VALUE) or is_complex(node.args[0]))
        )
    )
    return [block for block in model.blocks if block in held]
