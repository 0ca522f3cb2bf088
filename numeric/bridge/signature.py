"""A whole program: its arguments and their shapes, its operations, and its results."""

from typing import Any

import sympy as sp

from postselect.numeric.bridge.code import missing
from postselect.numeric.bridge.code_scalars import Code
from postselect.numeric.bridge.operations import Operation, Program, Value
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.algebra import shape
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.structure import is_projector
from postselect.symbolic.matrices.trees import SERIES, free, is_matrix, nested, nodes


def label(arg: Any) -> str:
    return f"[{', '.join(map(str, arg))}]" if isinstance(arg, sp.Tuple) else str(arg)


def program(
    args: tuple[Any, ...],
    exprs: tuple[Any, ...],
    squares: tuple[bool, ...],
    definitions: tuple[tuple[Any, Any], ...] = (),
) -> Program:
    """`args` holds symbols, and Tuples of scalars that share one array.

    Results with one column are 1-D, but for those that `squares` marks.
    """
    exprs = tuple(map(canonical, exprs))
    code = Code({symbol: canonical(expr) for symbol, expr in definitions})
    arguments = [code.call("argument", k, label(arg)) for k, arg in enumerate(args)]
    parts = nodes(sp.Tuple(*exprs, *code.definitions.values()))
    given = (arg if isinstance(arg, sp.Tuple) else canonical(arg) for arg in args)
    values = _bind(code, dict(zip(given, arguments, strict=True)), parts)
    results: list[Value] = []
    for expr, is_square in zip(exprs, squares, strict=True):
        value, sizes = code.value(expr), list(shape(expr)) if is_matrix(expr) else []
        if sizes[1:] == [1] and not is_square:
            value, sizes = code.call("flat", value), sizes[:1]
        results.append(code.call("result", value, code.batch, *map(code.whole, sizes)))
    functions = {name: kind for kind, name in code.functions.items()}
    operations = list(code.operations.values())
    return Program(arguments, operations, code.checks, results, values, code.labels, functions)


def _bind(code: Code, given: dict[Any, Operation], parts: frozenset[Any]) -> dict[Any, Value]:
    """Find the sizes, check the shapes and broadcast the batches."""
    # Nothing says which axes of an unused IndexedBase with no shape are its own.
    args = {
        arg: value
        for arg, value in given.items()
        if not isinstance(arg, sp.IndexedBase) or arg.shape or arg in parts
    }
    shapes = {arg: _shape(arg, parts) for arg in args}
    vectors = [arg for arg in args if is_matrix(arg) and arg.cols == 1]
    for arg, value in args.items():
        args[arg] = _converted(code, arg, value, len(shapes[arg]))
        if isinstance(arg, sp.Tuple):
            for k, symbol in enumerate(arg):
                code.known[symbol] = code.labelled(code.call("entry", args[arg], k), symbol)
        else:
            code.known[arg] = args[arg]
        if is_matrix(arg) and arg.rows != arg.cols and (arg.cols != 1 or not code.tall):
            code.tall.add(arg.rows)
    code.tall -= {arg.cols for arg in args if is_matrix(arg) and arg.cols != arg.rows}
    symbols = list(code.known)
    sized = [n for part in (*args, *parts) if is_matrix(part) for n in shape(part)]
    for symbol in sorted(free(sp.Tuple(*sized)) & set(symbols), key=str):
        code.integers[symbol] = code.call("size", symbol, str(symbol))
    _infer_sizes(code, args, shapes, vectors, parts)
    for arg, value in args.items():
        if arg in vectors:
            column = code.call("as_column", value, code.whole(arg.rows), label(arg))
            code.known[arg] = args[arg] = column
        elif shapes[arg] and not isinstance(arg, sp.Tuple):
            wanted = [
                _extent(code, value, k, shapes[arg]) if n is None else code.whole(n)
                for k, n in enumerate(shapes[arg])
            ]
            code.checks.append(code.call("check_shape", value, label(arg), *wanted))
    batches = [code.call("leading_shape", value, len(shapes[arg])) for arg, value in args.items()]
    code.batch = code.call("batch_shape", ", ".join(map(label, args)), *batches)
    for P in filter(is_projector, args):
        if P.rank is not None and P.rank.is_Symbol and not _is_known(code, P.rank):
            trace = code.call("real", code.call("add_up", code.call("diagonal", P)))
            code.known[P.rank] = code.call("floor", code.call("add", trace, sp.S.Half))
    return {symbol: code.value(symbol) for symbol in (*symbols, *code.integers)}


def _converted(code: Code, arg: Any, value: Operation, rank: int) -> Operation:
    if not rank:
        return code.call("as_number", value, label(arg))
    if isinstance(arg, sp.Tuple):
        return code.call("as_entries", value, len(arg), label(arg))
    if is_matrix(arg) and 1 in shape(arg):
        return code.call("as_vector" if arg.cols == 1 else "as_row", value, label(arg))
    return code.call("as_axes", value, rank, label(arg))


def _extent(code: Code, value: Value, axis: int, sizes: tuple[Any, ...]) -> Value:
    return code.call("extent", value, axis, len(sizes))


def _is_known(code: Code, symbol: Any) -> bool:
    return symbol in code.known or symbol in code.integers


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
    args: dict[Any, Operation],
    shapes: dict[Any, tuple[Any, ...]],
    vectors: list[Any],
    parts: frozenset[Any],
) -> None:
    """Give each size symbol that is not an argument its value from some argument's shape."""
    declared = [
        (n, _extent(code, value, k, shapes[arg]))
        for arg, value in args.items()
        for k, n in enumerate(shapes[arg])
        if arg not in vectors and n is not None
    ]
    for n in dict.fromkeys(vector.rows for vector in vectors):
        alike = [vector for vector in vectors if vector.rows == n]
        values = (args[vector] for vector in alike)
        declared.append((n, code.call("length", label(alike[0]), code.strict, *values)))
    for n, actual in sorted(declared, key=lambda pair: not pair[0].is_Symbol):
        _solve_for_size(code, n, actual)
    # An IndexedBase with no shape has length n if sums reach its entry n − 1, unless n is given.
    for (base, k), n in sorted(_reaches(parts).items(), key=str):
        if base in args and shapes[base][k] is None and n.is_Symbol and n not in code.known:
            _solve_for_size(code, n, _extent(code, args[base], k, shapes[base]))
            shapes[base] = (*shapes[base][:k], n, *shapes[base][k + 1 :])


def _solve_for_size(code: Code, n: Any, actual: Value) -> None:
    unknown = [symbol for symbol in free(n) if not _is_known(code, symbol)]
    if len(unknown) == 1 and n.is_polynomial(unknown[0]):
        offset, rest = n.as_independent(unknown[0], as_Add=True)
        step = rest / unknown[0]
        if unknown[0] in free(step):
            raise missing(unknown[0])
        if n != unknown[0]:
            actual = code.call("subtract", actual, code.whole(offset))
            actual = code.call("floor_divide", actual, code.whole(step))
        code.integers[unknown[0]] = code.labelled(actual, unknown[0])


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
