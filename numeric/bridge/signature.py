"""A whole generated function: its arguments and their shapes, its body, and its results."""

import builtins
import keyword
import re
from dataclasses import dataclass
from typing import Any

import sympy as sp

from postselect.numeric.bridge.arithmetic import float_names
from postselect.numeric.bridge.code import missing
from postselect.numeric.bridge.code_scalars import Code
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.algebra import shape
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.structure import is_projector
from postselect.symbolic.matrices.trees import SERIES, free, is_matrix, nested, nodes


@dataclass(frozen=True)
class Program:
    """The pieces of a function's source.

    `values` holds the code for each argument and size, and `functions` the names by which the
    lines call functions that have implementations of their own.
    """

    parameters: list[str]
    lines: list[str]
    results: list[str]
    values: dict[Any, str]
    functions: dict[Any, str]


def is_free_name(name: str) -> bool:
    """Whether generated code may use this as the name of a function or an argument."""
    taken = name in float_names() or hasattr(builtins, name) or keyword.iskeyword(name)
    own = re.fullmatch(r"(v|arg|function)\d+|batch|strict|special|linalg|stats|InputError", name)
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not taken and not own


def label(arg: Any) -> str:
    return f"[{', '.join(map(str, arg))}]" if isinstance(arg, sp.Tuple) else str(arg)


def program(args: tuple[Any, ...], exprs: tuple[Any, ...], squares: tuple[bool, ...]) -> Program:
    """`args` holds symbols, and Tuples of scalars that share one array.

    Results with one column are 1-D, but for those that `squares` marks.
    """
    labels = [label(arg) for arg in args]
    parameters = [
        name if is_free_name(name) and labels.count(name) == 1 else f"arg{k}"
        for k, name in enumerate(labels)
    ]
    exprs = tuple(map(canonical, exprs))
    code = Code()
    values = _bind(code, dict(zip(args, parameters, strict=True)), nodes(sp.Tuple(*exprs)))
    results = []
    for expr, is_square in zip(exprs, squares, strict=True):
        value, sizes = code.value(expr), list(shape(expr)) if is_matrix(expr) else []
        if sizes[1:] == [1] and not is_square:
            value, sizes = f"{value}[..., 0]", sizes[:1]
        tail = "".join(f"{code.whole(n)}, " for n in sizes)
        results.append(f"result({value}, batch + ({tail}))" if tail else f"result({value}, batch)")
    return Program(parameters, code.lines, results, values, code.functions)


def _bind(code: Code, args: dict[Any, str], parts: frozenset[Any]) -> dict[Any, str]:
    """Write the lines that find the sizes, check the shapes and broadcast the batches."""
    # Nothing says which axes of an unused IndexedBase with no shape are its own.
    unknown = {a for a in args if isinstance(a, sp.IndexedBase) and not a.shape and a not in parts}
    args = {arg: name for arg, name in args.items() if arg not in unknown}
    shapes = {arg: _shape(arg, parts) for arg in args}
    quoted = {arg: repr(label(arg)) for arg in args}
    vectors = [arg for arg in args if is_matrix(arg) and arg.cols == 1]
    for arg, name in args.items():
        if arg in vectors or not shapes[arg]:
            code.lines.append(f"{name} = {'array' if shapes[arg] else 'number'}({name})")
        elif is_matrix(arg) and arg.rows == 1:
            code.lines.append(f"{name} = np.atleast_2d(array({name}))")
        elif isinstance(arg, sp.Tuple):
            code.lines.append(f"{name} = column(array({name}), {len(arg)}, {quoted[arg]})[..., 0]")
        else:
            code.lines.append(f"{name} = axes(array({name}), {len(shapes[arg])}, {quoted[arg]})")
        if isinstance(arg, sp.Tuple):
            code.names.update({s: code.let(f"{name}[..., {k}][()]") for k, s in enumerate(arg)})
        else:
            code.names[arg] = name
        if is_matrix(arg) and arg.rows != arg.cols and (arg.cols != 1 or not code.tall):
            code.tall.add(arg.rows)
    code.tall -= {arg.cols for arg in args if is_matrix(arg) and arg.cols != arg.rows}
    values = dict(code.names)
    sized = [n for part in (*args, *parts) if is_matrix(part) for n in shape(part)]
    for symbol in sorted(free(sp.Tuple(*sized)) & set(values), key=str):
        code.integers[symbol] = code.call("size", symbol, repr(str(symbol)))
    _infer_sizes(code, args, shapes, vectors, parts)
    for arg, name in args.items():
        if arg in vectors:
            code.lines.append(f"{name} = column({name}, {code.whole(arg.rows)}, {quoted[arg]})")
        elif shapes[arg] and not isinstance(arg, sp.Tuple):
            wanted = [
                f"{name}.shape[{k}]" if n is None else code.whole(n)
                for k, n in enumerate(shapes[arg], -len(shapes[arg]))
            ]
            code.lines.append(f"shaped({name}, ({', '.join(wanted)},), {quoted[arg]})")
    batches = [
        f"{name}.shape[:-{len(shapes[arg])}]" if shapes[arg] else f"np.shape({name})"
        for arg, name in args.items()
    ]
    code.lines.append(f"batch = batch_shape({', '.join(map(label, args))!r}, {', '.join(batches)})")
    for P in filter(is_projector, args):
        if P.rank is not None and P.rank.is_Symbol and not _is_known(code, P.rank):
            trace = f"np.trace({args[P]}, 0, -2, -1)"
            code.names[P.rank] = code.let(f"floor(real({trace}) + 1 / 2)")
    return {**values, **{n: code.value(n) for n in list(code.integers)}}


