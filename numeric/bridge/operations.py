"""The one list of operations that an expression is lowered to, and how a printer walks it.

An operation means what the function of its name in `kernels`, `scalar_kernels` or NumPy does.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

NEGATION, ATOM = 6, 9
_LONGEST_INLINE = 70


@dataclass(frozen=True, eq=False)
class Operation:
    """Arguments are earlier operations, or literals: whole numbers, floats and text."""

    name: str
    args: tuple["Value", ...]


Value = Operation | int | float | str


@dataclass(frozen=True)
class Program:
    """`operations` is in order, and begins with the arguments.

    `checks` run for their errors alone. `values` holds each argument and size, `labels` the
    names that a reader would give to operations, and `functions` the operations that call a SymPy
    function's own implementation.
    """

    arguments: list[Operation]
    operations: list[Operation]
    checks: list[Operation]
    results: list[Value]
    values: dict[Any, Value]
    labels: dict[Operation, str]
    functions: dict[str, Any]


class Source(str):
    """Code that knows how tightly it binds: as `{0:5}` it is bracketed if its level is under 5."""

    level = ATOM

    def __format__(self, least: str) -> str:
        return f"({self!s})" if least and self.level < int(least) else str(self)


def source(text: str, level: int = ATOM) -> Source:
    code = Source(text)
    code.level = level
    return code


def call(name: str, *args: str) -> Source:
    return source(f"{name}({', '.join(args)})")


def written(
    program: Program,
    results: list[Value],
    names: Mapping[Operation, str],
    spell: Callable[[Operation, list[Source]], Source],
    literal: Callable[[Any], str],
    needed: Callable[[Operation], tuple[Value, ...]] = attrgetter("args"),
) -> tuple[list[tuple[str | None, Source]], list[Source]]:
    """The assignments that `results` need, and the code for each result. A check has no target.

    A short value with one use and no entry in `names` is written where it is used.
    """
    uses = Counter([*results, *program.checks])
    for operation in reversed(program.operations):
        if operation in uses:
            uses.update(needed(operation))
    known = {argument: source(names[argument]) for argument in program.arguments}

    def code(value: Value) -> Source:
        if isinstance(value, Operation):
            return known[value]
        text = literal(value)
        return source(text, NEGATION if text.startswith("-") else ATOM)

    lines: list[tuple[str | None, Source]] = []
    count = 0
    for operation in program.operations:
        if operation not in uses or operation in known:
            continue
        text = spell(operation, [code(arg) for arg in needed(operation)])
        is_name = text.isidentifier() or text.isdigit()
        if operation in program.checks:
            lines.append((None, text))
        elif operation in names and text != names[operation]:
            lines.append((names[operation], text))
            text = source(names[operation])
        elif not is_name and (uses[operation] > 1 or len(text) > _LONGEST_INLINE):
            lines.append((f"v{count}", text))
            text, count = source(f"v{count}"), count + 1
        known[operation] = text
    return lines, [code(result) for result in results]


def variable_names(
    program: Program, parameters: list[str], is_free: Callable[[str], bool]
) -> dict[Operation, str]:
    """Each argument keeps its name once it is checked, and other labels serve if they can."""
    names = dict(zip(program.arguments, parameters, strict=True))
    for operation in program.operations:
        if operation.name.startswith("as_") and operation.args[0] in names:
            names[operation] = names[operation.args[0]]
        elif is_free(label := program.labels.get(operation, "")) and label not in names.values():
            names[operation] = label
    return names
