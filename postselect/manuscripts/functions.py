"""Named operators: elementary functions, tr, det, vec, diag, Re, Im, and expectations."""

from collections.abc import Callable
from functools import partial

import sympy as sp

from postselect.checking import nodes
from postselect.manuscripts import arrays, members
from postselect.manuscripts.context import Ambiguous, Context, Rest, advance
from postselect.manuscripts.echo import echo, named, unnamed
from postselect.manuscripts.glyphs import RELATIONS, Node, Row, Unread
from postselect.manuscripts.layout import split, with_bars, without_spacing, written
from postselect.manuscripts.scope import Name, arguments_of, label_of, stem_of
from postselect.manuscripts.scripts import require_declared, scripted
from postselect.manuscripts.shapes import (
    Misfit,
    adjoint,
    described,
    entrywise,
    moderate,
    part,
    scalar,
    shape,
    transposed,
)
from postselect.symbolic.matrices.operators import Unvec, Vec
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import is_matrix

_CIRCULAR = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth")
_SCALAR: dict[str, Callable[[sp.Expr], sp.Expr]] = {
    **{name: getattr(sp, name) for name in (*_CIRCULAR, "erf", "erfc", "sign", "arg", "log")},
    **{f"{arc}{name}": getattr(sp, f"a{name}") for name in _CIRCULAR for arc in ("arc", "a")},
    "ln": sp.log,
    "sgn": sp.sign,
    "Gamma": lambda x: sp.gamma(moderate(x)),
    "Q": lambda x: sp.erfc(x / sp.sqrt(2)) / 2,
    "Phi": lambda x: sp.erfc(-x / sp.sqrt(2)) / 2,
    "delta": lambda x: sp.KroneckerDelta(x, 0) if unnamed(x).is_integer else sp.DiracDelta(x),
}
_GUESSES = {
    "Q": r"Q(x) := \operatorname{erfc}(x/\sqrt{2})/2",
    "Phi": r"\Phi(x) := \operatorname{erfc}(-x/\sqrt{2})/2",
    "delta": r"\delta: real function",
}
_ALIASES = {"trace": "tr", "real": "re", "imag": "im", "expm": "exp", "variance": "var"}
_OF_MATRICES = ("tr", "det", "vec", "unvec", "diag", "blkdiag", "re", "im", "exp", "logdet")
_MOMENTS = ("E", "var", "cov")
WORDS = {*_SCALAR, *_ALIASES, *_OF_MATRICES, "var", "cov", "min", "max"} - {
    "Gamma",
    "Q",
    "Phi",
    "delta",
}
_ANGLES = (r"\theta", r"\vartheta", r"\phi", r"\varphi", r"\psi", r"\alpha", r"\beta", r"\gamma")


def is_brackets(node: Node) -> bool:
    return node.kind == "fence" and node.text in "([{"


def operator_of(ctx: Context, node: Node, following: Node | None) -> str:
    """The operator that this node names, if it names one. A declaration comes first."""
    if node.kind not in ("word", "letter") or node.accents:
        return ""
    if any(ctx.knows(Name(stem_of(node), sub)) for sub in ("", "•", label_of(node.script("_")))):
        return ""
    if node.kind == "word":
        word = _ALIASES.get(node.text.lower(), node.text.lower())
        return word if word in WORDS else ""
    has_brackets = following is not None and is_brackets(following)
    has_bars = following is not None and following.kind == "fence" and following.text in "|‖"
    is_random = has_bars and not node.scripts and any(k.law for k in ctx.scope.kinds.values())
    if node.text == "E" and (node.font & {"bb", "rm"} or has_brackets or is_random):
        return "E"
    if node.text == r"\lambda" and has_brackets and label_of(node.script("_")) in ("min", "max"):
        return "eigenvalue"
    if node.text in ("R", "I") and "frak" in node.font:
        return "re" if node.text == "R" else "im"
    if node.text == "V" and "bb" in node.font and has_brackets:
        return "var"
    is_special = node.text in (r"\Gamma", "Q", r"\Phi", r"\delta") and not node.script("_")
    return node.text.lstrip("\\") if is_special and has_brackets and "bold" not in node.font else ""


