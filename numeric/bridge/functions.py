"""The one bridge from SymPy to numbers: the same generated code runs in float64 and in mpmath."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric.arrays import MAX_DIGITS, as_array, whole_number, working_digits
from postselect.numeric.bridge.arithmetic import compiled
from postselect.numeric.bridge.declarations import check_values
from postselect.numeric.bridge.export import standalone
from postselect.numeric.bridge.signature import label, program
from postselect.numeric.tails import special
from postselect.symbolic.errors import ConvergenceError, InputError
from postselect.symbolic.matrices.trees import LEAVES, Square, as_expression, free, nodes, replaced

# Digits beyond the working precision at which an mpmath result is confirmed.
_EXTRA_DIGITS = (20, 100, 400)


def lambdify(args: Any, expr: Any, dps: int | None = None) -> "Function":
    """A numerical function of `args` that evaluates `expr`, or a tuple for a list of expressions.

    An argument is a Symbol, a MatrixSymbol, an IndexedBase, or a list of Symbols that share one
    array. Column vectors go in and come out as 1-D arrays, leading axes are batches, and sizes
    that are not arguments come from the shapes. With `dps`, results have that many correct digits.
    """
    dps = None if dps is None else whole_number(dps, "dps", most=MAX_DIGITS)
    many = isinstance(expr, list | tuple | sp.Tuple)
    exprs = tuple(map(_expression, expr)) if many else (as_expression(expr),)
    squares = tuple(isinstance(item, Square) for item in (expr if many else [expr]))
    return _function(_arguments(args), exprs, many, dps, squares)


def numpy_source(args: Any, expr: Any, name: str = "evaluate") -> str:
    """Source that needs only NumPy and SciPy, and defines `lambdify(args, expr)` as `name`."""
    function = lambdify(args, expr)
    return standalone(function.program, name, function.many)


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
        allowed, items = (sp.Symbol, arg) if isinstance(arg, groups) else (LEAVES, [arg])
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
    ):
        self._squares = squares
        self.args, self.exprs, self.many, self.dps = args, exprs, many, dps
        self._labels = [label(arg) for arg in args]
        self._given = free(sp.Tuple(*args))
        if dps is not None:
            # Room for the products of constants that the normal form multiplies out.
            floats = (node for node in nodes(sp.Tuple(*exprs)) if isinstance(node, sp.Float))
            wide = {x: sp.Float(x, precision=x._prec + 4 * dps + 200) for x in floats}
            exprs = tuple(replaced(expr, wide) for expr in exprs)
        self.program = program(args, exprs, squares)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.args, self.exprs, self.many, self.dps, self._squares)

    def __repr__(self) -> str:
        digits = "float64" if self.dps is None else f"{self.dps} digits"
        return f"<function of ({', '.join(self._labels)}), {digits}>"

    def _compile(self, exact: bool) -> Callable[..., Any]:
        p = self.program
        lines = [
            f"def evaluate({''.join(f'{name}, ' for name in p.parameters)}strict):",
            *p.lines,
            f"return [{', '.join(p.results)}], [{', '.join(p.values.values())}]",
        ]
        extras = {
            name: special.IMPLEMENTATIONS.get(kind) or kind._imp_
            for kind, name in p.functions.items()
        }
        function = compiled("\n    ".join(lines), "evaluate", extras, exact)
        return np.errstate(all="ignore")(function)

    @cached_property
    def _float(self) -> Callable[..., Any]:
        return self._compile(exact=False)

    @cached_property
    def _exact(self) -> Callable[..., Any]:
        return self._compile(exact=True)

    def unchecked(self, *arrays: Any) -> Any:
        """Check shapes alone, and let NaN and infinities through.

        If any argument holds mpmath numbers, the arithmetic is mpmath's, at its current precision.
        """
        arrays = tuple(map(np.asarray, arrays))
        exact = any(array.dtype.hasobject for array in arrays)
        results = (self._exact if exact else self._float)(*arrays, False)[0]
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
                results = self._confirmed(values, results, self.dps)
        for result in results:
            if (undefined := np.asarray(result != result)).any():
                where = f" at index {np.argwhere(undefined)[0].tolist()}" if undefined.ndim else ""
                raise InputError(
                    f"the expression has no value{where} for these {', '.join(self._labels)}: look "
                    "for a singular matrix, an argument outside a function's real domain, an index "
                    "out of range (they count from 0), or an overflow, which dps= avoids"
                )
        return tuple(results) if self.many else results[0]

    def _run(self, values: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
        exact = self.dps is not None
        arrays = (
            as_array(value, name, exact=exact, allow_complex=True)
            for value, name in zip(values, self._labels, strict=True)
        )
        return (self._exact if exact else self._float)(*arrays, True)

    def _confirmed(self, values: tuple[Any, ...], results: list[Any], dps: int) -> list[Any]:
        """Raise the precision until the digits asked for stop changing."""
        for extra in _EXTRA_DIGITS:
            with mpmath.extradps(extra):
                earlier, results = results, self._run(values)[0]
            last = extra == _EXTRA_DIGITS[-1]
            settle = np.frompyfunc(lambda a, b, last=last: _settled(a, b, dps, last), 2, 1)
            with np.errstate(all="ignore"):
                settled = [settle(a, b) for a, b in zip(earlier, results, strict=True)]
            if all(entry is not None for value in settled for entry in np.ravel(value)):
                return settled
        raise ConvergenceError(f"over {extra} digits cancel in this expression; raise dps")


def _settled(coarse: Any, fine: Any, dps: int, last: bool) -> Any:
    """The value that two evaluations agree on, or None."""
    if fine == 0 or mpmath.isnan(fine):
        # Both may come from rounding, as in (1 + ε) − 1.
        return fine if last else None
    if coarse == fine or abs(coarse - fine) <= abs(fine) * mpmath.mpf(10) ** -(dps + 1):
        return +fine
    # What shrinks in step with the precision is the rounding error of an exact zero.
    return mpmath.mpf(0) if last and abs(fine) < abs(coarse) * 1e-250 else None


_function = lru_cache(maxsize=1024)(Function)


def _unpickled(*key: Any) -> Function:
    return _function(*key)
