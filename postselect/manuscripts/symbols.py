"""What a letter stands for, with its labels, its indices and its arguments."""

import re
from dataclasses import replace

import sympy as sp

from postselect.manuscripts import members
from postselect.manuscripts.calls import defined_value, function_value, sample_value
from postselect.manuscripts.context import Context, Rest, advance
from postselect.manuscripts.echo import echo, role_of, unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, walk, without_spacing, written
from postselect.manuscripts.scope import (
    SLOT,
    Name,
    is_label,
    label_of,
    letter_of,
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
from postselect.manuscripts.shapes import ONE, Misfit, conjugated, shape, table
from postselect.manuscripts.uses import (
    Use,
    brackets,
    could_be_arguments,
    is_known,
    suggestion,
    use_of,
    with_index,
)
from postselect.symbolic.matrices.operators import Commutation
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import free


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
        if is_known(ctx, use := use_of(ctx, stem, sub, sup[:length])):
            left = [("^", sup[length:])] * bool(sup[length:])
            return _known(ctx, use, left + others[1:], rest)
    if is_label(sup) and not _is_exponent(ctx, stem, sup):
        return _unknown(ctx, node, use_of(ctx, stem, sub, sup), others[1:], rest)
    use = use_of(ctx, stem, sub, ())
    if is_known(ctx, use):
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


def _known(ctx: Context, use: Use, scripts: Scripts, rest: Rest) -> sp.Expr:
    scope, fence = ctx.scope, brackets(rest)
    ctx.used |= {use.name, use.family}
    kind = scope.kinds.get(use.name) or scope.kinds.get(use.family)
    is_running = any(free(k) & set(ctx.spans) for k in use.indices)
    key = use.family if is_running or use.name not in scope.definitions else use.name
    if use.name in ctx.bindings and not (kind and kind.is_function):
        value = ctx.bindings[use.name]
    elif key in scope.definitions and key not in ctx.active:
        return defined_value(ctx, use, key, kind, scripts, rest)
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
        if kind.law and (kind.is_function or (fence and could_be_arguments(fence))):
            return sample_value(ctx, use, kind, scripts, rest)
        if kind.is_function:
            return function_value(ctx, use, kind, scripts, rest)
        value = members.declared(ctx, use.name, use.family, use.indices, kind)
    if fence and could_be_arguments(fence):
        call = f"{use.name}({written(fence.parts[0])})"
        raise Unread(
            f"{call} may be a function or a product", f"%ps {call}: {members.words(value)}"
        )
    return scripted(ctx, value, scripts)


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


def _unknown(ctx: Context, node: Node, use: Use, scripts: Scripts, rest: Rest) -> sp.Expr:
    name, fence = use.name, brackets(rest)
    if (found := _constant(ctx, node, use, scripts, fence)) is not None:
        return found
    if node.accents[-1:] == ("bar",) and not name.sup:
        plain = replace(node, accents=node.accents[:-1], scripts=node.scripts[: bool(name.sub)])
        if (found := _conjugate(ctx, plain, rest)) is not None:
            return scripted(ctx, found, scripts)
    is_call = fence and (could_be_arguments(fence) or name.stem not in ctx.factors - set("fgh"))
    call = f"({written(fence.parts[0])})" if fence and could_be_arguments(fence) else ""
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
    if not (is_known(ctx, use) or ctx.knows(Name(use.name.stem))):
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
    if letter == "I" and not (fence and could_be_arguments(fence)):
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
        fence and could_be_arguments(fence) and not fence.parts[0][0].text.isdigit()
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