def applied(ctx: Context, word: str, node: Node, rest: Rest) -> sp.Expr:
    draws = ctx.draws
    value = _applied(ctx, word, node, rest)
    if word in _MOMENTS and ctx.draws == draws:
        raise Unread(f"nothing in {echo(value)} has a law", "%ps x: normal(mean, covariance)")
    return value


def _applied(ctx: Context, word: str, node: Node, rest: Rest) -> sp.Expr:
    if not rest:
        raise Unread(f"{written([node])} has no argument")
    before = [script for script in node.scripts if script[0] == "^"]
    if word in _CIRCULAR and label_of(node.script("^")) == "-1":
        word, before = "arc" + word, []
    elif before and label_of(node.script("^")).startswith("-") and word in _SCALAR:
        raise Unread(f"{written([node])} may be an inverse function or a reciprocal")
    if node.script("_") and word not in ("log", "unvec", "eigenvalue", *_MOMENTS):
        raise Unread(f"{written([node])} is not read; it has a subscript")
    if not is_brackets(rest[0]) or _is_inner(ctx, word, rest):
        value = _of(ctx, word, node, [_bare_argument(ctx, word, rest)])
        return scripted(ctx, value, before)
    fence = rest.popleft()
    row = with_bars(fence.parts[0])
    if word in _MOMENTS:
        row = _unconditional(ctx, row)
    if word in ("diag", "blkdiag") and len(arrays.items(row)) > 1:
        value = arrays.diagonal(ctx, arrays.items(row), fence.serial)
    elif word in ("cov", "min", "max"):
        value = _of(ctx, word, node, [ctx.value(item) for item in split(row, ",")])
    else:
        value = _of(ctx, word, node, [ctx.value(row)])
    if word in _MOMENTS and rest and is_brackets(rest[0]) and not fence.scripts:
        ctx.doubt(f"the brackets after {written([node, fence])} were taken to be outside it")
    return scripted(ctx, scripted(ctx, value, before), fence.scripts)


def _is_inner(ctx: Context, word: str, rest: Rest) -> bool:
    """Whether the argument goes on past its brackets, as in tr(AᵀA)⁻¹ and E(x − μ)²."""
    fence = rest[0]
    row = without_spacing(fence.parts[0])
    if any(node.is_sign(",") for node in row):
        return False
    is_sum = any(node.is_sign("+", "-") for node in row[1:])
    if (
        word in ("E", "tr")
        and fence.text == "("
        and is_sum
        and len(rest) > 1
        and rest[1].kind == "fence"
        and written(rest[1].parts[0]) == written(fence.parts[0])
    ):
        return True
    power = label_of(fence.script("^"))
    if fence.script("_") or not power:
        return bool(fence.script("_")) and word not in ("vec", "diag", "re", "im", *_MOMENTS)
    if word == "tr" and not power.isdigit():
        return power != "*"
    if word in ("det", "vec", "diag", "exp", "Gamma", "eigenvalue") or (
        len(row) == 1 and row[0].kind == "letter" and not row[0].script("^")
    ):
        return False
    if word == "E" and fence.text == "(" and power.isdigit() and row[1:] and not is_sum:
        if (way := ctx.scope.conventions.get("f(x)^2")) is None:
            ways = (f"%ps f(x)^2: {each}" for each in ("inner", "outer"))
            ctx.doubt(f"the power in E{written([fence])} was taken to be outside", *ways)
        return way == "inner"
    if word in ("re", "im", *_MOMENTS) and (power in "T⊤H*" or power == "-1" or not is_sum):
        return False
    if word == "E" and fence.text == "(":
        return True
    if (way := ctx.scope.conventions.get("f(x)^2")) is None:
        raise Ambiguous("f(x)^2", f"the power in {word}{written([fence])} may be inside or outside")
    return way == "inner"


