"""What a letter stands for, with its labels, its indices and its arguments."""

import re
from dataclasses import replace
from typing import NamedTuple

import sympy as sp

from postselect.manuscripts import members
from postselect.manuscripts.context import Context, Rest, advance
from postselect.manuscripts.echo import echo, named, readable, role_of, unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, walk, without_spacing, written
from postselect.manuscripts.scope import (
    SLOT,
    Definition,
    Kind,
    Name,
    arguments_of,
    is_label,
    label_of,
    letter_of,
    name_of,
    other_font,
    stem_of,
)
from postselect.manuscripts.scripts import (
    Scripts,
    cells,
    covers,
    index_value,
    is_index_row,
    picked,
    scripted,
)
from postselect.manuscripts.shapes import ONE, Misfit, conjugated, scalar, shape, table
from postselect.symbolic.matrices.operators import Commutation
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import free, is_matrix


class Use(NamedTuple):
    """A name where it is used: its family, and its indices, if it has any."""

    name: Name
    family: Name
    rows: list[Row]
    indices: list[sp.Expr]


def use_of(ctx: Context, stem: str, sub: Row, sup: Row) -> Use:
    rows: list[Row] = []

    def pattern(row: Row) -> str:
        found = []
        for half in split(row, "|"):
            parts = cells(ctx, half)
            rows.extend(part for part in parts if is_index_row(ctx, part))
            found.append(",".join(SLOT if is_index_row(ctx, p) else label_of(p) for p in parts))
        return "|".join(found)

    is_counter = len(sup) == 1 and sup[0].kind == "fence"
    family = Name(
        stem, pattern(sub), f"({pattern(sup[0].parts[0])})" if is_counter else label_of(sup)
    )
    # A letter that is only a label, as in σ_n for noise, is not thereby made an index.
    is_plain = all(len(row) == 1 and letter_of(row[0]) not in ctx.bindings for row in rows)
    indices = [_letter(ctx, row[0]) if is_plain else index_value(ctx, row) for row in rows]
    return Use(family.filled(list(map(_text, indices))), family, rows, indices)


def _text(index: sp.Expr) -> str:
    return re.sub(r"\\mathit\{(\w+)\}", r"\1", str(index)).replace(" ", "")


def _letter(ctx: Context, node: Node) -> sp.Expr:
    if node.kind == "number":
        return sp.Integer(node.text)
    return members.declared_scalar(
        ctx, Name(node.text), ctx.scope.kinds.get(Name(node.text), Kind("integer"))
    )


def with_index(ctx: Context, node: Node, rest: Rest) -> Node:
    """x[n] as x with the subscript n, and likewise x(n) where x is an entry or is random."""
    if not rest or rest[0].kind != "fence" or rest[0].text not in "[(":
        return node
    if rest[0].text == "(" and not _takes_index(ctx, node, rest[0]):
        return node
    inside, sub = rest[0].parts[0], node.script("_")
    if not all(is_index_row(ctx, row) for row in split(inside, ",", "|")):
        return node
    kind = ctx.scope.kinds.get(Name(stem_of(node), label_of(sub)))
    if kind and not kind.shape and len(inside) > 1:
        return node
    powers = [script for script in node.scripts if script[0] == "^"]
    inside = (*sub, Node("sign", ","), *inside) if sub else inside
    return replace(node, scripts=(("_", inside), *powers, *rest.popleft().scripts))


def _takes_index(ctx: Context, node: Node, fence: Node) -> bool:
    own, kinds = Name(stem_of(node)), ctx.scope.kinds
    if node.script("_") or own in ctx.scope.definitions:
        return False
    if kind := kinds.get(own):
        return bool(kind.shape) and not kind.is_function and len(arguments_of(fence)) == 2
    array = kinds.get(other_font(node)[0])
    return bool(array and (array.shape or array.law) and not array.is_function)


