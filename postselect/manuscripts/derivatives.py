"""∂, d and ∇: what is differentiated, by what, and in which layout."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking import nodes
from postselect.manuscripts import expansion, members
from postselect.manuscripts.analysis import remaining
from postselect.manuscripts.context import Ambiguous, Context, Rest, advance
from postselect.manuscripts.echo import echo, named, role_of, unnamed
from postselect.manuscripts.functions import is_brackets, operator_of
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, without_spacing, written
from postselect.manuscripts.scope import Name, label_of, stem_of
from postselect.manuscripts.scripts import mark_of, scripted
from postselect.manuscripts.shapes import (
    Misfit,
    conjugated,
    described,
    shape,
    transposed,
)
from postselect.symbolic.matrices import trees
from postselect.symbolic.matrices.structure import complex_matrix, is_complex, real_matrix
from postselect.symbolic.matrices.trees import free, is_matrix, replaced


def _is_d(node: Node) -> bool:
    return node.is_sign("∂") or (
        (node.kind, node.text) == ("letter", "d") and "bold" not in node.font
    )


def with_slashed_derivatives(ctx: Context, row: Row) -> Row:
    """∂f/∂x as a fraction."""
    for k, (slash, mark) in enumerate(itertools.pairwise(row)):
        is_mark = _is_d(mark) and (mark.kind == "sign" or not ctx.knows(Name("d")))
        starts = [m for m in range(k) if row[m].text == mark.text and not row[m].script("_")]
        if slash.is_sign("/") and is_mark and starts and row[k + 2 :]:
            end = k + 3
            while row[end + 1 :] and row[end].text == mark.text and row[starts[-1]].scripts:
                end += 2
            fraction = Node("frac", parts=(row[starts[-1] : k], row[k + 1 : end]))
            return (*row[: starts[-1]], fraction, *with_slashed_derivatives(ctx, row[end:]))
    return row


def is_fraction(node: Node) -> bool:
    """Whether it has the form of ∂f/∂x or d/dx."""
    top, bottom = map(without_spacing, node.parts) if node.kind == "frac" else ((), ())
    is_marked = bool(top and bottom[1:]) and _is_d(top[0]) and _is_d(bottom[0])
    return is_marked and not top[0].script("_")


def is_derivative(ctx: Context, node: Node) -> bool:
    if not is_fraction(node):
        return node.is_sign("∇", "∂")
    mark, *body = without_spacing(node.parts[0])
    if body and mark.kind == "letter" and "rm" not in mark.font and ctx.knows(Name("d")):
        raise Unread(f"{written([node])} may be a derivative, or a ratio that holds the symbol d")
    return True


def derivative(ctx: Context, node: Node, rest: Rest) -> sp.Expr:
    if node.kind == "frac":
        top, bottom = map(without_spacing, node.parts)
        variables = _variables(ctx, bottom, label_of(top[0].script("^")) or "1")
        if top[1:]:
            return scripted(ctx, _derived(ctx, ctx.value(top[1:]), variables), node.scripts)
        return _on_operand(ctx, rest, lambda body: _derived(ctx, body, variables))
    order, below = label_of(node.script("^")), without_spacing(node.script("_"))
    is_turned = bool(mark_of(ctx, node.script("^")) == "T")
    if not is_turned and order not in ("", "2"):
        raise Unread(f"{written([node])} is not known notation")
    variables = split(below, ",") if below else [_only_argument(ctx, rest)]
    if order == "2" and len(variables[0]) == 2 and below[0].kind == below[1].kind == "letter":
        variables = [(each,) for each in below]
    variables *= 2 if order == "2" and len(variables) == 1 else 1

    def gradient(body: sp.Expr) -> sp.Expr:
        found = _derived(ctx, body, variables, is_nabla=node.text == "∇")
        return transposed(found) if is_turned else found

    return _on_operand(ctx, rest, gradient)


def _only_argument(ctx: Context, rest: Rest) -> Row:
    """The variable of a ∇ with no subscript."""
    if rest and rest[0].kind == "letter":
        name = Name(stem_of(rest[0]), label_of(rest[0].script("_")))
        parameters = [d.parameters for d in ctx.scope.definitions.get(name, [])]
        if len(parameters) == 1 and parameters[0] and len(parameters[0]) == 1:
            has_own = len(rest) > 1 and is_brackets(rest[1])
            return without_spacing(rest[1].parts[0]) if has_own else parameters[0]
    raise Unread("∇ has no subscript, and stands before no function of one defined argument")


def _variables(ctx: Context, bottom: Row, order: str) -> list[Row]:
    """In ∂²f/∂σ², the 2 is the order; in ∂f/∂σ², it is part of the variable."""
    marks = [k for k, node in enumerate(bottom) if _is_d(node) and node.text == bottom[0].text]
    rows = [bottom[k + 1 : end] for k, end in zip(marks, [*marks[1:], len(bottom)], strict=True)]
    if not all(rows) or order not in list("123456"):
        raise Unread(f"the derivative by {written(bottom)} is not read")
    if len(rows) == int(order):
        return rows
    found: list[Row] = []
    for k, row in zip(marks, rows, strict=True):
        power = label_of(bottom[k].script("^"))
        powers = [script for script in row[-1].scripts if script[0] == "^"]
        if not power and powers and label_of(powers[-1][1]).isdigit():
            power = label_of(powers[-1][1])
            kept = [script for script in row[-1].scripts if script[0] == "_"] + powers[:-1]
            row = (*row[:-1], replace(row[-1], scripts=tuple(kept)))
        found += [row] * (int(power) if power in list("23456") else 1)
    if len(found) != int(order):
        raise Unread(f"the orders above and below a derivative by {written(bottom)} differ")
    return found


def _on_operand(ctx: Context, rest: Rest, operation: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """A derivative acts on the rest of its term, or on a function's value that comes first."""
    if not rest:
        raise Unread("a derivative has nothing to act on")
    first, ahead = rest[0], Rest(rest)
    is_call = bool(operator_of(ctx, first, rest[1] if len(rest) > 1 else None))
    turn = _final_transpose(ctx, ahead)
    body = ctx.factor(ahead)
    is_call = is_call or (
        first.kind == "letter" and (len(rest) - len(ahead) > 1 or role_of(body) == "")
    )
    is_whole = is_call or (is_brackets(first) and not first.scripts) or is_derivative(ctx, first)
    if turn and is_call and not is_matrix(body):
        advance(rest, ahead)
        return scripted(ctx, operation(body), [("^", turn)])
    if (
        not ahead
        or (is_whole and not is_matrix(body) and (is_call or is_derivative(ctx, ahead[0])))
        and not ahead[0].is_sign("/")
    ):
        if ahead and not is_derivative(ctx, ahead[0]):
            ctx.doubt(f"a derivative was taken of {echo(body)} alone; add brackets")
        advance(rest, ahead)
        return operation(body)
    if is_whole:
        ctx.doubt(f"a derivative was taken of more than {echo(body)}; add brackets")
    return operation(remaining(ctx, rest))