def _unconditional(ctx: Context, row: Row) -> Row:
    """E[x | θ] and E[x; θ] are E[x] where θ is fixed."""
    body, *given = split(row, "|", ";", "left|", "right|")
    if any(ctx.is_random(ctx.value(item)) for each in given for item in split(each, ",")):
        raise Unread("conditional expectations are not read")
    return body


def _bare_argument(ctx: Context, word: str, rest: Rest) -> sp.Expr:
    """An argument with no brackets runs to the next operator, if that leaves no doubt."""
    first, sign = rest[0], []
    if first.is_sign("-") and len(rest) > 1:
        sign, first = [sp.S.NegativeOne], (rest.popleft(), rest[0])[1]
    is_nested = operator_of(ctx, first, rest[1] if len(rest) > 1 else None) or first.kind == "sign"
    factors = [ctx.factor(rest)]
    if word in (*_SCALAR, "exp") and (is_nested or first.kind == "fence"):
        if rest and not _ends(ctx, rest) and first.kind != "sign":
            ctx.doubt(f"{word} was applied to {echo(factors[0])} alone; add brackets")
        return ctx.sizes.multiply(sign + factors)
    while rest and not _ends(ctx, rest):
        ahead = Rest(rest)
        if is_matrix(factor := ctx.factor(ahead)) and word in _SCALAR and not is_matrix(factors[0]):
            break
        factors.append(factor)
        advance(rest, ahead)
    value = ctx.sizes.multiply(sign + factors)
    is_usual = value.has(sp.pi) or (word in _CIRCULAR and first.text not in _ANGLES)
    if len(factors) > 1 and word not in ("E", "tr") and not is_usual:
        raise Unread(f"{word} may apply to {echo(factors[0])} or to {echo(value)}; add brackets")
    if rest and rest[0].is_sign("/", "·", "×") and (word == "E" or rest[0].text == "/"):
        ctx.doubt(f"{word} was applied to {echo(value)} alone; add brackets")
    return value


def _ends(ctx: Context, rest: Rest) -> bool:
    following = rest[1] if len(rest) > 1 else None
    return rest[0].kind in ("sign", "integral") or bool(operator_of(ctx, rest[0], following))


def _of(ctx: Context, word: str, node: Node, arguments: list[sp.Expr]) -> sp.Expr:
    value = arguments[0]
    if word in _MOMENTS:
        return _moment(ctx, word, node, arguments)
    if word in ("min", "max"):
        if len(arguments) < 2:
            raise Unread(f"{word} over a set is not read")
        extreme = (sp.Min if word == "min" else sp.Max)(
            *(unnamed(scalar(a, word)) for a in arguments)
        )
        return named(extreme, f"{word}({', '.join(map(echo, arguments))})")
    if word in _SCALAR:
        found = _SCALAR[word](scalar(value, f"the argument of {word}"))
        if word in _GUESSES:
            ctx.doubt(f"{node.text} was taken as {echo(found)}", f"%ps {_GUESSES[word]}")
        return (
            found / sp.log(scalar(ctx.value(base), "a base"))
            if (base := node.script("_"))
            else found
        )
    if word == "exp":
        return members.exp(ctx, value)
    require_declared(ctx, value, f"is inside {node.text}{'*' * (word in ('re', 'im'))}")
    if word in ("re", "im"):
        return entrywise(partial(part, getattr(sp, word)), value, word.title() + "({})")
    if word == "eigenvalue" and not is_matrix(value):
        raise Unread(f"{written([node])} stands before a scalar, and may be a function")
    if not is_matrix(value):
        return sp.log(value) if word == "logdet" else value
    if word == "vec":
        return Vec(value)
    if word == "unvec":
        sizes = members.sizes_in(ctx, node.script("_"), node.serial) or []
        if len(sizes) != 2 or value.cols != 1 or not ctx.sizes.fit(sp.Mul(*sizes), value.rows):
            raise Misfit(f"unvec needs two sizes in its subscript, and {described(value)}")
        return Unvec(value, *sizes)
    if word in ("diag", "blkdiag"):
        return arrays.diagonal_of(ctx, value, node)
    ctx.sizes.square(value, word)
    if word == "eigenvalue":
        end = label_of(node.script("_"))
        return named(nodes.Eigenvalue(value, -sp.Integer(end == "max")), f"λ_{end}({echo(value)})")
    found = sp.Trace(value) if word == "tr" else sp.Determinant(value)
    return sp.log(found) if word == "logdet" else found


