"""The same model in other symbols."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import sympy as sp

from postselect.symbolic.models.draws import Draws, Support
from postselect.symbolic.models.parameters import Part, real_parts

if TYPE_CHECKING:
    from postselect.symbolic.models.model import Model


@lru_cache(maxsize=256)
def in_scalars(model: "Model", sizes: tuple[tuple[sp.Symbol, sp.Integer], ...]) -> "Model":
    """The same model, with numbers for `sizes` and a Symbol for each entry of the parameters."""
    return in_real_parts(model, dict(sizes), by_entry=True)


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