def symbol(ctx: Context, node: Node, rest: Rest) -> sp.Expr:
    node = with_index(ctx, node, rest)
    stem, sub = stem_of(node), node.script("_")
    _note_loose(ctx, node)
    others = list(node.scripts)
    if sub:
        others.remove(("_", sub))
    sup = without_spacing(others[0][1]) if others and others[0][0] == "^" else ()
    # The start of a superscript may be part of the name, as in P^{⊥T}.
    for length in range(min(len(sup), 8), 0, -1):
        if _is_known(ctx, use := use_of(ctx, stem, sub, sup[:length])):
            left = [("^", sup[length:])] * bool(sup[length:])
            return _known(ctx, use, left + others[1:], rest)
    if is_label(sup) and not _is_exponent(ctx, stem, sup):
        return _unknown(ctx, node, use_of(ctx, stem, sub, sup), others[1:], rest)
    use = use_of(ctx, stem, sub, ())
    if _is_known(ctx, use):
        return _known(ctx, use, others, rest)
    if sub and (found := _entry(ctx, node, sub, others)) is not None:
        return found
    return _unknown(ctx, node, use, others, rest)


def _note_loose(ctx: Context, node: Node) -> None:
    """Keep the letters that no sum binds here. A bare i or j is the imaginary unit."""
    letters = node.script("_") or (node,) * (node.text not in ("i", "j"))
    if not ctx.active:
        ctx.loose |= {letter_of(n) for n in letters if n.kind == "letter"} - set(ctx.bindings)


def _is_exponent(ctx: Context, stem: str, sup: Row) -> bool:
    """Whether brackets in a superscript hold a power, as in e^(a + b), and not a counter."""
    if stem == "e" and not ctx.knows(Name("e")):
        return True
    is_counter = sup[0].kind == "fence" and all(
        is_index_row(ctx, row) for row in split(sup[0].parts[0], ",")
    )
    return sup[0].kind == "fence" and not is_counter and not is_label(sup[0].parts[0])


def _is_known(ctx: Context, use: Use) -> bool:
    return ctx.knows(use.name) or ctx.scope.knows(use.family)


def _brackets(rest: Rest) -> Node | None:
    return rest[0] if rest and rest[0].kind == "fence" and rest[0].text == "(" else None


def _could_be_arguments(fence: Node) -> bool:
    """Whether a product would have had no need of these brackets."""
    rows = arguments_of(fence)
    return len(rows) > 1 or (
        len(rows[0]) == 1
        and rows[0][0].kind in ("letter", "number")
        and (not fence.scripts or not rows[0][0].script("^"))
        and label_of(rows[0][0].script("^")) in ("", "2")
    )


def _known(ctx: Context, use: Use, scripts: Scripts, rest: Rest) -> sp.Expr:
    scope, fence = ctx.scope, _brackets(rest)
    ctx.used |= {use.name, use.family}
    kind = scope.kinds.get(use.name) or scope.kinds.get(use.family)
    is_running = any(free(k) & set(ctx.spans) for k in use.indices)
    key = use.family if is_running or use.name not in scope.definitions else use.name
    if use.name in ctx.bindings and not (kind and kind.is_function):
        value = ctx.bindings[use.name]
    elif key in scope.definitions and key not in ctx.active:
        return _defined(ctx, use, key, kind, scripts, rest)
    elif kind is None:
        why = scope.lost.get(use.name) or scope.lost.get(use.family)
        why = why or ("it has no formula for each index" if is_running else "it refers to itself")
        if key in ctx.active and not use.name.is_bold:
            return scripted(
                ctx, members.undeclared(ctx, use.name, use.family, use.indices), scripts
            )
        raise Unread(f"the definition of {use.name} cannot be used: {why}", suggestion(use.name))
    else:
        if why := scope.lost.get(use.name) or scope.lost.get(use.family):
            ctx.doubt(f"the definition of {use.name} cannot be used: {why}")
        if kind.law and (kind.is_function or (fence and _could_be_arguments(fence))):
            return _sample(ctx, use, kind, scripts, rest)
        if kind.is_function:
            return _function(ctx, use, kind, scripts, rest)
        value = members.declared(ctx, use.name, use.family, use.indices, kind)
    if fence and _could_be_arguments(fence):
        call = f"{use.name}({written(fence.parts[0])})"
        raise Unread(
            f"{call} may be a function or a product", f"%ps {call}: {members.words(value)}"
        )
    return scripted(ctx, value, scripts)


def _primes(scripts: Scripts) -> int:
    text = "".join(label_of(row) for _, row in scripts)
    return len(text) if set(text) == {"′"} else 0


