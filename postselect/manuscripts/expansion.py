"""A defined symbol, written out where it is used."""

from collections.abc import Callable

import sympy as sp

from postselect.checking import nodes
from postselect.checking.derivatives import worked_out
from postselect.manuscripts.context import Context
from postselect.manuscripts.echo import echo, named, readable, unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, without_spacing
from postselect.manuscripts.members import MOST_LEVELS
from postselect.manuscripts.scope import SLOT, Definition, Kind, Name, label_of, stem_of
from postselect.manuscripts.shapes import (
    ONE,
    Misfit,
    described,
    scalar,
    shape,
    table,
)
from postselect.symbolic.matrices.trees import free, is_matrix, replaced

_NOISE = ("n", "w", "v", "e", "z", "u", "N", "W", "E", r"\epsilon", r"\varepsilon", r"\eta", r"\xi")


def slope(at: Callable[[sp.Expr], sp.Expr], argument: sp.Expr, order: int) -> sp.Expr:
    """f′ or f″ at an argument."""
    t = (
        argument
        if scalar(argument, "the argument of a primed function").is_Symbol
        else sp.Dummy(real=True)
    )
    value = unnamed(at(t))
    for _ in range(order):
        value = nodes.derivative(value, t)
    return value if t is argument else at_values(value, {t: unnamed(argument)})


def at_values(value: sp.Expr, values: dict[sp.Expr, sp.Expr]) -> sp.Expr:
    """Derivatives are taken before their variables are given values."""
    value = worked_out(value)
    if value.has(sp.Derivative) and not value.has(sp.MatrixExpr):
        return value.subs(values, simultaneous=True)
    return replaced(value, values)


def passed(ctx: Context, parameter: Node, value: sp.Expr) -> tuple[Name, sp.Expr]:
    """A parameter's name, and what it stands for. The parameter σ² gives σ a root."""
    name = Name(stem_of(parameter), label_of(parameter.script("_")))
    value = sp.sqrt(value) if parameter.script("^") else value
    is_itself = getattr(value, "name", None) == ctx.scope.spelling(name)
    is_index = not is_matrix(value) and bool(value.is_integer)
    return name, value if is_itself or is_index else named(value, echo(value), str(name))


def is_data(ctx: Context, definition: Definition) -> bool:
    """Whether it is a model such as x = Hθ + w, whose x stays put when θ is varied."""
    *_, last = terms = split(without_spacing(definition.body), "+")
    if len(terms) < 2 or not last or last[0].kind != "letter" or last[0].script("^"):
        return False
    names = [Name(stem_of(last[0]), sub) for sub in (label_of(last[0].script("_")), SLOT)]
    has_law = any(ctx.scope.kinds.get(name, Kind()).law for name in names)
    is_alone = all(node.kind == "fence" for node in last[1:]) and len(last) <= 2
    is_noise = last[0].text in _NOISE and not any(name in ctx.scope.definitions for name in names)
    own = {stem_of(parameter) for parameter in definition.parameters or ()}
    return (
        is_alone and (has_law or is_noise) and names[0].stem not in own and own <= {"t", "n", "k"}
    )


def defined(
    ctx: Context,
    key: Name,
    definition: Definition,
    kind: Kind | None,
    given: dict[Name, sp.Expr],
    text: str,
) -> sp.Expr:
    if len(ctx.active) > MOST_LEVELS:
        raise Unread(f"definitions rest on each other more than {MOST_LEVELS} deep")
    is_model = is_data(ctx, definition)
    ctx.active.append(key)
    summed = set(ctx.summed)
    try:
        with ctx.bound(given, alone=is_model):
            value = (
                _entries(ctx, definition, kind)
                if definition.form == "entries"
                else ctx.value(definition.body)
            )
            for row in definition.conditions:
                restrict(ctx, row)
    except Unread as error:
        if len(ctx.active) > 1 or type(error) is not Unread:
            raise
        raise Unread(
            f"in {key}, as defined at {definition.where}: {error.reason}", *error.remedies
        ) from None
    finally:
        ctx.active.pop()
        ctx.summed = summed
    ctx.doubts += map(Unread, definition.doubts)
    value = formed(ctx, key, value, definition.form, kind)
    if not ctx.active:
        ctx.notes.append(
            f"{readable(ctx.scope.spelling(key)).replace(SLOT, '·')} as at {definition.where}"
        )
    return named(value, text, "data" if is_model else "")


def formed(ctx: Context, name: Name, value: sp.Expr, form: str, kind: Kind | None) -> sp.Expr:
    """The symbol's value, from that of its square or its logarithm, in its declared shape."""
    if kind and kind.shape and value is sp.S.Zero:
        return sp.ZeroMatrix(*kind.shape)
    if (
        kind
        and not kind.law
        and not all(map(ctx.sizes.fit, kind.shape or (ONE, ONE), shape(value)))
    ):
        size = " × ".join(map(echo, kind.shape)) if kind.shape else "a scalar"
        raise Misfit(f"{name} is declared {size}, but {described(value)}")
    if form in ("square", "log"):
        return (sp.sqrt if form == "square" else sp.exp)(scalar(value, f"the {form} of {name}"))
    return value


def _entries(ctx: Context, definition: Definition, kind: Kind | None) -> sp.Expr:
    size = kind.shape if kind and kind.shape else (ONE, ONE)
    letters = [sp.Dummy(letter, integer=True) for letter in definition.indices]
    origin = 1 if ctx.scope.origin is None else ctx.scope.origin
    spans = {k: (sp.S(origin), n + origin - 1) for k, n in zip(letters, size, strict=False)}
    ctx.spans |= spans
    with ctx.bound(dict(zip(map(Name, definition.indices), letters, strict=True))):
        body = unnamed(scalar(ctx.value(definition.body), "an entry"))
    ctx.spans = {k: span for k, span in ctx.spans.items() if k not in spans}
    if ctx.scope.origin is None:
        ctx.doubt("entries were counted from 1", "%ps indices from 0", "%ps indices from 1")
    return table(
        size, lambda *at: replaced(body, {k: i + origin for k, i in zip(letters, at, strict=False)})
    )


def restrict(ctx: Context, row: Row) -> None:
    """Take on a condition, or failing that, doubt any refutation."""
    try:
        found = ctx.condition(row)
    except Unread as error:
        ctx.doubt(f"a condition was not read: {error.reason}", *error.remedies)
    else:
        ctx.conditions += [each for each in found if free(each).isdisjoint(ctx.spans)]
