"""The same model in other symbols."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import sympy as sp

from postselect.symbolic.matrices.trees import free, replaced
from postselect.symbolic.models.draws import Draws, Support
from postselect.symbolic.models.parameters import Part, real_parts

if TYPE_CHECKING:
    from postselect.symbolic.models.model import Model


@lru_cache(maxsize=256)
def in_scalars(model: "Model", sizes: tuple[tuple[sp.Symbol, sp.Integer], ...]) -> "Model":
    """The same model, with numbers for `sizes` and a Symbol for each entry of the parameters."""
    return in_real_parts(_unpacked(model), dict(sizes), by_entry=True)


def _unpacked(model: "Model") -> "Model":
    """With each matrix of symbolic size as its own block, ready to be given a size."""
    wholes = {part.block: part.whole for part in model.parts if part.is_packed}
    back = {form: whole for whole, form in model.forms if whole in wholes.values()}
    if not back:
        return model
    return rewritten(model, lambda expr: replaced(expr, back), _unpacked).changed(
        blocks=tuple(wholes.get(block, block) for block in model.blocks),
        parts=tuple(part for part in model.parts if not part.is_packed),
        forms=tuple(pair for pair in model.forms if pair[1] not in back),
        start=tuple((wholes.get(block, block), value) for block, value in model.start),
        bounds=tuple((wholes.get(block, block), value) for block, value in model.bounds),
    )


@lru_cache(maxsize=128)
def as_stated(model: "Model") -> tuple[Any, Any, tuple[Any, ...]]:
    """A Gaussian model's mean, covariance and parameters, with complex and matrix ones whole.

    A parameter stays in its real parts if the formulas use its entries one by one.
    """
    both = sp.Tuple(model.mean, model.cov)
    wholes: dict[sp.Basic, sp.Basic] = {}
    for whole, form in model.forms:
        parts = free(form) & set(model.blocks)
        if parts.isdisjoint(free(restored := replaced(both, {form: whole}))):
            both, wholes = restored, wholes | dict.fromkeys(parts, whole)
    return both[0], both[1], tuple(dict.fromkeys(wholes.get(b, b) for b in model.blocks))


def in_real_parts(model: "Model", sizes: dict[Any, Any], by_entry: bool) -> "Model":
    """With real blocks in place of complex and matrix parameters, and of columns if `by_entry`."""
    wholes = [block.xreplace(sizes) for block in model.blocks]
    written = {whole: real_parts(whole, by_entry) for whole in wholes}
    changes = {whole: form for whole, (form, parts) in written.items() if parts}
    if not changes:
        return model

    def guides(given: Any, width: int) -> tuple[Any, ...]:
        return tuple(
            (part.block, (numbers * len(parts))[width * k : width * (k + 1)])
            for block, numbers in given
            for parts in [written[block.xreplace(sizes)][1] or [Part(block, block, (), False)]]
            for k, part in enumerate(parts)
        )

    return rewritten(
        model,
        lambda expr: expr.xreplace(sizes).xreplace(changes),
        lambda single: in_real_parts(single, sizes, by_entry),
    ).changed(
        blocks=tuple(
            b for whole, (_, parts) in written.items() for b in [p.block for p in parts] or [whole]
        ),
        parts=model.parts + tuple(part for _, parts in written.values() for part in parts),
        forms=model.forms + tuple(changes.items()),
        start=guides(model.start, 1),
        bounds=guides(model.bounds, 2),
    )


def rewritten(
    model: "Model", rule: Callable[[Any], Any], inner: Callable[["Model"], "Model"]
) -> "Model":
    """With `rule` applied to every formula, and `inner` to the model of one copy."""

    def fields(holder: Any) -> dict[str, Any]:
        return {f.name: new(getattr(holder, f.name)) for f in dataclasses.fields(holder)}

    def new(value: Any) -> Any:
        if isinstance(value, type(model)):
            return inner(value)
        if isinstance(value, Draws | Support):
            return type(value)(**fields(value))
        return rule(value) if isinstance(value, sp.Basic) else value

    return model.changed(**fields(model))