def _called(
    ctx: Context, name: Name, value: sp.Expr, scripts: Scripts, fence: Node | None
) -> sp.Expr:
    if fence and not is_matrix(value) and [label_of(row) for _, row in scripts] == ["-1"]:
        ctx.doubt(f"{name}^{{-1}} was taken as a reciprocal, and may be the inverse function")
    return scripted(ctx, scripted(ctx, value, scripts), fence.scripts if fence else ())


def _sample(ctx: Context, use: Use, kind: Kind, scripts: Scripts, rest: Rest) -> sp.Expr:
    """n(t): a random symbol, drawn anew for each t."""
    fence = _brackets(rest)
    is_call = fence and (_could_be_arguments(fence) or is_index_row(ctx, fence.parts[0]))
    fence = rest.popleft() if is_call else None
    rows = arguments_of(fence) if fence else kind.parameters
    times = [unnamed(scalar(ctx.value(row), "a time")) for row in rows]
    label = ",".join([use.name.sub] * bool(use.name.sub) + list(map(_text, times)))
    letters = tuple(label_of(row) for row in kind.parameters) or ("",) * len(times)
    name, indices = use.name._replace(sub=label), [*use.indices, *times]
    value = members.declared(
        ctx, name, use.family, indices, replace(kind, indices=kind.indices + letters)
    )
    text = f"{readable(ctx.scope.spelling(use.name))}({', '.join(map(echo, times))})"
    return _called(ctx, use.name, named(value, text, "entry"), scripts, fence)


def _function(ctx: Context, use: Use, kind: Kind, scripts: Scripts, rest: Rest) -> sp.Expr:
    fence = _brackets(rest)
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
            ctx, use.name, named(members.slope(at, arguments[0], order), text), (), fence
        )
    return _called(ctx, use.name, at(*arguments), scripts, fence)


def is_density(name: Name, signature: str) -> bool:
    """Whether other arguments may mean another function, as in p(x) and p(y), or CRB(θ)."""
    is_word = name.stem.startswith(r"\mathrm")
    return (
        is_word
        or name.stem in ("p", "P")
        or (name.stem == "f" and bool(re.search("[;|]", signature)))
    )


def signature_of(fence: Node) -> str:
    return written(without_spacing(fence.parts[0]))


def _defined(
    ctx: Context, use: Use, key: Name, kind: Kind | None, scripts: Scripts, rest: Rest
) -> sp.Expr:
    fence, options = _brackets(rest), ctx.scope.definitions[key]
    exact = [d for d in options if fence and d.signature == signature_of(fence)]
    definition = (exact or options)[-1]
    indices = [index_value(ctx, row) for row in use.rows] if key != use.name else []
    places = dict(zip(map(Name, definition.indices), indices, strict=False))
    text = readable(ctx.scope.spelling(use.name))
    if fence and definition.parameters is None:
        value = members.defined(ctx, key, definition, kind, places, text)
        if not _could_be_arguments(fence):
            return scripted(ctx, value, scripts)
        given = [unnamed(ctx.value(row)) for row in arguments_of(fence)]
        if not all(free(a) <= free(unnamed(value)) and free(a) for a in given):
            raise Unread(f"{use.name} was defined without arguments at {definition.where}")
        return _called(ctx, use.name, value, scripts, rest.popleft())
    if exact and not _primes(scripts):
        names = (ctx.scope.spelling(name_of(each)) for each in definition.parameters or ())
        if not any(name_of(each) in ctx.bindings for each in definition.parameters or ()):
            text += f"({', '.join(map(readable, names))})"
            value = members.defined(ctx, key, definition, kind, places, text)
            return _called(ctx, use.name, value, scripts, rest.popleft())
    arguments = _arguments(ctx, use.name, definition, fence) if fence else None
    if fence is None or arguments is None:
        return scripted(ctx, members.defined(ctx, key, definition, kind, places, text), scripts)
    if not exact and is_density(use.name, definition.signature):
        call = f"{use.name}({signature_of(fence)})"
        ctx.doubt(
            f"{call} was taken as the {use.name}({definition.signature}) of {definition.where}"
        )
    order = _primes(scripts) if len(arguments) == 1 and "'" not in ctx.scope.conventions else 0
    text += f"{'′' * order}({', '.join(map(echo, arguments))})"

    def at(*values: sp.Expr) -> sp.Expr:
        given = dict(
            map(lambda p, v: members.passed(ctx, p, v), definition.parameters or (), values)
        )
        return members.defined(ctx, key, definition, kind, places | given, text)

    value = named(members.slope(at, arguments[0], order), text) if order else at(*arguments)
    return _called(ctx, use.name, value, () if order else scripts, rest.popleft())


