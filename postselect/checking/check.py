"""`check`: read the arguments, choose the route, and keep to the time limit."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import sympy as sp

from postselect.checking.expectation import Averages, decided
from postselect.checking.failures import Undefined, Unsettled
from postselect.checking.laws import RandomVariable, random_variables, without_sympy_stats
from postselect.checking.nodes import Expected, expected
from postselect.checking.noise import restart_noise
from postselect.checking.points import fits
from postselect.checking.repair import repair
from postselect.checking.result import Check
from postselect.checking.search import DIGITS, Effort
from postselect.checking.statement import exact, read, side, two_sides
from postselect.checking.values import Values
from postselect.numeric.arrays import positive_number, whole_number, working_digits
from postselect.symbolic.deadline import within
from postselect.symbolic.errors import InputError, PostselectError
from postselect.symbolic.matrices.trees import free, holds, is_matrix


def check(
    lhs: Any,
    rhs: Any = None,
    relation: str = "==",
    *,
    assuming: Any = None,
    at: Mapping[Any, Any] | None = None,
    model: Any = None,
    given: Any = None,
    tolerance: float = 0.0,
    seconds: float = 10.0,
    seed: int = 0,
) -> Check:
    """Whether `lhs relation rhs` holds for every value of the symbols where both sides have one.

    Args:
        lhs, rhs: Scalars or matrices. One SymPy relation, such as `a <= b`, may stand for both.
        relation: "==", "!=", "<=", "<", ">=" or ">". Matrices are in positive semidefinite order.
        assuming: Conditions on the symbols: relations, matrix equations, or `sympy.Q` predicates.
        at: Values for some or all of the symbols, such as an earlier counterexample.
        model: A `Model`, or a dict from symbols to independent ones. It is the law for each
            `expected(...)` in the sides; with none there, the sides' own means are compared.
        given: With `model`, an event in the data that the expectations are conditional on.
        tolerance: For numbers computed in floating point; relative to the largest entry.
        seconds: The CPU time after which the answer is "undecided".
    """
    tolerance = positive_number(tolerance, "tolerance", allow_zero=True)
    seconds, seed = positive_number(seconds, "seconds"), whole_number(seed, "seed", least=0)
    lhs, rhs, relation = two_sides(lhs, rhs, relation)
    if model is None and given is not None:
        raise InputError("given is an event under a model; for conditions on symbols use assuming")
    effort, variables = Effort(_fixed(at or {}), seed, seconds), random_variables(model)
    if variables and not holds(sp.Tuple(lhs, rhs), Expected):
        lhs, rhs = (_averaged(each, given, variables) for each in (lhs, rhs))
    elif given is not None:
        raise InputError("give the event to each expected(...) that is conditional on it")
    try:
        (lhs, rhs), others = without_sympy_stats(sp.Tuple(lhs, rhs))
    except Unsettled as error:
        return Check("undecided", str(error))
    statement, loose = (read(lhs, rhs, relation, assuming, tolerance, k) for k in (True, False))
    names = {symbol.name: symbol for symbol in statement.symbols}
    for key in effort.fixed:
        if key not in statement.symbols and getattr(key, "name", None) in names and key.is_Symbol:
            raise InputError(f"at names another {key} than the statement; use the same assumptions")
    variables += others
    with working_digits(DIGITS):
        restart_noise()
        result = _in_time(partial(decided, statement, Averages(variables, effort), loose), effort)
    if result.verdict != "refuted":
        return result
    search = partial(repair, statement, variables, effort, result.counterexample or {})
    return dataclasses.replace(result, find_repair=search)


def _in_time(work: Callable[[], Check], effort: Effort) -> Check:
    try:
        return within(min(effort.seconds, 1e6), work)
    except TimeoutError:
        late = Check("undecided", f"no answer within {effort.seconds:g} seconds")
        return late if effort.so_far is None else effort.so_far
    except (PostselectError, Undefined, Unsettled) as error:
        reason = f"it could not be evaluated: {error}"
    except Exception:  # SymPy's nodes are too many to have a rule for each.
        logging.getLogger(__name__).debug("a check could not be evaluated", exc_info=True)
        reason = "it holds an operation that cannot be evaluated; write it in a simpler form"
    known = effort.so_far
    return known if known is not None and known.verdict == "refuted" else Check("undecided", reason)


def _averaged(expr: Any, given: Any, variables: list[RandomVariable]) -> Any:
    own = {symbol.name: symbol for x in variables for symbol in x.symbols}
    for symbol in free(expr):
        if own.get(symbol.name, symbol) != symbol:
            raise InputError(f"{symbol} is not the model's data of that name; use model.data")
    mean = expected(expr, True if given is None else given)
    return mean if any(x.is_in(expr) for x in variables) else expr


def _fixed(at: Any) -> Values:
    if not isinstance(at, Mapping) or any(isinstance(key, str) for key in at):
        raise InputError("at must be a dict from SymPy symbols to values")
    fixed = {symbol: exact(side(item, f"the value of {symbol}")) for symbol, item in at.items()}
    for symbol, item in list(fixed.items()):
        if isinstance(item, sp.Lambda):
            continue
        if item.free_symbols or is_matrix(item) != is_matrix(symbol):
            raise InputError(f"at must give {symbol} numbers of its own shape, not {item}")
        if isinstance(symbol, sp.Symbol) and not fits(symbol, item):
            raise InputError(f"at gives {symbol} the value {item}, against its assumptions")
        if isinstance(symbol, sp.MatrixSymbol):
            fixed[symbol] = item.as_explicit()
            fixed |= {n: sp.S(k) for n, k in zip(symbol.shape, item.shape) if sp.S(n).is_Symbol}  # noqa: B905
    return fixed
