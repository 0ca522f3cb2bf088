"""The left side of a definition or a declaration: a name, with its indices and its arguments."""

from dataclasses import dataclass, replace

from postselect.manuscripts import functions, uses
from postselect.manuscripts.context import Rest
from postselect.manuscripts.glyphs import Node, Row
from postselect.manuscripts.layout import walk, without_spacing
from postselect.manuscripts.reader import Reader, reading
from postselect.manuscripts.scope import (
    SLOT,
    Definition,
    Name,
    Scope,
    arguments_of,
    is_label,
    label_of,
    stem_of,
)
from postselect.manuscripts.scripts import cells, mark_of
from postselect.manuscripts.words import as_word


@dataclass(frozen=True)
class Head:
    name: Name
    family: Name
    indices: tuple[str, ...] = ()
    """The letters in its subscript, if each index is one letter."""
    parameters: tuple[Node, ...] | None = None
    signature: str = ""
    form: str = ""
    letters: tuple[str, ...] = ()
    """Those of a name such as SNR."""

    def key(self, body: Row) -> Name:
        """A formula that holds the index serves the whole family, unless it is a recursion."""
        letters = [node for node in walk(body) if node.kind in ("letter", "word")]
        own = [n for n in letters if stem_of(n) == self.name.stem and n.script("_")]
        is_recursion = any(self.name.sup in ("", label_of(n.script("^"))) for n in own)
        is_general = self.indices and set(self.indices) <= {n.text for n in letters}
        is_general = is_general and not is_recursion
        return self.family if is_general and self.form != "entries" else self.name

    def definition(self, body: Row, where: str) -> Definition:
        return Definition(body, where, self.parameters, self.signature, self.indices, self.form)


def head_of(scope: Scope, row: Row, is_certain: bool) -> Head | None:
    """`is_certain` says that the row is meant as a name, as before := or in a declaration."""
    return reading(scope, [], lambda reader: _head(reader, row, is_certain))[0]


def _head(reader: Reader, row: Row, is_certain: bool) -> Head | None:
    rest, form, letters = Rest(reader.prepared(row)), "", tuple[str, ...]()
    if (
        len(rest) > 2
        and rest[0].kind == "word"
        and rest[0].text in ("log", "ln")
        and not rest[0].scripts
    ):
        form = "log" if rest.popleft() and rest[1].kind == "fence" else "?"
    if len(rest) == 1 and rest[0].kind == "fence" and rest[0].text in "[(":
        return _entries(reader, rest[0])
    run = [node for node in rest if node.kind == "letter"]
    if len(run) > 1 and list(rest)[: len(run)] == run and not any(n.scripts for n in run[:-1]):
        is_acronym = len(run) > 2 and all(n.text.isupper() and n.font == run[0].font for n in run)
        is_new = not all(reader.knows(Name(stem_of(node))) for node in run)
        if (is_certain and is_new) or (is_acronym and is_new and "bold" not in run[0].font):
            letters, rest = (
                tuple(n.text for n in run),
                Rest([as_word(run), *list(rest)[len(run) :]]),
            )
    if not rest or rest[0].kind not in ("letter", "word") or form == "?":
        return None
    node = rest.popleft()
    letters = letters or (tuple(node.text) if node.kind == "word" and node.text.isalpha() else ())
    word = functions.operator_of(reader, node, rest[0] if rest else None)
    if word and (node.kind == "word" or word == "E") and not (is_certain and not rest):
        return None
    if word and not is_certain and word != "Q":
        return None
    node = uses.with_index(reader, node, rest)
    stem, sub, sup = stem_of(node), node.script("_"), without_spacing(node.script("^"))
    if len(node.scripts) > bool(sub) + bool(sup):
        return None
    if label_of(sup) == "2" and not form and not Name(stem).is_bold:
        form, sup = "square", ()
    elif (
        sup
        and not (is_certain or _is_name(reader, node, sup))
        or sup
        and (mark_of(reader, sup) in ("T", "H") or label_of(sup) == "-1")
    ):
        return None
    use = uses.use_of(reader, stem, sub, sup)
    is_letters = all(len(row) == 1 and row[0].kind == "letter" for row in use.rows)
    is_letters = is_letters and not any(_is_size(reader, row[0]) for row in use.rows)
    indices = tuple(row[0].text for row in use.rows) if is_letters else ()
    head = Head(use.name, use.family, indices, form=form, letters=letters)
    if not rest:
        return head
    return _with_parameters(head, rest[0]) if len(rest) == 1 else None


def _is_size(reader: Reader, node: Node) -> bool:
    kind = reader.scope.kinds.get(Name(node.text))
    return kind is not None and kind.domain == "size" and node.text.isupper()


