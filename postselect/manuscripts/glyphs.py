"""From tokens to glyphs: one spelling for each symbol and font, and nothing that only spaces."""

import itertools
import re
import unicodedata
from dataclasses import dataclass, replace

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from postselect.manuscripts.macros import Stream, Token, spelled
from postselect.symbolic.errors import InputError, LimitError

MOST_DEPTH, MOST_TOKENS = 40, 20_000


class Unread(InputError):
    """The notation is unknown or ambiguous. `remedies` are declarations that would settle it."""

    def __init__(self, reason: str, *remedies: str):
        super().__init__(reason + (f"; add {' or '.join(remedies)}" if remedies else ""))
        self.reason, self.remedies = reason, remedies


@dataclass(frozen=True)
class Node:
    """A glyph, or once parsed a piece of layout with its parts and its scripts."""

    kind: str
    text: str = ""
    font: frozenset[str] = frozenset()
    accents: tuple[str, ...] = ()
    parts: tuple["Row", ...] = ()
    scripts: tuple[tuple[str, "Row"], ...] = ()
    line: int = 0
    serial: int = 0

    def is_sign(self, *texts: str) -> bool:
        return self.kind == "sign" and self.text in texts

    def script(self, mark: str) -> "Row":
        return next((row for each, row in self.scripts if each == mark), ())

    def bare(self) -> "Node":
        return replace(self, scripts=())


Row = tuple[Node, ...]


def _commands(names: str) -> set[str]:
    return {"\\" + name for name in names.split()}


def _table(groups: dict[str, str]) -> dict[str, str]:
    return {command: key for key, names in groups.items() for command in _commands(names)}


GREEK = _commands(
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi "
    "pi varpi rho varrho sigma varsigma tau upsilon phi varphi chi psi omega Gamma Delta Theta "
    "Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell hbar imath jmath"
)
RELATIONS = ("=", "≜", "=:", "<", ">", "≤", "≥", "≠", "⪰", "⪯", "≻", "≺")
LOOSE_RELATIONS = ("≈", "∝", "∼", "∈", "→", "←", "≷", "≪", "⊂", "=!")
OPERATORS = ("+", "-", "±", "·", "×", "/", "⊗", "⊙", "∘", "*", "⋄")
CONNECTIVES = {
    "for", "if", "when", "whenever", "where", "with", "and", "or", "otherwise", "else", "all",
    "as", "then", "so", "thus", "hence", "since", "iff", "elsewhere",
}  # fmt: skip
_SIGNS = _table({
    "≜": "triangleq equiv doteq defeq eqdef", "≤": "le leq leqslant leqq", "<": "lt", ">": "gt",
    "≥": "ge geq geqslant geqq", "≠": "ne neq", "⪰": "succeq succcurlyeq", "≻": "succ",
    "⪯": "preceq preccurlyeq", "≺": "prec", "≈": "approx simeq cong approxeq lesssim gtrsim asymp",
    "∝": "propto", "∼": "sim", "∈": "in", "→": "to rightarrow longrightarrow mapsto",
    "←": "leftarrow gets", "≷": "gtrless lessgtr", "≪": "ll gg", "⊂": "subset subseteq notin",
    "⇒": "Rightarrow Longrightarrow implies iff Leftrightarrow Longleftrightarrow therefore",
    "±": "pm mp", "·": "cdot", "×": "times", "⊗": "otimes", "⊙": "odot", "∘": "circ", "/": "slash",
    "*": "ast", "⋆": "star", "⋄": "diamond", "†": "dagger dag", "⊤": "top intercal",
    "⊥": "perp bot", "′": "prime", "…": "dots ldots cdots dotsc dotsb hdots vdots ddots",
    "∞": "infty", "∂": "partial", "∇": "nabla", "∀": "forall", "∑": "sum", "∏": "prod",
    "∫": "int", "over": "over", "choose": "choose", "#": "# sharp", "quad": "quad qquad",
    "|": "vert mid", "‖": "| Vert parallel", "\\\\": "\\ cr newline", "∧": "wedge land",
    "∨": "vee lor",
})  # fmt: skip
_OPENING = {"(": "(", "[": "["} | _table(
    {"(": "lparen", "[": "lbrack", "{": "{ lbrace", "⟨": "langle", "⌊": "lfloor", "⌈": "lceil"}
)
_CLOSING = {")": "(", "]": "["} | _table(
    {"(": "rparen", "[": "rbrack", "{": "} rbrace", "⟨": "rangle", "⌊": "rfloor", "⌈": "rceil"}
)
_SIDED = {r"\lvert": "left|", r"\rvert": "right|", r"\lVert": "left‖", r"\rVert": "right‖"}
_FONTS = _table({
    "bold": "mathbf boldsymbol bm pmb textbf mathbfit symbf symbfit symbfup mathbold bold",
    "rm": "mathrm operatorname mathup", "cal": "mathcal", "scr": "mathscr", "frak": "mathfrak",
    "bb": "mathbb mathds mathbbm Bbb", "sf": "mathsf textsf", "tt": "mathtt texttt",
    "it": "mathit mathnormal", "text": "text textrm textnormal textup mbox hbox textit textsc emph",
})  # fmt: skip
_SWITCHES = _table(
    {"bold": "bf boldmath bfseries", "rm": "rm", "cal": "cal", "sf": "sf", "it": "it mit"}
)
_ACCENTS = _table({
    "hat": "hat widehat", "tilde": "tilde widetilde", "bar": "bar overline", "dot": "dot",
    "ddot": "ddot", "check": "check widecheck", "breve": "breve", "vec": "vec overrightarrow",
    "underline": "underline", "mathring": "mathring",
})  # fmt: skip
_PAIRS = _table({"frac": "frac dfrac tfrac cfrac nicefrac sfrac", "binom": "binom dbinom tbinom"})
_WORDS = _commands(
    "log ln lg exp sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan det tr Tr "
    "trace diag rank Re Im arg min max sup inf lim Pr erf"
)
_SIZES = re.compile(r"\\(left|right|middle|mleft|mright|[bB]igg?[lrm]?)")
_GAPS = {r"\,": "thin", "~": "quad", "\\ ": "quad"} | _table({"quad": "; : enspace"})
_IGNORED = {" ", "~", "\\ "} | _commands(
    ", ; : ! > / displaystyle textstyle scriptstyle scriptscriptstyle limits nolimits nonumber "
    "notag relax xspace thinspace enspace medspace thickspace negthinspace negmedspace hfill "
    "allowbreak displaybreak protect small footnotesize scriptsize normalsize large qedhere hline "
    "mathstrut strut IEEEnonumber IEEEyesnumber IEEEyessubnumber unboldmath noindent mathop "
    "mathrel mathbin mathord mathopen mathclose mathinner smash mathclap shoveleft shoveright"
)
_IGNORED_WITH_ARGUMENT = _commands("hspace vspace phantom hphantom vphantom color tag footnote")
_ALIGNED = re.compile(r"split|aligned|alignedat|gathered|multlined|IEEEeqnarraybox")
_LENGTH = re.compile(r"\s*-?[\d.]+\s*(pt|mm|cm|em|ex|in|mu)\s*|.*\\(jot|\w+skip)")
_serials = itertools.count(1)