def _is_known(code: Code, symbol: Any) -> bool:
    return symbol in code.names or symbol in code.integers


def _shape(arg: Any, parts: frozenset[Any]) -> tuple[Any, ...]:
    """The axes of an argument that are not batch axes; None where the size is not declared."""
    if isinstance(arg, sp.Tuple):
        return (sp.S(len(arg)),)
    if not isinstance(arg, sp.IndexedBase):
        return shape(arg) if is_matrix(arg) else ()
    ranks = {part.rank for part in parts if isinstance(part, sp.Indexed) and part.base == arg}
    if len(ranks) > 1:
        raise InputError(f"{arg} is used with different numbers of indices")
    return tuple(arg.shape or [None] * max(ranks, default=1))


def _infer_sizes(
    code: Code,
    args: dict[Any, str],
    shapes: dict[Any, tuple[Any, ...]],
    vectors: list[Any],
    parts: frozenset[Any],
) -> None:
    """Give each size symbol that is not an argument its value from some argument's shape."""
    declared = [
        (n, f"{name}.shape[{k}]")
        for arg, name in args.items()
        for k, n in enumerate(shapes[arg], -len(shapes[arg]))
        if arg not in vectors and n is not None
    ]
    for n in dict.fromkeys(vector.rows for vector in vectors):
        alike = [vector for vector in vectors if vector.rows == n]
        names = ", ".join(args[vector] for vector in alike)
        declared.append((n, f"length([{names}], {label(alike[0])!r}, strict)"))
    for n, actual in sorted(declared, key=lambda pair: not pair[0].is_Symbol):
        _solve_for_size(code, n, actual)
    # An IndexedBase with no shape has length n if sums reach its entry n − 1, unless n is given.
    for (base, k), n in sorted(_reaches(parts).items(), key=str):
        if base in args and shapes[base][k] is None and n.is_Symbol and n not in code.names:
            _solve_for_size(code, n, f"{args[base]}.shape[{k - len(shapes[base])}]")
            shapes[base] = (*shapes[base][:k], n, *shapes[base][k + 1 :])


def _solve_for_size(code: Code, n: Any, actual: str) -> None:
    unknown = [symbol for symbol in free(n) if not _is_known(code, symbol)]
    if len(unknown) == 1 and n.is_polynomial(unknown[0]):
        offset, rest = n.as_independent(unknown[0], as_Add=True)
        step = rest / unknown[0]
        if unknown[0] in free(step):
            raise missing(unknown[0])
        if n != unknown[0]:
            actual = f"({actual} - {code.whole(offset)}) // {code.whole(step)}"
        code.integers[unknown[0]] = code.let(actual)


def _reaches(parts: frozenset[Any]) -> dict[tuple[Any, int], Any]:
    """For each axis of each IndexedBase, the length that the sums over it call for."""
    found: dict[tuple[Any, int], Any] = {}
    for part in parts:
        if isinstance(part, SERIES):
            body, variable, _, high = nested(part)
            last = {variable: high}
        elif isinstance(part, sp.FunctionMatrix):
            variables, body = part.lamda.args
            last = {k: n - 1 for k, n in zip(variables, shape(part), strict=True)}
        else:
            continue
        for entry in (node for node in nodes(body) if isinstance(node, sp.Indexed)):
            for axis, k in enumerate(entry.indices):
                offset, variable = k.as_coeff_Add()
                if variable in last:
                    n, key = last[variable] + offset + 1, (entry.base, axis)
                    found[key] = sp.Max(n, found.get(key, n))
    return found
