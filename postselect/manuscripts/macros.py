"""TeX's tokens, and the expansion of an author's macros by substitution alone."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pylatexenc.latexwalker import LatexWalker, LatexWalkerEndOfStream
from pylatexenc.macrospec import LatexContextDb

from postselect.symbolic.errors import LimitError

MOST_EXPANDED = 200_000
"""How many tokens the macros in one equation may produce."""

_PLAIN = re.compile(r"[A-Za-z0-9\s.,]+")
_VERBATIM = re.compile(
    r"\\begin\s*\{(verbatim|Verbatim|lstlisting|minted|comment)\*?\}(?s:.*?)(\\end\s*\{\1\*?\}|\Z)"
    r"|\\verb\*?([^A-Za-z\s]).*?(\3|$)|\\url\{[^}\n]*\}?",
    re.MULTILINE,
)
_DECLARATION = re.compile(r"%*\s?ps\s+(.*)")
_NEW_COMMAND = {r"\newcommand", r"\renewcommand", r"\providecommand", r"\DeclareRobustCommand"}
_DEF = {r"\def", r"\gdef", r"\edef", r"\xdef"}
_NEW_ENVIRONMENT = {r"\newenvironment", r"\renewenvironment"}


class Token(NamedTuple):
    r"""A command, a character, "\begin{name}", or "%" and the text of a declaration."""

    text: str
    line: int = 0
    file: str = ""
    is_primitive: bool = False
    """Whether `\\let` fixed its meaning, so that no later macro of that name applies."""


class Macro(NamedTuple):
    body: list[Token]
    ends: tuple[tuple[str, ...], ...] = ()
    """For each argument, the tokens that end it; none, if it is one token or group."""
    default: list[Token] | None = None
    prefix: tuple[str, ...] = ()
    is_fallback: bool = False


def tokenized(text: str, file: str = "", line: int = 1) -> Iterator[Token]:
    walker = LatexWalker(text, latex_context=LatexContextDb())
    state, position = walker.make_parsing_state(), 0
    while True:
        start = position
        if verbatim := _VERBATIM.match(text, start):
            line, position = line + verbatim[0].count("\n"), verbatim.end()
            continue
        # Most of a paper is words, and the tokenizer is slow.
        if plain := _PLAIN.match(text, start):
            for letter in plain[0]:
                yield Token(" " if letter.isspace() else letter, line, file)
                line += letter == "\n"
            position = plain.end()
            continue
        try:
            token = walker.get_token(start, environments=False, parsing_state=state)
        except (LatexWalkerEndOfStream, IndexError):
            return
        position = token.pos + token.len
        if token.tok != "comment":
            yield Token("\\" * (token.tok == "macro") + token.arg.replace("\n", " "), line, file)
        elif declaration := _DECLARATION.fullmatch(token.arg):
            yield Token("%" + declaration[1], line, file)
        line += text.count("\n", start, position)


def spelled(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens).strip()


class Stream:
    """Tokens that are taken from the front, and may be put back."""

    def __init__(self, tokens: Iterable[Token] = ()):
        self.stack = list(tokens)[::-1]

    def __bool__(self) -> bool:
        return bool(self.stack)

    def push(self, tokens: list[Token]) -> None:
        self.stack.extend(reversed(tokens))

    def pop(self) -> Token:
        return self.stack.pop() if self.stack else Token("")

    def peek(self) -> str:
        """The next token that is no space."""
        while self.stack and self.stack[-1].text == " ":
            self.stack.pop()
        return self.stack[-1].text if self.stack else ""

    def accept(self, text: str) -> bool:
        return self.peek() == text and bool(self.pop())

    def until(self, *end: str) -> list[Token]:
        """What stands before `end`, outside any braces. The end is dropped."""
        found, depth = [], 0
        while self.stack:
            found.append(token := self.stack.pop())
            if depth == 0 and tuple(t.text for t in found[-len(end) :]) == end:
                return found[: -len(end)]
            depth += (token.text == "{") - (token.text == "}")
        return found

    def argument(self) -> list[Token]:
        if self.accept("{"):
            return self.until("}")
        return [self.pop()] if self.peek() not in ("", "}") else []

    def optional(self) -> list[Token] | None:
        return self.until("]") if self.accept("[") else None


class Macros:
    """The macros that are defined so far."""

    def __init__(self) -> None:
        self.table: dict[str, Macro] = {}
        self.produced = 0
        self.expanded(tokenized(_FROM_PACKAGES))
        self.table = {name: m._replace(is_fallback=True) for name, m in self.table.items()}

    def expanded(self, tokens: Iterable[Token]) -> list[Token]:
        stream, found, self.produced = Stream(tokens), [], 0
        while stream:
            token = self.next(stream)
            if not (self.define(token, stream) or self.expand(token, stream)):
                found.append(token)
        return found

    def next(self, stream: Stream) -> Token:
        token = stream.pop()
        if token.text in (r"\begin", r"\end"):
            return token._replace(text=f"{token.text}{{{spelled(stream.argument())}}}")
        return token

    def expand(self, token: Token, stream: Stream) -> bool:
        """If `token` is a macro, put its body back in the stream."""
        if token.is_primitive or (macro := self.table.get(token.text)) is None:
            return False
        if token.text + "*" in self.table and stream.accept("*"):
            macro = self.table[token.text + "*"]
        if not all(map(stream.accept, macro.prefix)):
            stream.push([token._replace(is_primitive=True)])
            return True
        arguments: list[list[Token]] = []
        if macro.default is not None:
            given = stream.optional()
            arguments.append(macro.default if given is None else given)
        for end in macro.ends[len(arguments) :]:
            arguments.append(stream.until(*end) if end else stream.argument())
        body, result = Stream(macro.body), []
        while body:
            part = body.pop()
            if (
                part.text == "#"
                and (part := body.pop()).text in list("123456789")[: len(arguments)]
            ):
                result += arguments[int(part.text) - 1]
            else:
                result.append(Token(part.text, token.line, token.file, part.is_primitive))
            if self.produced + len(result) > MOST_EXPANDED:
                break
        self.produced += len(result) + 1
        if self.produced > MOST_EXPANDED:
            raise LimitError(
                f"line {token.line}: the macro {token.text} expands to more than "
                f"{MOST_EXPANDED:,} tokens; see whether it calls itself"
            )
        stream.push(result)
        return True

    def reaches(self, name: str, wanted: re.Pattern[str]) -> bool:
        """Whether this macro, or one that it calls, holds such a token."""
        seen, waiting = {name}, [name]
        while waiting:
            macro = self.table.get(waiting.pop())
            texts = {token.text for token in macro.body} - seen if macro else set()
            if any(map(wanted.match, texts)):
                return True
            seen |= texts
            waiting += texts
        return False

    def define(self, token: Token, stream: Stream) -> bool:
        """If `token` starts a definition, take it from the stream."""
        if token.text in _NEW_COMMAND or token.text in _NEW_ENVIRONMENT:
            self._new_command(token.text, stream)
        elif token.text in _DEF:
            name, (prefix, *ends) = stream.argument(), _parameters(stream)
            self._set(spelled(name), Macro(stream.argument(), tuple(ends), prefix=prefix))
        elif token.text == r"\let":
            name = stream.argument()
            stream.accept("=")
            old = [t._replace(is_primitive=True) for t in stream.argument()]
            self._set(spelled(name), self.table.get(spelled(old), Macro(old)))
        elif token.text == r"\DeclareMathOperator":
            stream.accept("*")
            name, words = stream.argument(), stream.argument()
            self._set(spelled(name), Macro([*tokenized(r"\operatorname{"), *words, Token("}")]))
        elif token.text == r"\DeclarePairedDelimiter":
            name, left, right = (stream.argument() for _ in range(3))
            body = [Token(r"\left"), *left, *tokenized(r"#2\right"), *right]
            for star in ("", "*"):
                self.table[spelled(name) + star] = Macro(body, ((), ()), default=[])
        elif token.text in (r"\NewDocumentCommand", r"\RenewDocumentCommand"):
            name, kinds, body = (stream.argument() for _ in range(3))
            letters = spelled(kinds).replace(" ", "")
            unknown = Macro([Token(spelled(name) + " with optional arguments")])
            is_plain = set(letters) <= {"m"}
            self._set(spelled(name), Macro(body, ((),) * len(letters)) if is_plain else unknown)
        else:
            return False
        return True

    def _new_command(self, command: str, stream: Stream) -> None:
        stream.accept("*")
        name, count = spelled(stream.argument()), spelled(stream.optional() or [])
        ends = ((),) * (int(count) if count in list("123456789") else 0)
        default = stream.optional()
        macro = Macro(stream.argument(), ends, default)
        if command in _NEW_ENVIRONMENT:
            self._set(rf"\begin{{{name}}}", macro)
            self._set(rf"\end{{{name}}}", Macro(stream.argument()))
        elif command != r"\providecommand" or self.table.get(name, _ABSENT).is_fallback:
            self._set(name, macro)

    def _set(self, name: str, macro: Macro) -> None:
        if name.startswith("\\"):
            self.table.pop(name + "*", None)
            self.table[name] = macro


def _parameters(stream: Stream) -> list[tuple[str, ...]]:
    r"""What stands before the first parameter of a \def, and after each one."""
    texts: list[list[str]] = [[]]
    while stream.peek() not in ("{", ""):
        if (text := stream.pop().text) == "#":
            stream.pop()
            texts.append([])
        else:
            texts[-1].append(text)
    return list(map(tuple, texts))


_ABSENT = Macro([], is_fallback=True)
_FROM_PACKAGES = r"""
\DeclarePairedDelimiter\abs{|}{|} \DeclarePairedDelimiter\norm{\|}{\|}
\def\coloneqq{:=} \def\coloneq{:=} \def\eqqcolon{=:} \def\vcentcolon{:} \def\colon{:}
\def\lefteqn#1{#1} \def\boxed#1{{#1}} \def\ensuremath#1{{#1}} \def\textcolor#1#2{{#2}}
\def\dd{\mathrm{d}} \def\mathchoice#1#2#3#4{{#1}} \def\IEEEeqnarraymulticol#1#2#3{#3}
"""