def glyphs(tokens: list[Token]) -> list[Node]:
    if len(tokens) > MOST_TOKENS:
        where = f"line {tokens[0].line}: " if tokens[0].line else ""
        raise LimitError(f"{where}a formula has more than {MOST_TOKENS:,} tokens; split it")
    return _glyphs(tokens, frozenset(), 0)


def too_deep(line: int) -> LimitError:
    return LimitError(
        f"line {line}: a formula is nested more than {MOST_DEPTH} deep; name its parts"
    )


def _glyphs(tokens: list[Token], font: frozenset[str], depth: int) -> list[Node]:
    if depth > MOST_DEPTH and tokens:
        raise too_deep(tokens[0].line)
    stream, found = Stream(tokens), list[Node]()
    opened, outer = list[str](), font
    while stream:
        token = stream.pop()
        if token.text in _SWITCHES:
            font = _with(font, _SWITCHES[token.text])
        elif token.text in ("$", r"\(", r"\)"):
            font = font - {"text", "rm"} if "text" in font else font | outer & {"text", "rm"}
        elif token.text in _GAPS:
            # In square brackets, a space may part the entries of a row.
            if opened[-1:] == ["["] and stream.peek() not in ("^", "_", "'"):
                found.append(Node("sign", _GAPS[token.text]))
        elif token.text not in _IGNORED:
            found += (new := _Glyph(token, stream, font, depth).read())
            if len(new) == 1 and new[0].kind in ("open", "close"):
                opened = [*opened, new[0].text][-99:] if new[0].kind == "open" else opened[:-1]
    return found


def _with(font: frozenset[str], style: str) -> frozenset[str]:
    if style == "bold":
        return font | {style}
    return font & {"bold"} | {"it": set(), "text": {"text", "rm"}}.get(style, {style})