def _final_transpose(ctx: Context, ahead: Rest) -> Row:
    """The T in ∇f(x)ᵀ, which belongs to the gradient if f is a scalar."""
    last = next((n for n in list(ahead)[1:3] if is_brackets(n)), ahead[0])
    return last.script("^") if mark_of(ctx, last.script("^")) == "T" else ()


def _derived(ctx: Context, body: sp.Expr, rows: list[Row], is_nabla: bool = False) -> sp.Expr:
    variables = [_variable(ctx, row) for row in rows]
    shown = echo(body)
    # A defined symbol is varied as a free one, and so is data held fixed; both get values after.
    fixed = [v for v, _ in variables if role_of(v) not in (None, "entry")]
    moving = free(sp.Tuple(*(unnamed(v) for v, _ in variables if v not in fixed)))
    data = [n for n in trees.nodes(body) if role_of(n) == "data" and free(unnamed(n)) & moving]
    data = [n for n in data if is_matrix(n) == is_matrix(unnamed(n))]
    means = [n for n in trees.nodes(body) if isinstance(n, nodes.Expected)]
    if averaged := set(data) & trees.nodes(sp.Tuple(*means)):
        data = [n for n in data if n not in averaged]
        ctx.doubt(f"under E, the law of {min(map(echo, averaged))} was taken to vary as well")
    if (
        means
        and (fixed or data)
        and any(free(sp.Tuple(*w[:2])) & moving for w in ctx.laws.values())
    ):
        raise Unread("an expectation is differentiated by a parameter of its law; write it out")
    stand_ins = {node: _stand_in(node) for node in sp.ordered({*fixed, *data})}
    ctx.notes += [f"{echo(node)} held fixed" for node in sp.ordered(data)]
    value = replaced(body, stand_ins)
    laws = (part for law in ctx.laws.values() for part in law[:2] if means)
    if not (free(sp.Tuple(unnamed(value), *laws)) & (moving | {stand_ins[v] for v in fixed})):
        if isinstance(unnamed(value), sp.Symbol | sp.MatrixSymbol):
            call = f"{shown}({written(rows[0])})"
            raise Unread(
                f"{shown} is not declared to depend on {written(rows[0])}",
                f"%ps {call}: {members.words(value)}",
            )
        ctx.doubt(f"nothing in {shown} is declared to depend on {written(rows[0])}")
    if len(variables) == 2 and variables[0][1] in ("T", "H") and variables[1][1] not in ("T", "H"):
        variables.reverse()
    for k, (variable, mark) in enumerate(variables):
        is_second = (
            k == 1
            and mark in ("", "*")
            and is_matrix(variable)
            and is_matrix(value)
            and not is_matrix(body)
        )
        value = _once(
            ctx,
            value,
            unnamed(stand_ins.get(variable, variable)),
            "T" if is_second and not mark else mark,
            is_nabla,
        )
    if not stand_ins and all(role_of(v) is None for v, _ in variables):
        return value
    values = {new: unnamed(old) for old, new in stand_ins.items()}
    by = " ".join(f"∂/∂{echo(v)}{_SHOWN[mark]}" for v, mark in variables)
    return named(expansion.at_values(unnamed(value), values) if values else value, f"{by}[{shown}]")


