"""The one bridge from SymPy to numbers and to source: `lambdify` and the exports."""

import graphlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric.arrays import MAX_DIGITS, as_array, whole_number, working_digits
from postselect.numeric.bridge import export, matlab
from postselect.numeric.bridge.declarations import check_values
from postselect.numeric.bridge.digits import confirmed, longest
from postselect.numeric.bridge.running import Definitions, runner
from postselect.numeric.bridge.signature import label
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.operators import AppliedMatrix
from postselect.symbolic.matrices.trees import LEAVES, Square, as_expression, free, nodes, replaced

Where = Mapping[Any, Any] | None
_GIVEN = (*LEAVES, AppliedMatrix)


def lambdify(args: Any, expr: Any, dps: int | None = None, where: Where = None) -> "Function":
    """A numerical function of `args` that evaluates `expr`, or a tuple for a list of expressions.

    An argument is a Symbol, a MatrixSymbol, an IndexedBase, or a list of Symbols that share one
    array. Column vectors go in and come out as 1-D arrays, leading axes are batches, and sizes
    that are not arguments come from the shapes. With `dps`, results have that many correct digits.
    `where` maps further symbols to their expressions, and each is computed once.
    """
    dps = None if dps is None else whole_number(dps, "dps", most=MAX_DIGITS)
    many = isinstance(expr, list | tuple | sp.Tuple)
    exprs = tuple(map(_expression, expr)) if many else (as_expression(expr),)
    squares = tuple(isinstance(item, Square) for item in (expr if many else [expr]))
    args = _arguments(args)
    return _function(args, exprs, many, dps, squares, _definitions(where, args) if where else ())


def numpy_source(args: Any, expr: Any, name: str = "evaluate", where: Where = None) -> str:
    """Source that needs only NumPy and SciPy, and defines `lambdify(args, expr)` as `name`."""
    function = lambdify(args, expr, where=where)
    return export.standalone(function.program, name, function.many)


def matlab_source(args: Any, expr: Any, name: str = "evaluate", where: Where = None) -> str:
    """The text of `name`.m: a function for MATLAB or Octave that needs no toolbox.

    Its arguments are those of `numpy_source`, without batches. Vectors come out as columns.
    """
    function = lambdify(args, expr, where=where)
    return matlab.standalone(function.program, name, function.many)


def _definitions(where: Mapping[Any, Any], args: tuple[Any, ...]) -> Definitions:
    if not isinstance(where, Mapping):
        raise InputError("where must be a dict from symbols to expressions")
    found = {symbol: _expression(expr) for symbol, expr in where.items()}
    for symbol, expr in found.items():
        if not isinstance(symbol, sp.Symbol | sp.MatrixSymbol) or symbol in free(sp.Tuple(*args)):
            raise InputError(f"where defines {symbol!r}; give a symbol that is not among args")
        if symbol.is_Symbol and getattr(expr, "shape", None) == (1, 1):
            found[symbol] = sp.Trace(expr)
        elif getattr(symbol, "shape", ()) != (expr.shape if expr.is_Matrix else ()):
            raise InputError(f"where gives {symbol} an expression of another shape")
    try:
        graphlib.TopologicalSorter({s: free(expr) for s, expr in found.items()}).prepare()
    except graphlib.CycleError as error:
        raise InputError(f"where defines {error.args[1][0]} in terms of itself") from None
    return tuple(found.items())


def _expression(item: Any) -> Any:
    """A nested list among the expressions is an explicit matrix."""
    if isinstance(item, list | tuple):
        return sp.ImmutableMatrix([as_expression(entry) for entry in item])
    return as_expression(item)


def _arguments(args: Any) -> tuple[Any, ...]:
    groups = (list, tuple, sp.Tuple, sp.MatrixBase)
    args = list(args) if isinstance(args, groups) else [args]
    symbols = [s for arg in args for s in (arg if isinstance(arg, groups) else [arg])]
    for arg in args:
        if isinstance(arg, sp.MatrixBase) and min(arg.shape) > 1:
            raise InputError("a matrix of Symbols in args must be one row or column; reshape it")
        allowed, items = (sp.Symbol, arg) if isinstance(arg, groups) else (_GIVEN, [arg])
        if not all(isinstance(item, allowed) for item in items):
            raise InputError(
                f"args holds {arg!r}; give Symbols, MatrixSymbols, IndexedBases or lists of Symbols"
            )
    if len(set(symbols)) < len(symbols):
        raise InputError(f"args names a symbol twice: {args}")
    return tuple(sp.Tuple(*arg) if isinstance(arg, groups) else arg for arg in args)


