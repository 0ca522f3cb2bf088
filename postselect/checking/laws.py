"""The random symbols of a statement, each with the model that it follows."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from postselect.checking.failures import Unsettled
from postselect.checking.nodes import expected
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.trees import free, holds, is_matrix, mapped, rename
from postselect.symbolic.models.model import Model


@dataclass(frozen=True)
class RandomVariable:
    """What the statement calls `variable` is the data of `model`."""

    variable: Any
    model: Model

    @property
    def symbols(self) -> frozenset[Any]:
        return free(sp.Tuple(self.variable))

    def is_in(self, expr: Any) -> bool:
        return not self.symbols.isdisjoint(free(expr))

    def in_data(self, expr: Any) -> Any:
        """`expr` in terms of the model's own data."""
        data = self.model.data
        if self.variable == data:
            return expr
        is_entry = is_matrix(data) and not is_matrix(self.variable)
        return rename(expr, self.variable, data[0, 0] if is_entry else data)


def random_variables(model: Any) -> list[RandomVariable]:
    """From `model=`, in an order where each comes before those that its law depends on."""
    pairs = {} if model is None else model if isinstance(model, Mapping) else {None: model}
    waiting = []
    for key, law in pairs.items():
        if not isinstance(law, Model):
            raise InputError(
                f"model must be a ps.Model, or a dict of them by symbol, not {type(law).__name__}"
            )
        shape = getattr(law.data, "shape", (1, 1))
        fits = (
            isinstance(key, sp.Symbol | sp.MatrixSymbol) and getattr(key, "shape", (1, 1)) == shape
        )
        if key is not None and not fits:
            raise InputError(f"the key {key} of model must be a symbol of its law's shape, {shape}")
        waiting.append(RandomVariable(law.data if key is None else key, law))
    ordered: list[RandomVariable] = []
    while waiting:
        last = [x for x in waiting if not any(x != y and depends(y, x) for y in waiting)]
        if not last:
            raise InputError("the laws in model depend on each other in a circle")
        ordered, waiting = ordered + last, [x for x in waiting if x not in last]
    return ordered


def depends(x: RandomVariable, on: RandomVariable) -> bool:
    return not on.symbols.isdisjoint((*x.model.symbols, *x.model.blocks))


def without_sympy_stats(sides: Any) -> tuple[Any, list[RandomVariable]]:
    """Our own expectations for those of sympy.stats, some of whose methods are wrong."""
    stats = sys.modules.get("sympy.stats")
    if stats is None or not holds(sides, stats.rv.RandomSymbol):
        return sides, []
    variables: dict[Any, RandomVariable] = {}

    def variable(source: Any) -> RandomVariable:
        try:
            law = Model.iid(source, 1, [])
        except InputError:
            raise Unsettled(f"{source} is not one scalar variable; use model= for it") from None
        if law.log_pdf.has(stats.rv.RandomSymbol):
            raise Unsettled(f"the law of {source} has a random parameter; use model= for it")
        return RandomVariable(sp.Dummy(str(source), real=True), law)

    def converted(node: Any, is_averaged: bool = False) -> Any:
        if isinstance(node, stats.rv.RandomSymbol):
            if not is_averaged:
                raise Unsettled(f"{node} is random, and stands outside any expectation")
            return variables.setdefault(node, variable(node)).variable
        moments = stats.Variance, stats.Covariance, stats.Moment, stats.CentralMoment
        if isinstance(node, moments):
            return converted(node.rewrite(stats.Expectation), is_averaged)
        if not isinstance(node, stats.Expectation | stats.Probability):
            return mapped(lambda part: converted(part, is_averaged), node)
        body, *event = (converted(arg, True) for arg in node.args)
        is_event = isinstance(node, stats.Probability)
        return expected(sp.Piecewise((1, body), (0, True)) if is_event else body, *event)

    return converted(sides), list(variables.values())