@dataclass
class _Glyph:
    """What one token stands for, with the arguments that it takes from the stream."""

    token: Token
    stream: Stream
    font: frozenset[str]
    depth: int

    def node(self, kind: str, text: str = "") -> Node:
        return Node(kind, text, self.font - {"text"}, line=self.token.line, serial=next(_serials))

    def inside(self, tokens: list[Token], style: str = "") -> list[Node]:
        return _glyphs(tokens, _with(self.font, style) if style else self.font, self.depth + 1)

    def braced(self, found: list[Node]) -> list[Node]:
        return [self.node("lbrace"), *found, self.node("rbrace")]

    def group(self, found: list[Node]) -> list[Node]:
        """Braces show nothing, so those that cut across brackets or rows are dropped."""
        levels = list(itertools.accumulate((n.kind == "open") - (n.kind == "close") for n in found))
        is_whole = not levels or (levels[-1] == 0 and min(levels) >= 0)
        is_sign = len(found) == 1 and found[0].kind == "sign"
        is_prose = any(node.kind in ("text", "label") for node in found)
        return self.braced(found) if is_whole and not is_sign and not is_prose else found

    def argument(self) -> list[Node]:
        r"""One argument in braces. As in TeX, x^\mathrm{T} needs none of its own."""
        text = self.stream.peek()
        if text in _FONTS or text in _ACCENTS or text in _PAIRS:
            if self.depth > MOST_DEPTH:
                raise too_deep(self.token.line)
            return self.braced(
                _Glyph(self.stream.pop(), self.stream, self.font, self.depth + 1).read()
            )
        if text in _SWITCHES:
            return self.braced(self.inside([self.stream.pop(), *self.stream.argument()]))
        return self.braced(self.inside(self.stream.argument()))

    def read(self) -> list[Node]:
        text, stream = self.token.text, self.stream
        if text == "{":
            return self.group(self.inside(stream.until("}")))
        if text in ("^", "_"):
            self.font -= {"bold"}
            return [self.node("script", text), *self.argument()]
        if text == "'":
            return [self.node("script", "^"), *self.braced([self.node("sign", "′")])]
        if len(text) == 1:
            return self.character(text)
        if text in _FONTS:
            return self.styled(_FONTS[text])
        if text in _ACCENTS:
            return [self.node("accent", _ACCENTS[text]), *self.argument()]
        if text in _PAIRS:
            return [self.node("pair", _PAIRS[text]), *self.argument(), *self.argument()]
        if text == r"\sqrt":
            degree = self.braced(self.inside(stream.optional() or []))
            return [self.node("pair", "sqrt"), *degree, *self.argument()]
        if _SIZES.fullmatch(text):
            return self.sized(text)
        if text.startswith((r"\begin{", r"\end{")):
            return self.environment(*text[1:-1].split("{", 1))
        return self.layout(text)

    def character(self, text: str) -> list[Node]:
        stream = self.stream
        if text.isascii() and text.isalnum():
            is_word = text.isalpha() and "rm" in self.font and "bold" not in self.font
            pattern = r"\d+(\.\d*)?" if text.isdigit() else "[A-Za-z]+" if is_word else "."
            while stream and len(text) < 50 and re.fullmatch(pattern, text + stream.stack[-1].text):
                text += stream.pop().text
            if text.endswith("."):
                stream.push([self.token._replace(text=".")])
            if text[0].isdigit():
                return [self.node("number", text.rstrip("."))]
            if re.fullmatch("d[a-z]", text):
                return [self.node("letter", letter) for letter in text]
            return [self.node("letter" if len(text) == 1 else "word", text)]
        for pair, sign in (":=", "≜"), ("=:", "=:"), ("<=", "≤"), (">=", "≥"):
            if text == pair[0] and stream.accept(pair[1]):
                return [self.node("sign", sign)]
        if text == "." and stream and stream.stack[-1].text == ".":
            while stream.accept("."):
                pass
            return [self.node("sign", "…")]
        if not text.isascii() and text not in _SIGNS.values():
            return self.unicode(text)
        return self.symbol(text)

    def unicode(self, text: str) -> list[Node]:
        if unicodedata.name(text, "").startswith("MATHEMATICAL BOLD"):
            plain = unicodedata.normalize("NFKC", text)
            return self.inside([self.token._replace(text=plain)], "bold")
        command = get_builtin_uni2latex_dict().get(ord(text), "")
        known = re.fullmatch(r"\\ensuremath\{(\\[A-Za-z]+|-)\}", command)
        return self.symbol(known[1] if known else text)

    def symbol(self, text: str) -> list[Node]:
        if text in _OPENING or text in _CLOSING:
            return [self.node("open" if text in _OPENING else "close", (_OPENING | _CLOSING)[text])]
        plain = re.sub(r"^\\(var(?=[A-Z])|up(?=[a-z]))", r"\\", text)
        if plain in GREEK:
            return [self.node("letter", plain)]
        if text in _WORDS:
            return [self.node("word", text[1:])]
        if text == r"\iint":
            return [self.node("sign", "∫"), self.node("sign", "∫")]
        return [self.node("sign", _SIDED.get(text) or _SIGNS.get(text, text))]

    def styled(self, style: str) -> list[Node]:
        self.stream.accept("*")
        if self.stream.peek() in _FONTS or self.stream.peek() in _ACCENTS:
            self.font = _with(self.font, style)
            return self.argument()
        tokens = self.stream.argument()
        words = spelled(tokens)
        if self.token.text == r"\operatorname":
            tokens = [token for token in tokens if token.text not in _IGNORED]
        found = self.inside(tokens, style)
        is_prose = style == "text" and re.match(r"[^$]*[A-Za-z][ .]+[A-Za-z]|\(.*[a-z]{3}", words)
        if style in ("text", "rm") and (is_prose or words.strip("~\\ ,:").lower() in CONNECTIVES):
            return [replace(n, kind="text") if "rm" in n.font else n for n in found]
        return self.group(found)

    def sized(self, size: str) -> list[Node]:
        delimiter = spelled(self.stream.argument())
        if delimiter in (".", ""):
            return []
        (node,) = self.symbol({"<": r"\langle", ">": r"\rangle"}.get(delimiter, delimiter))[:1]
        side = "left" if re.search("left|gl", size) else "right" * bool(re.search("right|gr", size))
        return [replace(node, text=side + node.text) if node.is_sign("|", "‖") else node]

    def environment(self, edge: str, name: str) -> list[Node]:
        name = name.rstrip("*")
        if edge == "begin" and (name in ("array", "alignedat", "IEEEeqnarraybox")):
            self.stream.optional()
            self.stream.argument()
        elif edge == "begin" and re.fullmatch(r"\[[tbclr]\]", spelled(self.stream.stack[:-4:-1])):
            self.stream.optional()
        return [self.node(edge, "aligned" if _ALIGNED.fullmatch(name) else name)]

    def layout(self, text: str) -> list[Node]:
        stream = self.stream
        if text == r"\label":
            return [self.node("label", spelled(stream.argument()))]
        if text in _IGNORED_WITH_ARGUMENT or text in (r"\intertext", r"\shortintertext"):
            stream.accept("*")
            stream.argument()
            return [self.node("sign", "quad")] if text == r"\hspace" else []
        if text in (r"\uppercase", r"\lowercase"):
            case = str.upper if text == r"\uppercase" else str.lower
            tokens = stream.argument()
            return self.inside([t if t.text[1:] else t._replace(text=case(t.text)) for t in tokens])
        if text in (r"\kern", r"\mkern", r"\hskip", r"\mskip"):
            length = _LENGTH.match("".join(token.text for token in stream.stack[:-12:-1]))
            del stream.stack[len(stream.stack) - (length.end() if length else 0) :]
            return []
        if text in (r"\underbrace", r"\overbrace"):
            found = self.inside(stream.argument())
            if stream.accept("_") or stream.accept("^"):
                self.argument()
            is_sum = any(node.is_sign("+", "-") for node in found)
            # A brace under a sum may stand for brackets, or may only point at some terms.
            return [self.node("underbrace"), *self.braced(found)] if is_sum else self.group(found)
        if text in (r"\overset", r"\stackrel", r"\underset"):
            return self.stacked("_" if text == r"\underset" else "^")
        if text == "\\\\":
            stream.accept("*")
            ahead = re.match(r"\[([^\]]*)\]", spelled(stream.stack[:-20:-1]))
            if ahead and _LENGTH.fullmatch(ahead[1]):
                stream.optional()
        return self.symbol(text)

    def stacked(self, mark: str) -> list[Node]:
        note, base = self.stream.argument(), self.inside(self.stream.argument())
        if len(base) != 1 or not base[0].is_sign(*RELATIONS):
            return [*base, self.node("script", mark), *self.braced(self.inside(note))]
        words = spelled(note)
        if base[0].text == "=" and re.search(r"def|Delta|triangle", words):
            return [self.node("sign", "≜")]
        is_reference = re.search(r"\(.*\)|ref|^\d+$", words)
        return base if is_reference else [self.node("sign", "=!")]