def _arguments(
    ctx: Context, name: Name, definition: Definition, fence: Node
) -> list[sp.Expr] | None:
    """None, if the brackets are a factor that follows a function whose arguments are left out."""
    parameters, call = definition.parameters or (), f"{name}({signature_of(fence)})"
    arguments, is_call = [ctx.value(row) for row in arguments_of(fence)], _could_be_arguments(fence)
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


def _entry(ctx: Context, node: Node, sub: Row, scripts: Scripts) -> sp.Expr | None:
    """x_n as an entry of the vector x, and a_ij or A_ij as one of the matrix A."""
    rows, own = cells(ctx, sub), Name(stem_of(node))
    if not all(is_index_row(ctx, row) for row in rows):
        return None
    for name in [own] + ([] if own.is_bold or ctx.knows(own) else other_font(node)):
        definitions = ctx.scope.definitions.get(name, []) if name not in ctx.scope.kinds else []
        spelled = (stem_of(n) for d in definitions for n in walk(d.body) if n.kind == "letter")
        if (
            not ctx.knows(name)
            or name in ctx.scope.lost
            and name not in ctx.scope.kinds
            or own.stem in spelled
        ):
            continue
        array = _known(ctx, Use(name, name, [], []), (), Rest())
        lengths = [size for size in shape(array) if size != 1]
        is_pair = len(rows) == 2 or bool(re.fullmatch(r"\d\d", label_of(sub)))
        if (
            not lengths
            or (len(lengths) == 2 and not is_pair)
            or (len(lengths) == 1 and len(rows) > 1)
        ):
            continue
        at = index_value(ctx, rows[0])
        # Bold x_k is more often another vector, and θ_0 a true value.
        is_unsure = (name == own and len(lengths) == 1) or (at == 0 and len(lengths) == 1)
        is_sure = (
            ctx.scope.origin is not None or ctx.scope.origins.get(Name(echo(lengths[0]))) == 0 == at
        )
        if is_unsure and not is_sure and (covers(ctx, at, lengths[0]) is None or own.is_bold):
            whole = Name(own.stem, label_of(sub))
            kind = members.words(array) if name == own else "real"
            raise Unread(
                f"{whole} may be an entry of {name}, or another symbol",
                f"%ps indices from {0 if at == 0 else 1}",
                f"%ps {whole}: {kind}",
            )
        if name == own and [label_of(row) for _, row in scripts] == ["-1"]:
            raise Unread(f"{written([node])} may be an entry of the inverse, or a reciprocal")
        if name == own and len(lengths) == 2 and label_of(sub).isdigit():
            ctx.doubt(f"{written([node])} was taken as an entry, and may be a block")
        return scripted(ctx, picked(ctx, array, rows), scripts)
    return None


def suggestion(name: Name, call: str = "") -> str:
    letter = re.sub(r"\\[a-z]+\{|[\\{}]", "", name.stem)[:1]
    kind = ("real N x M" if letter.isupper() else "real N") if name.is_bold else "real"
    return f"%ps {name}{call}: {kind}"


def _unknown(ctx: Context, node: Node, use: Use, scripts: Scripts, rest: Rest) -> sp.Expr:
    name, fence = use.name, _brackets(rest)
    if (found := _constant(ctx, node, use, scripts, fence)) is not None:
        return found
    if node.accents[-1:] == ("bar",) and not name.sup:
        plain = replace(node, accents=node.accents[:-1], scripts=node.scripts[: bool(name.sub)])
        if (found := _conjugate(ctx, plain, rest)) is not None:
            return scripted(ctx, found, scripts)
    is_call = fence and (_could_be_arguments(fence) or name.stem not in ctx.factors - set("fgh"))
    call = f"({written(fence.parts[0])})" if fence and _could_be_arguments(fence) else ""
    if name.is_bold or node.kind == "word" or node.font & {"cal", "scr", "bb", "frak"}:
        raise Unread(f"{name} is not declared", suggestion(name, call))
    if is_call:
        ways = [f"%ps {name}: real function"] + [f"%ps {name}: real"] * (not call)
        raise Unread(f"{name} stands before a bracket, and may be a function", *ways)
    base = ctx.scope.kinds.get(Name(name.stem))
    if base and (base.shape or base.law or base.is_function):
        raise Unread(f"{name} is not declared, though {name.stem} is", f"%ps {name}: real")
    if node.accents or name.sup or (Name(name.stem) in ctx.scope.definitions):
        ctx.doubt(f"{name} is not declared, and may stand for a formula", f"%ps {name}: real")
    ctx.used |= {name, use.family}
    value = members.undeclared(ctx, name, use.family, use.indices, base)
    return scripted(ctx, value, scripts)