_SHOWN = {"": "", "T": "ᵀ", "H": "ᴴ", "*": "*", "2": "²"}


def _is_entry(variable: sp.Expr) -> bool:
    return role_of(variable) == "entry"


def _stand_in(value: sp.Expr) -> sp.Expr:
    text, kind = f"{echo(value)} ", "complex" if is_complex(unnamed(value)) else "real"
    if not is_matrix(value):
        return sp.Dummy(text, **{"positive" if unnamed(value).is_positive else kind: True})
    make = complex_matrix if kind == "complex" else real_matrix
    return make(text, *value.shape)


def _variable(ctx: Context, row: Row) -> tuple[sp.Expr, str]:
    """The variable, and what stands on it: T, H, * or the 2 of σ²."""
    while len(row) == 1 and is_brackets(row[0]) and not row[0].scripts:
        row = without_spacing(row[0].parts[0])
    power = without_spacing(row[-1].script("^")) if row else ()
    mark = "2" if label_of(power) == "2" else mark_of(ctx, power).replace("′", "T")
    if mark in _SHOWN and mark:
        row = (
            *row[:-1],
            replace(row[-1], scripts=tuple(s for s in row[-1].scripts if s[0] == "_")),
        )
    variable = ctx.value(row)
    parent = getattr(unnamed(variable), "parent", unnamed(variable))
    if _is_entry(variable) and not isinstance(parent, sp.MatrixSymbol | sp.Symbol):
        raise Unread(f"the derivative is by {written(row)}, an entry of a defined array")
    is_free = isinstance(variable, sp.Symbol | sp.MatrixSymbol | sp.Indexed | MatrixElement)
    if (
        not (is_free or role_of(variable) is not None)
        or mark not in _SHOWN
        or (mark == "2" and is_matrix(variable))
    ):
        raise Unread(f"the variable of a derivative must be a symbol, not {written(row)}")
    return variable, mark


def _once(ctx: Context, body: sp.Expr, variable: sp.Expr, mark: str, is_nabla: bool) -> sp.Expr:
    weight = 1 / (2 * variable) if mark == "2" else sp.S.One
    is_conjugate = mark in ("*", "H") and is_complex(variable)
    if is_nabla and not mark and is_complex(variable):
        if (way := ctx.scope.conventions.get(r"\nabla")) is None:
            raise Ambiguous(r"\nabla", f"∇ by the complex {echo(variable)} has several definitions")
        is_conjugate, weight = "conjugate" in way, sp.Integer(1 + ("twice" in way))
    by = conjugated(variable) if is_conjugate else variable
    if not is_matrix(variable) or not is_matrix(body):
        found = nodes.derivative(body, by)
        found = (
            transposed(found) if mark == "T" or (mark == "H" and shape(variable)[1] != 1) else found
        )
    elif variable.cols != 1 or 1 not in shape(body):
        raise Misfit(f"the derivative is no matrix: {described(body)}, and {described(variable)}")
    elif body.rows == 1:
        found = transposed(nodes.derivative(transposed(body), by))
    else:
        way = "numerator layout" if mark in ("T", "H") else ctx.convention(r"\partial")
        if way is None:
            raise Ambiguous(
                r"\partial", f"∂{echo(body)}/∂{echo(variable)} may be the Jacobian or its transpose"
            )
        found = nodes.derivative(body, by)
        found = found if way == "numerator layout" else transposed(found)
    return ctx.sizes.multiply([weight, found])
