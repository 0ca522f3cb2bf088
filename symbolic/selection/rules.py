"""Selection rules: what a rule must do, and what it may add to make results exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from postselect.symbolic.models.model import Model


@dataclass(frozen=True, eq=False)
class Rule:
    """A selection rule Ψ. Only `select` is needed; what is missing is found numerically.

    Attributes:
        select: From (batch, N) data to the index of the selected candidate in each row.
        log_probability: `(k, model)` to the log probability of selecting k when the data follow
            `model`, as a SymPy expression. It is asked about the candidates (11) and about the
            truth (10), so write it in terms of `model.mean` and not of one model's symbols.
        log_minimum: `k` to the logarithm of the least π_k, (33); `-sympy.oo` for zero, and None
            if it is not known.
        jet: Stands in for `log_probability` where no closed form exists. `(k, model, theta,
            derivatives)`, with a `NumericModel` and (b, d) parameters, to a tuple of log π_k and,
            if `derivatives`, its gradient and Hessian.
        line: `(k, x, direction)` to the intervals of s, as an (m, 2) array, on which
            x + s·direction selects k.
        outer_edge: Whether some region has an outer edge, which makes PSML's MSE infinite.
    """

    select: Callable[[Any], Any]
    log_probability: Callable[[int, Model], sp.Expr] | None = None
    log_minimum: Callable[[int], Any] | None = None
    jet: Callable[[int, Any, Any, bool], Any] | None = None
    line: Callable[[int, Any, Any], Any] | None = None
    outer_edge: bool | None = None

    def declared_minimum(self, k: int) -> sp.Expr | None:
        declared = self.log_minimum and self.log_minimum(k)
        return None if declared is None else sp.sympify(declared, strict=True)

    def closed_form(self, k: int, model: Model) -> sp.Expr | None:
        return self.log_probability and sp.sympify(self.log_probability(k, model), strict=True)

    def closed_minima(self, k: int, models: Sequence[Model]) -> tuple[sp.Expr, ...] | None:
        """The least log π of the candidates other than k, if all have closed forms."""
        minima = []
        for other, model in enumerate(models):
            if other != k:
                least = self.declared_minimum(other)
                least = self.closed_form(other, model) if least is None else least
                if least is None or least.is_Float or least.has(*model.blocks):
                    return None
                minima.append(least)
        return tuple(minima)

    @property
    def is_exact(self) -> bool:
        """Whether selection probabilities need no sampling."""
        return self.log_probability is not None or self.jet is not None


def always(choice: int) -> Rule:
    """The rule that selects one candidate whatever the data: conventional estimation."""

    def log_probability(k: int, model: Model | None = None) -> sp.Expr:
        return sp.S.Zero if k == choice else -sp.oo

    return Rule(
        select=lambda x: np.full(len(x), choice),
        log_probability=log_probability,
        log_minimum=log_probability,
        line=lambda k, x, direction: np.array([[-np.inf, np.inf]]),
        outer_edge=False,
    )
