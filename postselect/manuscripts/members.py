"""The SymPy object for a symbol that is declared, random, or one of a family."""

import sympy as sp

from postselect.manuscripts.context import Context, Law, Span
from postselect.manuscripts.echo import echo, named, readable, unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, without_spacing
from postselect.manuscripts.scope import SLOT, Kind, Name, label_of, stem_of
from postselect.manuscripts.scripts import Scripts, mark_of, scripted
from postselect.manuscripts.shapes import (
    ONE,
    Again,
    Misfit,
    adjoint,
    described,
    entry,
    moderate,
    shape,
    table,
)
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.operators import AppliedMatrix, MatrixExponential
from postselect.symbolic.matrices.projectors import projector
from postselect.symbolic.matrices.trees import free, is_matrix, rename

MOST_LEVELS = 40
_ASSUMPTIONS = {
    "size": {"integer": True, "positive": True},
    **{word: {word: True} for word in ("real", "positive", "nonnegative", "integer", "complex")},
}


def words(value: sp.Expr) -> str:
    """The declaration that a value would have."""
    sizes = [echo(size) for size in shape(value)]
    sizes = [] if not is_matrix(value) else sizes[:1] if sizes[1] == "1" else sizes
    return f"{'complex' if structure.is_complex(value) else 'real'} {' x '.join(sizes)}".strip()


def declared_scalar(ctx: Context, name: Name, kind: Kind) -> sp.Expr:
    if kind.domain == "imaginary":
        return sp.I
    return sp.Symbol(ctx.scope.spelling(name), **_ASSUMPTIONS[kind.domain])


def _matrix(text: str, kind: Kind, size: tuple[sp.Expr, sp.Expr]) -> sp.Expr:
    is_complex = kind.domain == "complex"
    if kind.structure == "positive definite":
        return structure.positive_definite(text, size[0], complex=is_complex)
    if kind.structure == "projector":
        return projector(text, size[0], complex=is_complex)
    if kind.structure == "hermitian":
        return (structure.hermitian if is_complex else structure.symmetric)(text, size[0])
    return (structure.complex_matrix if is_complex else structure.real_matrix)(text, *size)


def _is_tabled(ctx: Context, key: object, indices: list[sp.Expr]) -> bool:
    running = [(k, index) for index in indices for k in sp.ordered(free(index) & set(ctx.spans))]
    if running and key not in ctx.learnt.tables:
        k, index = running[0]
        low, high = (index.subs(k, end) for end in ctx.spans[k])
        ctx.learnt.tables[key] = low, high
        raise Again
    return key in ctx.learnt.tables


def _table_name(ctx: Context, family: Name) -> str:
    return ctx.scope.spelling(family).replace(f"_{SLOT},{SLOT}", "").replace(f"_{SLOT}", "")


def declared(ctx: Context, name: Name, family: Name, indices: list[sp.Expr], kind: Kind) -> sp.Expr:
    """A member of a family is a symbol of its own, unless a sum runs over the family."""
    is_tabled = bool(kind.indices) and _is_tabled(ctx, (family, kind.law or id(kind)), indices)
    if kind.law:
        return (
            _drawn(ctx, name, family, indices, kind)
            if is_tabled
            else _random(ctx, name, indices, kind)
        )
    text = ctx.scope.spelling(name)
    if kind.structure == "unit vector":
        origin = 1 if ctx.scope.origin is None else ctx.scope.origin
        column = table(kind.shape or (), lambda i, _: sp.KroneckerDelta(i + origin, indices[0]))
        return named(column, readable(text))
    if not is_tabled:
        value = _matrix(text, kind, kind.shape) if kind.shape else declared_scalar(ctx, name, kind)
        return _structured(ctx, value, kind, text)
    base = sp.IndexedBase(_table_name(ctx, family), **_ASSUMPTIONS[kind.domain])
    if not kind.shape:
        return base[tuple(indices)]
    is_column = kind.shape[1] == 1
    value = table(kind.shape, lambda i, j: base[(*indices, i, j)[: -1 if is_column else None]])
    if kind.structure == "positive definite":
        value = ctx.sizes.multiply([value, adjoint(value)])
    elif kind.structure == "hermitian":
        value = ctx.sizes.add([value, adjoint(value)])
    elif kind.structure:
        raise Unread(
            f"a sum runs over the {kind.structure} matrices {name}, which is not supported"
        )
    return named(value, readable(text))


