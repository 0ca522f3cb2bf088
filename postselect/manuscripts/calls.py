"""Functions at their arguments: declared ones, defined ones, and random sequences."""

from dataclasses import replace

import sympy as sp

from postselect.manuscripts import expansion, members
from postselect.manuscripts.context import Context, Rest
from postselect.manuscripts.echo import echo, named, readable, unnamed
from postselect.manuscripts.glyphs import Node, Unread
from postselect.manuscripts.scope import (
    Definition,
    Kind,
    Name,
    arguments_of,
    label_of,
    name_of,
    stem_of,
)
from postselect.manuscripts.scripts import (
    Scripts,
    index_value,
    is_index_row,
    scripted,
)
from postselect.manuscripts.shapes import scalar
from postselect.manuscripts.uses import (
    Use,
    brackets,
    could_be_arguments,
    index_text,
    is_density,
    signature_of,
)
from postselect.symbolic.matrices.trees import free, is_matrix


def _primes(scripts: Scripts) -> int:
    text = "".join(label_of(row) for _, row in scripts)
    return len(text) if set(text) == {"′"} else 0


def _called(
    ctx: Context, name: Name, value: sp.Expr, scripts: Scripts, fence: Node | None
) -> sp.Expr:
    if fence and not is_matrix(value) and [label_of(row) for _, row in scripts] == ["-1"]:
        ctx.doubt(f"{name}^{{-1}} was taken as a reciprocal, and may be the inverse function")
    return scripted(ctx, scripted(ctx, value, scripts), fence.scripts if fence else ())


def sample_value(ctx: Context, use: Use, kind: Kind, scripts: Scripts, rest: Rest) -> sp.Expr:
    """n(t): a random symbol, drawn anew for each t."""
    fence = brackets(rest)
    is_call = fence and (could_be_arguments(fence) or is_index_row(ctx, fence.parts[0]))
    fence = rest.popleft() if is_call else None
    rows = arguments_of(fence) if fence else kind.parameters
    times = [unnamed(scalar(ctx.value(row), "a time")) for row in rows]
    label = ",".join([use.name.sub] * bool(use.name.sub) + list(map(index_text, times)))
    letters = tuple(label_of(row) for row in kind.parameters) or ("",) * len(times)
    name, indices = use.name._replace(sub=label), [*use.indices, *times]
    value = members.declared(
        ctx, name, use.family, indices, replace(kind, indices=kind.indices + letters)
    )
    text = f"{readable(ctx.scope.spelling(use.name))}({', '.join(map(echo, times))})"
    return _called(ctx, use.name, named(value, text, "entry"), scripts, fence)


def function_value(ctx: Context, use: Use, kind: Kind, scripts: Scripts, rest: Rest) -> sp.Expr:
    fence = brackets(rest)
    if fence and kind.shape and any(is_matrix(ctx.value(row)) for row in arguments_of(fence)):
        is_sum = any(node.is_sign("+", "-") for node in fence.parts[0])
        fence = None if is_sum and kind.parameters else fence
    rows = arguments_of(rest.popleft()) if fence else list(kind.parameters)
    if not rows:
        raise Unread(
            f"the function {use.name} has no arguments", f"%ps {use.name}(x): {kind.domain}"
        )
    arguments = [ctx.value(row) for row in rows]

    def at(*values: sp.Expr) -> sp.Expr:
        return members.function(ctx, use.name, use.indices, kind, list(values))

    if (order := _primes(scripts)) and len(arguments) == 1 and "'" not in ctx.scope.conventions:
        text = f"{readable(ctx.scope.spelling(use.name))}{'′' * order}({echo(arguments[0])})"
        return _called(
            ctx, use.name, named(expansion.slope(at, arguments[0], order), text), (), fence
        )
    return _called(ctx, use.name, at(*arguments), scripts, fence)