def _is_name(reader: Reader, node: Node, sup: Row) -> bool:
    """Whether a superscript is a label. A star is one, unless it could conjugate."""
    name = Name(stem_of(node), label_of(node.script("_")))
    kind = reader.scope.kinds.get(name)
    if reader.knows(name._replace(sup=label_of(sup))):
        return True
    if label_of(sup) == "′":
        return (
            "'" not in reader.scope.conventions
            and not (kind and kind.is_function)
            and not any(d.parameters for d in reader.scope.definitions.get(name, []))
        )
    if label_of(sup) == "+" and "^+" not in reader.scope.conventions:
        # Nobody needs the pseudoinverse of a covariance, and a filter's update is x⁺ and P⁺.
        minus = reader.scope.knows(name._replace(sup="-"))
        is_plain = kind and (kind.structure == "positive definite" or kind.law or not kind.shape)
        return bool(minus or is_plain or not reader.knows(name))
    if label_of(sup) == "*":
        return not reader.knows(name) or (kind is not None and kind.domain != "complex")
    is_unknown = not any(reader.knows(Name(n.text)) for n in sup) or (
        name.is_bold and not reader.knows(name)
    )
    is_word = len(sup) > 1 and all(n.kind == "letter" and not n.scripts for n in sup)
    return is_label(sup) or (is_word and is_unknown and node.text != "e")


def _with_parameters(head: Head, fence: Node) -> Head | None:
    if fence.kind != "fence" or fence.text != "(" or fence.scripts:
        return None
    rows = [without_spacing(row) for row in arguments_of(fence)]
    if not all(
        len(row) == 1 and row[0].kind == "letter" and label_of(row[0].script("^")) in ("", "2")
        for row in rows
    ):
        return None
    if len({stem_of(row[0]) + label_of(row[0].script("_")) for row in rows}) < len(rows):
        return None
    return replace(
        head, parameters=tuple(row[0] for row in rows), signature=uses.signature_of(fence)
    )


def _entries(reader: Reader, fence: Node) -> Head | None:
    """[A]_ij, where A has a declared shape."""
    rows = cells(reader, fence.script("_"))
    is_general = all(len(r) == 1 and r[0].kind == "letter" and reader.is_index(r[0]) for r in rows)
    head = _head(reader, fence.parts[0], False) if is_general and len(fence.scripts) == 1 else None
    kind = reader.scope.kinds.get(head.name) if head and not head.form else None
    letters = tuple(row[0].text for row in rows) if is_general else ()
    if (
        head is None
        or kind is None
        or not kind.shape
        or len(set(letters)) != 1 + (kind.shape[1] != 1)
    ):
        return None
    return replace(head, indices=letters, form="entries")


def is_new(scope: Scope, head: Head) -> bool:
    """Whether `=` gives this symbol its meaning, and does not make a claim about it."""
    name, kind = head.name, scope.kinds.get(head.name)
    known = scope.definitions.get(name) or scope.definitions.get(head.family)
    if known:
        is_other = all(d.signature != head.signature for d in known) and bool(known[0].signature)
        is_free = head.parameters is not None and not any(p.accents for p in head.parameters)
        return is_other and is_free and uses.is_density(name, head.signature + known[0].signature)
    if kind:
        return kind.domain not in ("size", "imaginary")
    if scope.knows(head.family) or name in scope.lost:
        return True
    if name.stem in (r"\pi", "e", "i", "j") and not name.sub and head.parameters is None:
        return False
    return not _is_entry(scope, head) and not (
        name.stem in ("I", r"\mathbf{I}", r"\boldsymbol{I}") and head.parameters is None
    )


def _is_entry(scope: Scope, head: Head) -> bool:
    """Whether it is x_n for an array x that is defined already."""
    if head.family.sub not in (SLOT, f"{SLOT},{SLOT}") or head.name.sup:
        return False
    plain = head.name.stem
    bold = rf"\boldsymbol{{{plain}}}" if plain.startswith("\\") else rf"\mathbf{{{plain}}}"
    arrays = [Name(bold)] + [Name(plain)] * (head.family.sub != SLOT)
    return any(
        name in scope.definitions or name in scope.kinds and scope.kinds[name].shape
        for name in arrays
    )


def define(scope: Scope, head: Head, definition: Definition) -> None:
    key = head.key(definition.body)
    others = [d for d in scope.definitions.get(key, []) if d.signature != head.signature]
    if key in scope.definitions and not (others and uses.is_density(key, head.signature)):
        scope.forget(key, definition.where)
        others = []
    scope.lost.pop(key, None)
    scope.lost.pop(head.name, None)
    scope.definitions[key] = [*others, definition]
    scope.words |= {head.letters} if head.letters else set()
