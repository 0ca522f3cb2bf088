"""Names of several letters, such as SNR, and operators typed without a backslash."""

from dataclasses import replace

from postselect.manuscripts import functions
from postselect.manuscripts.context import Context
from postselect.manuscripts.glyphs import Node, Row
from postselect.manuscripts.layout import written
from postselect.manuscripts.scope import Name, stem_of


def with_words(ctx: Context, row: Row) -> Row:
    """Letters side by side as one word, if they spell a declared name or an operator."""
    found: list[Node] = []
    k = 0
    while k < len(row):
        run: list[Node] = []
        while k + len(run) < len(row) and row[k + len(run)].kind == "letter" and len(run) < 8:
            run.append(row[k + len(run)])
            if run[-1].scripts:
                break
        while len(run) > 1 and not _is_word(ctx, run, row[k + len(run) :][:1]):
            run.pop()
        found.append(as_word(run) if len(run) > 1 else row[k])
        k += max(len(run), 1)
    return tuple(found)


def as_word(run: list[Node] | Row) -> Node:
    text = written([Node("letter", node.text) for node in run])
    font = frozenset.intersection(*(node.font for node in run)) | (run[-1].font & {"bold"})
    return replace(
        run[-1], kind="word", text=text, font=font, accents=run[0].accents + run[-1].accents
    )


def _is_word(ctx: Context, run: list[Node], following: Row) -> bool:
    if tuple(node.text for node in run) in ctx.scope.words:
        return ctx.knows(Name(stem_of(word := as_word(run)))) or bool(word.scripts)
    text = "".join(node.text for node in run)
    is_operator = (
        text in functions.WORDS or text.lower() in functions.WORDS and text.istitle()
    ) and bool(following)
    is_operator = is_operator and (
        len(text) > 2 or following[0].kind in ("fence", "word") or text == "ln"
    )
    return is_operator and not all(ctx.knows(Name(stem_of(node))) for node in run)
