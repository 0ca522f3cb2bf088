"""The operations as Python, for NumPy and for mpmath."""

import builtins
import keyword
import math
import re
from functools import partial
from types import CodeType
from typing import Any

from postselect.numeric.bridge.arithmetic import float_names
from postselect.numeric.bridge.operations import (
    ATOM,
    Operation,
    Program,
    Source,
    Value,
    call,
    source,
    variable_names,
    written,
)

# An operation that is not here is a call of the function of its name.
_NUMPY = {
    "equal": ("{0:2} == {1:2}", 1),
    "not_equal": ("{0:2} != {1:2}", 1),
    "less": ("{0:2} < {1:2}", 1),
    "less_equal": ("{0:2} <= {1:2}", 1),
    "greater": ("{0:2} > {1:2}", 1),
    "greater_equal": ("{0:2} >= {1:2}", 1),
    "logical_or": ("{0:2} | {1:3}", 2),
    "logical_and": ("{0:3} & {1:4}", 3),
    "add": ("{0:4} + {1:5}", 4),
    "subtract": ("{0:4} - {1:5}", 4),
    "multiply": ("{0:5} * {1:6}", 5),
    "divide": ("{0:5} / {1:6}", 5),
    "floor_divide": ("{0:5} // {1:6}", 5),
    "negative": ("-{0:7}", 6),
    "power": ("{0:8} ** {1:8}", 7),
    "logical_not": ("np.logical_not({0})", ATOM),
    "pick": ("number(np.where({0}, {1}, {2}))", ATOM),
    "indicator": ("number(1 * {0:6})", ATOM),
    "strict": ("strict", ATOM),
    "float": ("number({0})", ATOM),
    "pi": ("number(+pi)", ATOM),
    "imaginary_unit": ("number(1j)", ATOM),
    "zeros": ("array(np.zeros(({0}, {1})))", ATOM),
    "ones": ("array(np.ones(({0}, {1})))", ATOM),
    "identity": ("array(np.eye({0}))", ATOM),
    "transpose": ("{0:9}.mT", ATOM),
    "flat": ("{0:9}[..., 0]", ATOM),
    "entry": ("{0:9}[..., {1}][()]", ATOM),
    "only_entry": ("{0:9}[..., 0, 0][()]", ATOM),
    "item": ("{0:9}[{1}]", ATOM),
    "diagonal": ("{0:9}.diagonal(0, -2, -1)", ATOM),
    "as_number": ("number({0})", ATOM),
    "as_vector": ("array({0})", ATOM),
    "as_row": ("np.atleast_2d(array({0}))", ATOM),
    "as_entries": ("as_column(array({0}), {1}, {2})[..., 0]", ATOM),
}
# mpmath raises on 1/0, Python rounds 1/3, and `digits` watches sums. So these stay calls.
_MPMATH = {k: v for k, v in _NUMPY.items() if k not in ("divide", "power", "add", "subtract")}
_OWN = r"(v|arg|function)\d+|batch|strict|special|linalg|stats|InputError|LimitError|add|subtract"


def is_free_name(name: str) -> bool:
    """Whether generated code may use this as the name of a function or an argument."""
    taken = name in float_names() or hasattr(builtins, name) or keyword.iskeyword(name)
    is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    return bool(is_plain) and not taken and not re.fullmatch(_OWN, name)


def parameters(program: Program) -> list[str]:
    labels = [str(argument.args[1]) for argument in program.arguments]
    return [
        name if is_free_name(name) and labels.count(name) == 1 else f"arg{k}"
        for k, name in enumerate(labels)
    ]


def _spell(templates: dict[str, tuple[str, int]], op: Operation, args: list[Source]) -> Source:
    if op.name in templates:
        template, level = templates[op.name]
        return source(template.format(*args), level)
    if op.name == "extent":
        return source(f"{args[0]}.shape[{int(args[1]) - int(args[2])}]")
    if op.name == "leading_shape":
        return source(f"{args[0]}.shape[:-{args[1]}]" if op.args[1] else f"np.shape({args[0]})")
    return call(op.name, *args)


def _literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return repr(value)


def body(program: Program, results: list[Value], exact: bool) -> tuple[list[str], list[Source]]:
    """The statements of a function of `parameters` and `strict`, and the code for `results`."""
    names = variable_names(program, parameters(program), is_free_name)
    names |= {op: "batch" for op in program.operations if op.name == "batch_shape"}
    spell = partial(_spell, _MPMATH if exact else _NUMPY)
    lines, returned = written(program, results, names, spell, _literal)
    return [f"{target} = {text}" if target else text for target, text in lines], returned


def compiled(program: Program, exact: bool) -> CodeType:
    """The code of a function that returns the results, and the program's `values`."""
    lines, returned = body(program, [*program.results, *program.values.values()], exact)
    results, values = returned[: len(program.results)], returned[len(program.results) :]
    lines.append(f"return [{', '.join(results)}], [{', '.join(values)}]")
    head = f"def evaluate({', '.join([*parameters(program), 'strict'])}):"
    names: dict[str, Any] = {}
    exec(compile("\n    ".join([head, *_freeing(lines)]), "<postselect.lambdify>", "exec"), names)
    return names["evaluate"].__code__


def _freeing(lines: list[str]) -> list[str]:
    """Drop each array after its last use, so that the next one finds its memory in the cache."""
    assigned = {line.partition(" = ")[0] for line in lines}
    last = {name: k for k, line in enumerate(lines) for name in re.findall(r"\bv\d+", line)}
    lines = list(lines)
    for name, k in last.items():
        if name in assigned and k < len(lines) - 1:
            lines[k] += f"; del {name}"
    return lines