def _structured(ctx: Context, value: sp.Expr, kind: Kind, text: str) -> sp.Expr:
    if kind.structure == "diagonal":
        column = _matrix(text, kind, (value.rows, ONE))
        return named(sp.DiagMatrix(column), readable(text))
    if kind.structure == "unitary":
        gram = ctx.sizes.multiply([adjoint(value), value])
        ctx.conditions.append(
            sp.Eq(gram, sp.Identity(value.cols) if is_matrix(gram) else 1, evaluate=False)
        )
    return value


def undeclared(
    ctx: Context, name: Name, family: Name, indices: list[sp.Expr], like: Kind | None = None
) -> sp.Expr:
    """A real scalar, or one `like` the same letter with no label."""
    domain = like.domain if like else "integer" if name in ctx.learnt.integers else "real"
    domain = "size" if name in ctx.learnt.counts else domain
    if indices and _is_tabled(ctx, family, indices):
        base = sp.IndexedBase(_table_name(ctx, family), **_ASSUMPTIONS[domain])
        value, key = base[tuple(indices)], base
    else:
        value = key = declared_scalar(ctx, name, Kind(domain))
    if like is None and domain == "real":
        ctx.undeclared[key] = name
    return value


def _law(ctx: Context, name: Name, indices: list[sp.Expr], kind: Kind) -> tuple[Law, Span]:
    """The law of a random symbol, and its shape."""
    if name in ctx.active or len(ctx.active) > MOST_LEVELS:
        raise Unread(f"the law of {name} refers to itself")
    ctx.active.append(name)
    ctx.draws += 1
    with ctx.bound(dict(zip(map(Name, kind.indices), indices, strict=False)), alone=True):
        mean, cov = (ctx.value(row) for row in kind.law or ())
    ctx.active.pop()
    is_zero = mean is sp.S.Zero or isinstance(mean, sp.ZeroMatrix)
    rows = shape(cov if is_matrix(cov) or is_zero and not is_matrix(mean) else mean)[0]
    rows, cols = kind.shape or (rows, ONE if is_zero else shape(mean)[1])
    sizes = [*shape(cov)] * is_matrix(cov) + [shape(mean)[0]] * (mean is not sp.S.Zero)
    if not all(ctx.sizes.fit(size, rows) for size in sizes):
        raise Misfit(f"in the law of {name}, {described(mean)} and {described(cov)}")
    if rows == 1 and name.is_bold:
        raise Unread(f"the law of {name} gives no size", f"%ps {name}: {kind.domain} N")
    mean = sp.ZeroMatrix(rows, cols) if is_zero and rows != 1 else unnamed(mean)
    return Law(mean, unnamed(cov), kind.domain == "complex"), (rows, cols)


def _random(ctx: Context, name: Name, indices: list[sp.Expr], kind: Kind) -> sp.Expr:
    law, size = _law(ctx, name, indices, kind)
    text = ctx.scope.spelling(name)
    value = _matrix(text, kind, size) if size[0] != 1 else declared_scalar(ctx, name, kind)
    fellows = ctx.members.setdefault(kind.law, [])
    if any(
        not all((a - b).is_number for a, b in zip(each, indices, strict=False)) for each in fellows
    ):
        ctx.doubt(f"the indices of {name} and its fellows were taken to differ")
    fellows.append(indices)
    ctx.laws[value] = law
    return value


