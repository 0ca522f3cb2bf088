"""What is known at one place in a manuscript: declarations, definitions and conventions."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import sympy as sp

from postselect.manuscripts.glyphs import Node, Row
from postselect.manuscripts.layout import split, without_spacing, written

INDEX_LETTERS = ("i", "j", "k", "l", "m", "n", "p", "q", "t", r"\ell")
SLOT = "•"
CONVENTIONS = {
    "^*": ("conjugate", "adjoint"),
    r"^\dagger": ("pseudoinverse", "adjoint"),
    "^+": ("pseudoinverse",),
    "'": ("transpose", "adjoint"),
    r"\bar": ("conjugate",),
    r"\odot": ("hadamard", "khatri-rao"),
    r"\circ": ("hadamard", "khatri-rao"),
    r"\ast": ("product", "hadamard", "khatri-rao"),
    r"\partial": ("numerator layout", "denominator layout"),
    r"\nabla": ("by the conjugate", "twice by the conjugate", "by the variable"),
    r"\|": ("frobenius",),
    "f(x)^2": ("outer", "inner"),
}
"""Notation that authors use in several ways, and the ways that can be declared."""


class Name(NamedTuple):
    """A symbol in one spelling of LaTeX. A family has SLOT where its indices go."""

    stem: str
    sub: str = ""
    sup: str = ""

    def __str__(self) -> str:
        scripts = zip("_^", self[1:], strict=True)
        return self.stem + "".join(f"{mark}{{{text}}}" for mark, text in scripts if text)

    def filled(self, indices: list[str]) -> "Name":
        rest = iter(indices)
        return Name(*(re.sub(SLOT, lambda _: next(rest), part) for part in self))

    @property
    def is_bold(self) -> bool:
        return bool(re.search(r"\\(mathbf|boldsymbol|vec|underline)\{", self.stem))


@dataclass(frozen=True)
class Kind:
    """What a declaration says of a symbol."""

    domain: str = "real"
    shape: tuple[sp.Expr, sp.Expr] | None = None
    structure: str = ""
    is_function: bool = False
    parameters: tuple[Row, ...] = ()
    """The arguments that a function has where none are written."""
    indices: tuple[str, ...] = ()
    law: tuple[Row, Row] | None = None
    span: tuple[Row, Row] | None = None
    """The values of an index, for sums that give none."""


@dataclass(frozen=True)
class Definition:
    """The right side as written. It is read anew at each use, with the arguments of that use."""

    body: Row
    where: str
    parameters: tuple[Node, ...] | None = None
    signature: str = ""
    indices: tuple[str, ...] = ()
    form: str = ""
    """What the left side did to the symbol: "square", "log" or "entries"."""
    conditions: tuple[Row, ...] = ()
    doubts: tuple[str, ...] = ()
    uses: frozenset[Name] = frozenset()
    is_early: bool = False
    """Whether a "where" brought it forward, and its own turn is still to come."""


@dataclass
class Scope:
    kinds: dict[Name, Kind] = field(default_factory=dict)
    definitions: dict[Name, list[Definition]] = field(default_factory=dict)
    """A density has one for each list of arguments, as in p(x) and p(x | θ)."""
    lost: dict[Name, str] = field(default_factory=dict)
    """Symbols whose definitions cannot be used, and why."""
    met: set[Name] = field(default_factory=set)
    """The undeclared scalars of the definitions so far."""
    conditions: list[Row] = field(default_factory=list)
    conventions: dict[str, str] = field(default_factory=dict)
    words: set[tuple[str, ...]] = field(default_factory=set)
    """Names of several letters, such as SNR and Δt."""
    origin: int | None = None
    origins: dict[Name, int] = field(default_factory=dict)
    """The first index of each vector, as the sums over its entries have shown."""
    order_at: Row = ()
    """The limit that O(·) refers to."""
    uses_bold: bool = False
    is_printed: bool = False
    """Whether the text is as `latex` prints it, with K for commutation and e for a unit vector."""
    shares_names: bool = False
    """Whether an array and a scalar may have one SymPy name, as they may in a user's code."""
    spellings: dict[str, Name] = field(default_factory=dict)

    def knows(self, name: Name) -> bool:
        return name in self.kinds or name in self.definitions or name in self.lost

    def forget(self, name: Name, where: str) -> None:
        """Drop a symbol's definition, and those that rest on its old meaning."""
        self.definitions.pop(name, None)
        self.lost.pop(name, None)
        for other, definitions in list(self.definitions.items()):
            if any(name in definition.uses for definition in definitions):
                del self.definitions[other]
                self.lost[other] = f"it rests on {name}, which changed at {where}"

    def spelling(self, name: Name) -> str:
        """The SymPy name, such as thetahat_1. Bold x and plain x must not share one."""
        accents = re.findall(r"\\(hat|tilde|bar|ddot|dot|check|breve|mathring)\{", name.stem)
        core = re.sub(r"\\[a-z]+\{|[\\{} ]", "", name.stem) + "".join(reversed(accents))
        sub, sup = (re.sub(r"[\\{} ]", "", text).replace("⊥", "perp") for text in name[1:])
        text = core + f"_{sub}" * bool(sub) + f"^{sup}" * bool(sup)
        kind = self.kinds.get(name)
        key = text + "[]" * bool(self.shares_names and kind and kind.shape)
        if "counter" in name.stem or self.spellings.setdefault(key, name) == name:
            return text
        return str(name) if str(name) != text else rf"\mathit{{{text}}}"


def stem_of(node: Node) -> str:
    return written([node.bare()])


def name_of(node: Node) -> Name:
    return Name(stem_of(node), label_of(node.script("_")), label_of(node.script("^")))


def letter_of(node: Node) -> Name:
    """An index is the same in bold, which spills onto it from the symbol."""
    return Name(stem_of(replace(node, font=node.font - {"bold"})))


def label_of(row: Row) -> str:
    return written(without_spacing(row), fonts=False)


def is_label(row: Row) -> bool:
    """Whether a superscript can only be part of a name, as in x^(k) and P^⊥."""
    if len(row) != 1:
        return False
    (node,) = row
    is_counter = node.kind == "fence" and node.text == "(" and not node.scripts
    is_counter = is_counter and all(n.kind in ("letter", "number", "sign") for n in node.parts[0])
    return is_counter or node.kind in ("word", "text") or node.is_sign("⊥", "⋆", "∘", "-")


def arguments_of(fence: Node) -> list[Row]:
    return split(fence.parts[0], ",", ";", "|", "left|", "right|")


def other_font(node: Node) -> list[Name]:
    """The arrays that a plain letter may be an entry of: x of bold x, and a of bold A."""
    capital = re.sub("[a-z]", lambda letter: letter[0].upper(), node.text, count=1)
    plain = replace(node, scripts=(), font=node.font - {"bold"})
    bold = replace(plain, font=plain.font | {"bold"})
    arrows = [replace(plain, accents=(accent, *plain.accents)) for accent in ("vec", "underline")]
    options = [bold, *arrows, replace(bold, text=capital), replace(plain, text=capital)]
    return [Name(stem_of(option)) for option in options]