def defined_value(
    ctx: Context, use: Use, key: Name, kind: Kind | None, scripts: Scripts, rest: Rest
) -> sp.Expr:
    fence, options = brackets(rest), ctx.scope.definitions[key]
    exact = [d for d in options if fence and d.signature == signature_of(fence)]
    definition = (exact or options)[-1]
    indices = [index_value(ctx, row) for row in use.rows] if key != use.name else []
    places = dict(zip(map(Name, definition.indices), indices, strict=False))
    text = readable(ctx.scope.spelling(use.name))
    if fence and definition.parameters is None:
        value = expansion.defined(ctx, key, definition, kind, places, text)
        if not could_be_arguments(fence):
            return scripted(ctx, value, scripts)
        given = [unnamed(ctx.value(row)) for row in arguments_of(fence)]
        if not all(free(a) <= free(unnamed(value)) and free(a) for a in given):
            raise Unread(f"{use.name} was defined without arguments at {definition.where}")
        return _called(ctx, use.name, value, scripts, rest.popleft())
    if exact and not _primes(scripts):
        names = (ctx.scope.spelling(name_of(each)) for each in definition.parameters or ())
        if not any(name_of(each) in ctx.bindings for each in definition.parameters or ()):
            text += f"({', '.join(map(readable, names))})"
            value = expansion.defined(ctx, key, definition, kind, places, text)
            return _called(ctx, use.name, value, scripts, rest.popleft())
    arguments = _arguments(ctx, use.name, definition, fence) if fence else None
    if fence is None or arguments is None:
        return scripted(ctx, expansion.defined(ctx, key, definition, kind, places, text), scripts)
    if not exact and is_density(use.name, definition.signature):
        call = f"{use.name}({signature_of(fence)})"
        ctx.doubt(
            f"{call} was taken as the {use.name}({definition.signature}) of {definition.where}"
        )
    order = _primes(scripts) if len(arguments) == 1 and "'" not in ctx.scope.conventions else 0
    text += f"{'′' * order}({', '.join(map(echo, arguments))})"

    def at(*values: sp.Expr) -> sp.Expr:
        given = dict(
            map(lambda p, v: expansion.passed(ctx, p, v), definition.parameters or (), values)
        )
        return expansion.defined(ctx, key, definition, kind, places | given, text)

    value = named(expansion.slope(at, arguments[0], order), text) if order else at(*arguments)
    return _called(ctx, use.name, value, () if order else scripts, rest.popleft())


def _arguments(
    ctx: Context, name: Name, definition: Definition, fence: Node
) -> list[sp.Expr] | None:
    """None, if the brackets are a factor that follows a function whose arguments are left out."""
    parameters, call = definition.parameters or (), f"{name}({signature_of(fence)})"
    arguments, is_call = [ctx.value(row) for row in arguments_of(fence)], could_be_arguments(fence)
    fits = len(arguments) == len(parameters)
    for k, parameter in enumerate(parameters if fits else ()):
        own = Name(stem_of(parameter), label_of(parameter.script("_")))
        if not ctx.knows(own):
            fits = fits and (not is_matrix(arguments[k]) or not parameter.script("^"))
            continue
        usual = ctx.value((parameter,))
        if is_matrix(usual) and arguments[k] is sp.S.Zero:
            arguments[k] = sp.ZeroMatrix(*usual.shape)
        if not ctx.sizes.same_shape(usual, arguments[k]):
            fits = fits and is_call and is_matrix(usual) and is_matrix(arguments[k])
            if any(ctx.scope.kinds.get(each, Kind()).domain == "size" for each in definition.uses):
                ctx.doubt(f"{call} has other sizes than its definition names")
    if not fits and is_call:
        raise Unread(f"{call} does not match {name}({definition.signature})")
    if fits and not is_call and is_matrix(arguments[0]) and name.is_bold:
        ctx.doubt(f"{call} was taken as a function's value, not a product")
    return arguments if fits else None