def _drawn(ctx: Context, name: Name, family: Name, indices: list[sp.Expr], kind: Kind) -> sp.Expr:
    """A random sequence under a sum is one vector of draws, or one matrix with a column each."""
    low, high = ctx.learnt.tables[family, kind.law]
    count, k = high - low + 1, sp.Dummy(integer=True)
    (mean, cov, is_complex), (rows, cols) = _law(ctx, name, [k], kind)
    is_varying = k in free(cov)
    if len(indices) > 1 or cols != 1 or (is_varying and rows != 1):
        raise Unread(f"a sum over the random {name} needs one index and one covariance")
    if not count.is_finite or free(count) & set(ctx.spans):
        raise Unread(f"a sum over the random {name} needs a fixed number of terms")

    def along(value: sp.Expr) -> sp.Expr:
        if rows == 1:
            return table((count, ONE), lambda i, _: rename(value, k, i + low))
        return table((rows, count), lambda i, j: rename(entry(value, i, 0), k, j + low))

    size = (count, ONE) if rows == 1 else (rows, count)
    data = _matrix(_table_name(ctx, family), kind, size)
    is_zero = mean == 0 or isinstance(mean, sp.ZeroMatrix)
    cov = sp.DiagMatrix(along(cov)) if is_varying else cov
    ctx.laws[data] = Law(sp.ZeroMatrix(*size) if is_zero else along(mean), cov, is_complex)
    at = indices[0] - low
    value = entry(data, at, 0) if rows == 1 else table((rows, ONE), lambda i, _: entry(data, i, at))
    return named(value, readable(ctx.scope.spelling(name)), "entry" * (rows == 1))


def function(
    ctx: Context, name: Name, indices: list[sp.Expr], kind: Kind, arguments: list[sp.Expr]
) -> sp.Expr:
    """An unspecified function. Where a sum runs over a family of them, the index is an argument."""
    if kind.indices and _is_tabled(ctx, id(kind), indices):
        name, arguments = Name(name.stem, SLOT), [*indices, *arguments]
    text = ctx.scope.spelling(name)
    if kind.shape and kind.structure in ("", "hermitian", "positive definite"):
        return AppliedMatrix(_matrix(text, kind, kind.shape), sp.Tuple(*arguments), sp.Tuple())
    if kind.shape:
        raise Unread(f"the function {name} cannot be declared {kind.structure}")
    if not any(map(is_matrix, arguments)):
        return sp.Function(text, **_ASSUMPTIONS[kind.domain])(*arguments)
    definite = Kind(structure="positive definite") if kind.domain == "positive" else kind
    value = AppliedMatrix(_matrix(text, definite, (ONE, ONE)), sp.Tuple(*arguments), sp.Tuple())
    return sp.Trace(value)


def sizes_in(ctx: Context, sub: Row, key: int) -> list[sp.Expr] | None:
    """The sizes in the subscript of I, 0 or 1; an unknown one if there is none."""
    if not sub:
        return [ctx.sizes.unknown(key)]
    rows = split(without_spacing(sub), "×", ",")
    letters = [node for row in rows for node in row if node.kind in ("letter", "word")]
    if len(rows) > 2 or not all(
        ctx.knows(Name(stem_of(n), label_of(n.script("_")))) for n in letters
    ):
        return None
    plain = [
        tuple(Node(n.kind, n.text, n.font - {"bold"}, n.accents, n.parts, n.scripts) for n in row)
        for row in rows
    ]
    sizes = [unnamed(ctx.value(row)) for row in plain]
    return sizes if all(not is_matrix(size) and size.is_integer for size in sizes) else None


def exp(ctx: Context, value: sp.Expr) -> sp.Expr:
    if is_matrix(value):
        return MatrixExponential(ctx.sizes.square(value, "an exponential"))
    return sp.exp(moderate(value) if unnamed(value).has(sp.log) else value)


def exponential(ctx: Context, scripts: Scripts) -> sp.Expr:
    (_, row), *others = scripts
    if mark_of(ctx, row, on_matrix=False) or label_of(row) == "2":
        if mark_of(ctx, row, on_matrix=False):
            raise Unread("e is not declared", "%ps e: real N")
        ctx.doubt("e was taken as the base of the logarithm", "%ps e: real")
    return scripted(ctx, exp(ctx, ctx.value(row)), others)