class Function:
    """What `lambdify` returns. Calling it checks the values; `unchecked` is for inner loops."""

    def __init__(
        self,
        args: tuple[Any, ...],
        exprs: tuple[Any, ...],
        many: bool,
        dps: int | None,
        squares: tuple[bool, ...],
        where: Definitions = (),
    ):
        self._key = args, exprs, many, dps, squares, where
        self.args, self.exprs, self.many, self.dps = args, exprs, many, dps
        self._labels = [label(arg) for arg in args]
        self._given = free(sp.Tuple(*args))
        if dps is not None:
            # Room for the products of constants that the normal form multiplies out.
            parts = nodes(sp.Tuple(*exprs, *(expr for _, expr in where)))
            floats = (node for node in parts if isinstance(node, sp.Float))
            wide = {x: sp.Float(x, precision=x._prec + 4 * dps + 200) for x in floats}
            exprs = tuple(replaced(expr, wide) for expr in exprs)
            where = tuple((symbol, replaced(expr, wide)) for symbol, expr in where)
        self._runner = runner(args, exprs, squares, where)
        self.program = self._runner.program

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, self._key

    def __repr__(self) -> str:
        digits = "float64" if self.dps is None else f"{self.dps} digits"
        return f"<function of ({', '.join(self._labels)}), {digits}>"

    def unchecked(self, *arrays: Any) -> Any:
        """Check shapes alone, and let NaN and infinities through.

        If any argument holds mpmath numbers, the arithmetic is mpmath's, at its current precision.
        """
        results = self._runner.unchecked(*arrays)
        return tuple(results) if self.many else results[0]

    def __call__(self, *values: Any) -> Any:
        if len(values) != len(self.args):
            raise InputError(
                f"give {len(self.args)} values ({', '.join(self._labels)}), not {len(values)}"
            )
        # A SymPy column cannot be a batch of vectors of length 1, as an (n, 1) array can.
        values = tuple(
            list(value)
            if isinstance(value, sp.MatrixBase) and value.cols == getattr(arg, "cols", 0) == 1
            else value
            for arg, value in zip(self.args, values, strict=True)
        )
        with working_digits(self.dps):
            results, bound = self._run(values)
            check_values(self._given, dict(zip(self.program.values, bound, strict=True)))
            if self.dps is not None:
                results = self._confirmed(values, self.dps)
        for result in results:
            if (undefined := np.asarray(result != result)).any():
                where = f" at index {np.argwhere(undefined)[0].tolist()}" if undefined.ndim else ""
                raise InputError(
                    f"the expression has no value{where} for these {', '.join(self._labels)}: look "
                    "for a singular matrix, an argument outside a function's real domain, an index "
                    "out of range (they count from 0), or an overflow, which dps= avoids"
                )
        return tuple(results) if self.many else results[0]

    def _confirmed(self, values: tuple[Any, ...], dps: int) -> list[Any]:
        # A long number, such as the fraction 1 + 10⁻²⁰⁰, must not round to a short one.
        given = [x for value in values for x in np.asarray(value, dtype=object).flat]
        literals = [x for op in self.program.operations if op.name == "divide" for x in op.args]
        with mpmath.extraprec(max(longest(given + literals) - 64, 0)):
            names = self._runner.exact_names
            return confirmed(self.program, lambda names: self._run(values, names)[0], names, dps)

    def _run(
        self, values: tuple[Any, ...], names: dict[str, Any] | None = None
    ) -> tuple[list[Any], list[Any]]:
        exact = self.dps is not None
        arrays = (
            as_array(value, name, exact=exact, allow_complex=True)
            for value, name in zip(values, self._labels, strict=True)
        )
        function = self._runner.in_mpmath(names) if exact else self._runner.in_float64
        return function(*arrays, True)


_function = lru_cache(maxsize=1024)(Function)


def _unpickled(*key: Any) -> Function:
    return _function(*key)