def _conjugate(ctx: Context, node: Node, rest: Rest) -> sp.Expr | None:
    """A bar on a complex symbol. On a real one it makes another name, such as that of a mean."""
    use = use_of(ctx, stem_of(node), node.script("_"), ())
    if not (_is_known(ctx, use) or ctx.knows(Name(use.name.stem))):
        return None
    value = symbol(ctx, node, ahead := Rest(rest))
    if not is_complex(unnamed(value)) and not (ctx.scope.is_printed and role_of(value) == "entry"):
        return None
    if not ctx.convention(r"\bar"):
        ctx.doubt(f"the bar on {use.name} was taken as a conjugate", r"%ps \bar: conjugate")
    advance(rest, ahead)
    return conjugated(value)


def _constant(
    ctx: Context, node: Node, use: Use, scripts: Scripts, fence: Node | None
) -> sp.Expr | None:
    """π, e, the imaginary unit, Kronecker's δ and the identity matrix."""
    name, sub = use.name, node.script("_")
    letter = "" if node.accents or name.sup else node.text
    if letter == "I" and not (fence and _could_be_arguments(fence)):
        sizes = members.sizes_in(ctx, sub, node.serial)
        if sizes and not ctx.sizes.fit(sizes[0], sizes[-1]):
            raise Misfit(f"the identity {name} is not square")
        if sizes and sizes[0] != 1:
            return scripted(ctx, sp.Identity(sizes[0]), scripts)
        if sizes:
            raise Misfit(f"{name} is not declared, and no identity matrix fits", suggestion(name))
    if letter == "K" and name.is_bold and ctx.scope.is_printed and len(split(sub, ",")) == 2:
        sizes = members.sizes_in(ctx, sub, node.serial)
        return scripted(ctx, Commutation(*sizes), scripts) if sizes else None
    if letter == "e" and name.is_bold and ctx.scope.is_printed and len(use.rows) == 1:
        at, length = index_value(ctx, use.rows[0]), ctx.sizes.unknown(node.serial)
        return scripted(ctx, table((length, ONE), lambda i, _: sp.KroneckerDelta(i, at)), scripts)
    if letter == "O" and not fence and name.is_bold:
        return scripted(
            ctx,
            ctx.value(
                (replace(node, kind="number", text="0", scripts=(("_", sub),)[: bool(sub)]),)
            ),
            scripts,
        )
    if name.is_bold and letter not in ("e", "j") or (name.is_bold and not scripts):
        return None
    if letter == r"\delta" and len(use.indices) == 2 and use.family.sub == f"{SLOT},{SLOT}":
        return scripted(ctx, sp.KroneckerDelta(*(index_value(ctx, r) for r in use.rows)), scripts)
    if sub or name.is_bold:
        return None
    if letter == r"\pi" and not (
        fence and _could_be_arguments(fence) and not fence.parts[0][0].text.isdigit()
    ):
        return scripted(ctx, sp.pi, scripts)
    if letter == "e" and scripts:
        return members.exponential(ctx, scripts)
    if letter == "e":
        ctx.doubt("e was taken as the base of the logarithm", "%ps e: real")
        return sp.E
    if letter in (r"\imath", r"\jmath") or (letter in ("i", "j") and "rm" in node.font):
        return scripted(ctx, sp.I, scripts)
    if letter in ("i", "j") and name not in ctx.learnt.integers:
        return scripted(ctx, sp.I, scripts)
    if letter in ("i", "j"):
        ctx.doubt(
            f"{letter} was taken as an index", f"%ps {letter}: imaginary", f"%ps {letter}: integer"
        )
    return None