def density(ctx: Context, node: Node, rest: Rest) -> sp.Expr | None:
    """N(x; μ, C) and CN(x; μ, C), where N is not declared."""
    letters = [node, rest[0]] if node.text == "C" and rest else [node]
    fence = rest[len(letters) - 1] if len(rest) >= len(letters) else None
    if letters[-1].text != "N" or fence is None or not is_brackets(fence):
        return None
    rows = arguments_of(fence)
    if len(rows) != 3 or any(n.scripts or ctx.knows(Name(stem_of(n))) for n in letters):
        return None
    for _ in letters:
        rest.popleft()
    (x, mean, cov), sizes = map(ctx.value, rows), ctx.sizes
    gap = sizes.add([x, sizes.multiply([sp.S.NegativeOne, mean])])
    power = sp.S.One if letters[1:] else sp.S.Half
    if not sizes.fit(shape(cov)[0], shape(x)[0]) or (is_complex(unnamed(gap)) and power != 1):
        raise Misfit(f"in a normal density, {described(x)} and {described(cov)}")
    form = sizes.multiply(
        [adjoint(gap) if power == 1 else transposed(gap), sizes.power(cov, -sp.S.One), gap]
    )
    volume = (sp.pi / power) ** shape(x)[0] * (sp.Determinant(cov) if is_matrix(cov) else cov)
    text = f"{''.join(n.text for n in letters)}({echo(x)}; {echo(mean)}, {echo(cov)})"
    value = named(sp.exp(-power * scalar(form, "a quadratic form")) / volume**power, text)
    return scripted(ctx, value, fence.scripts)


def indicator(ctx: Context, node: Node, rest: Rest) -> sp.Expr | None:
    """1{x > 0}, with the event after it or under it."""
    if node.text not in ("1", "I") or not (node.font or node.text == "I"):
        return None
    fence = rest[0] if rest and is_brackets(rest[0]) and not node.scripts else None
    row = fence.parts[0] if fence else node.script("_")
    row = row[0].parts[0] if len(row) == 1 and is_brackets(row[0]) else row
    if not any(n.is_sign(*RELATIONS) for n in row):
        return None
    if fence:
        rest.popleft()
    event = sp.And(*ctx.condition(row))
    return named(sp.Piecewise((1, event), (0, True), evaluate=False), f"1{{{echo(event)}}}")


def _moment(ctx: Context, word: str, node: Node, arguments: list[sp.Expr]) -> sp.Expr:
    shown = f"{word}[{', '.join(map(echo, arguments))}]"
    if len(arguments) > 2:
        raise Unread(f"{shown} has too many arguments")
    if node.script("_") and len(ctx.laws) > 1:
        ctx.doubt(f"{written([node])} was taken over everything that is random")
    if word == "E":
        return nodes.expected(arguments[0])
    x, y = (
        ctx.sizes.add([each, ctx.sizes.multiply([sp.S.NegativeOne, nodes.expected(each)])])
        for each in (arguments[0], arguments[-1])
    )
    turned = adjoint(y) if is_complex(unnamed(y)) else transposed(y)
    return named(nodes.expected(ctx.sizes.multiply([x, turned])), shown)
