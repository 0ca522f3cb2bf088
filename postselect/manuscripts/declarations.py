"""The `%ps` lines: kinds of symbols, laws, conditions, conventions and directions."""

import re
from dataclasses import dataclass, replace

import sympy as sp

from postselect.manuscripts.definitions import Head, define, head_of
from postselect.manuscripts.echo import unnamed
from postselect.manuscripts.glyphs import Row, Unread, glyphs
from postselect.manuscripts.layout import parsed, split, with_bars, without_spacing, written
from postselect.manuscripts.macros import Token, spelled
from postselect.manuscripts.reader import Reader, guarded, reading
from postselect.manuscripts.scope import CONVENTIONS, SLOT, Kind, Name, Scope, stem_of
from postselect.manuscripts.shapes import ONE, scalar
from postselect.symbolic.errors import InputError

_DIRECTION = re.compile(r"(skip|define|assume|from)(?:\s+(.+))?")
_DOMAINS = ("size", "real", "positive", "nonnegative", "integer", "complex", "imaginary")
_STRUCTURES = {
    "positive definite": ("", "positive definite"), "symmetric": ("real", "hermitian"),
    "hermitian": ("complex", "hermitian"), "projector": ("", "projector"),
    "diagonal": ("", "diagonal"), "orthogonal": ("real", "unitary"),
    "unitary": ("complex", "unitary"), "unit vector": ("real", "unit vector"),
}  # fmt: skip
_WORD = re.compile(
    rf"\s*({'|'.join([*_STRUCTURES, *_DOMAINS, 'function', 'normal', 'matrix', 'vector'])})\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Direction:
    """skip, define or assume the equations with these ids; or `from` one, declare what follows."""

    word: str
    ids: tuple[str, ...]


def direction(tokens: list[Token]) -> Direction | None:
    found = _DIRECTION.fullmatch(spelled(tokens))
    if not found:
        return None
    return Direction(found[1], tuple(re.findall(r"[^,\s](?:[^,]*[^,\s])?", found[2] or "")))


def place(token: Token | None) -> str:
    return f"{token.file} line {token.line}".strip() if token else ""


def declare(scope: Scope, tokens: list[Token]) -> None:
    try:
        guarded(lambda: _declare(scope, tokens, place(tokens[0])))
    except Unread as error:
        raise InputError(
            f"{place(tokens[0])}: the declaration {spelled(tokens)!r} is not understood: {error}"
        ) from None


def _row(tokens: list[Token]) -> Row:
    return with_bars(without_spacing(parsed(glyphs(tokens))))


def _after(tokens: list[Token], count: int) -> list[Token]:
    """The tokens past the first `count` characters."""
    k = 0
    while count > 0:
        count, k = count - len(tokens[k].text), k + 1
    return tokens[k:]


def _declare(scope: Scope, tokens: list[Token], where: str) -> None:
    text = "".join(token.text for token in tokens)
    if found := re.fullmatch(r"\s*indices from ([01])\s*", text):
        scope.origin = int(found[1])
    elif found := re.match(r"\s*assuming\b", text):
        for row in _conditions(_row(_after(tokens, found.end()))):
            assume(scope, row)
    elif ":" not in text.replace(":=", ""):
        _define(scope, _row(tokens), where)
    else:
        colon = max(k for k, token in enumerate(tokens) if token.text == ":")
        notation = re.sub(r"^\^\{(.*)\}$", r"^\1", spelled(tokens[:colon]).replace(" ", ""))
        notation = notation.replace(r"\Vert", r"\|")
        if notation in CONVENTIONS:
            if (way := spelled(tokens[colon + 1 :]).lower()) not in CONVENTIONS[notation]:
                raise Unread(f"{notation} can be {' or '.join(CONVENTIONS[notation])}")
            scope.conventions[notation] = way
            return
        kind = _kind(scope, tokens[colon + 1 :])
        for row in split(_row(tokens[:colon]), ","):
            if (head := head_of(scope, row, is_certain=True)) is None:
                raise Unread(f"{written(row) or 'nothing'} is not a symbol")
            give(scope, head, kind, where)


def _conditions(row: Row) -> list[Row]:
    """a, b > 0 is one condition, and a > 0, b < 1 is two."""
    found: list[Row] = [()]
    for piece in split(row, ","):
        is_whole = any(n.kind == "sign" and n.text in "=<>≤≥≠⪰⪯≻≺∈→" for n in found[-1])
        if is_whole and any(n.kind == "sign" and n.text in "=<>≤≥≠⪰⪯≻≺∈→" for n in piece):
            found.append(piece)
        else:
            found[-1] += (*(n for n in row if n.is_sign(",")),)[: bool(found[-1])] + piece
    return found


def assume(scope: Scope, row: Row) -> None:
    if any(node.is_sign("→") for node in row):
        scope.order_at = row
    else:
        reading(scope, [row], lambda reader: reader.condition(row))
        scope.conditions.append(row)


def _define(scope: Scope, row: Row, where: str) -> None:
    sides = split(row, "≜", "=")
    if len(sides) != 2 or (head := head_of(scope, sides[0], is_certain=True)) is None:
        raise Unread(r"write it as in \mathbf{H}: real N x M, or as a definition with :=")
    if head.form != "entries":
        scope.kinds.pop(head.name, None)
    define(scope, head, head.definition(sides[1], where))


def give(scope: Scope, head: Head, kind: Kind, where: str) -> None:
    """Declare a symbol, and with it the family that its indices make."""
    old = scope.kinds.get(head.name)
    name, family, indices = head.name, head.family, head.indices
    if head.parameters:
        kind = replace(kind, is_function=True, parameters=tuple((p,) for p in head.parameters))
    if kind.law and old and not kind.shape:
        kind = replace(kind, shape=old.shape)
    if kind.structure == "unit vector" and not indices:
        raise Unread(r"a unit vector needs an index, as in \mathbf{e}_k")
    if head.form == "square" and kind.domain in ("real", "nonnegative"):
        kind = replace(kind, domain="positive")
    kind = replace(kind, indices=indices)
    if kind.law and old and old.law == kind.law and old.domain == kind.domain:
        return  # It was announced, and what rests on it stands.
    scope.words |= {head.letters} if head.letters else set()
    is_same = old is not None and (old.domain, old.shape, old.law) == (
        kind.domain,
        kind.shape,
        None,
    )
    is_first_law = is_same and kind.law is not None
    for key in {name, family} if indices else {name}:
        if key == name or key not in scope.kinds or scope.kinds[key] is old:
            if is_first_law:
                # A law that follows the model leaves the model standing.
                scope.definitions.pop(key, None)
            elif scope.knows(key):
                scope.forget(key, where)
            scope.kinds[key] = kind
    scope.spelling(name)
    if old:
        scope.conditions = [row for row in scope.conditions if not _mentions(scope, row, name)]


def _mentions(scope: Scope, row: Row, name: Name) -> bool:
    try:
        return name in reading(scope, [row], lambda reader: reader.condition(row))[1].used
    except Unread:
        return True


def _kind(scope: Scope, tokens: list[Token]) -> Kind:
    words: list[str] = []
    if last := re.search(r"\sfunction\s*$", "".join(token.text for token in tokens)):
        words, tokens = ["function"], tokens[: -len(last[0])]
    while found := _WORD.match("".join(token.text for token in tokens)):
        words.append(found[1].lower())
        tokens = _after(tokens, found.end())
    implied, structure = next((_STRUCTURES[w] for w in words if w in _STRUCTURES), ("", ""))
    if structure == "hermitian" and "positive definite" in words:
        structure = "positive definite"
    implied = implied or "complex" * ("hermitian" in words)
    domains = [word for word in words if word in _DOMAINS]
    domains = ["size"] if set(domains) == {"positive", "integer"} else domains
    if len({*domains, implied} - {""}) > 1:
        raise Unread(f"{' '.join(words)} is not a kind that can be checked")
    kind = Kind(implied or next(iter(domains), "real"), None, structure, "function" in words)
    if "normal" in words:
        return replace(kind, law=law_in(_row(tokens)))
    if ".." in (text := spelled(tokens)) and not words:
        ends = split(_row(tokens), "…")
        if len(ends) == 2:
            return Kind("integer", span=(ends[0], ends[1]))
    if not words or (structure and not text):
        raise Unread(f"a kind is one of {', '.join([*_DOMAINS, *_STRUCTURES])}; a matrix has sizes")
    if not text:
        return kind
    if kind.domain not in ("real", "complex"):
        raise Unread(f"an array is real or complex, not {kind.domain}")
    row = _row(tokens)
    row = tuple(replace(n, kind="sign", text="×") if stem_of(n) == "x" else n for n in row)
    sizes = reading(scope, [row], lambda reader: [_size(reader, r) for r in split(row, "×")])[0]
    is_square = bool(structure) and structure != "unit vector"
    shape = (sizes[0], sizes[-1] if sizes[1:] or is_square else ONE)
    if len(sizes) > 2 or (is_square and structure != "unitary" and shape[0] != shape[1]):
        raise Unread("a matrix has two sizes, and they are equal if it has such a structure")
    return replace(kind, shape=None if shape == (1, 1) else shape)


def law_in(row: Row) -> tuple[Row, Row]:
    parts = split(row[0].parts[0], ",", ";") if len(row) == 1 and row[0].kind == "fence" else []
    if len(parts) != 2:
        raise Unread("a law is written normal(mean, covariance)")
    return parts[0], parts[1]


def _size(reader: Reader, row: Row) -> sp.Expr:
    size = unnamed(scalar(reader.value(row), "a size"))
    if new := list(reader.undeclared.values()):
        # A letter that first appears as a size is one.
        reader.scope.kinds |= {name: Kind("size") for name in new if SLOT not in str(name)}
        reader.undeclared.clear()
        size = unnamed(reader.value(row))
    if not size.is_integer or size.is_nonpositive:
        raise Unread(f"{written(row)} is not a size")
    return size
