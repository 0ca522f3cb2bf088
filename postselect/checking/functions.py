"""Concrete smooth functions to try in place of unspecified ones."""

import random
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from postselect.checking.statement import Statement
from postselect.checking.values import Values
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.operators import AppliedMatrix
from postselect.symbolic.matrices.trees import is_matrix, nodes, raw

_CONSTANT = 3
"""The turn at which each function is constant, which is where inequalities tend to be tight."""


def choices(statement: Statement, fixed: Values, seed: int) -> list[Values]:
    """A few sets of Lambdas, by function. A statement with no functions has one empty set."""
    source, scalars = random.Random(seed), statement.of_kind(AppliedUndef)
    matrices = {call.symbol: _matrix(call) for call in statement.of_kind(AppliedMatrix)}
    turns = range(1 if not scalars else 3 if statement.relation == "==" else 4)
    found = (
        matrices | {call.func: _scalar(call, statement, source, turn) for call in scalars}
        for turn in turns
    )
    return [{key: fixed.get(key, function) for key, function in each.items()} for each in found]


def _scalar(call: Any, statement: Statement, source: random.Random, turn: int) -> sp.Lambda:
    """It decays if it is integrated."""
    args = sp.symbols(f"u:{len(call.args)}")

    def part() -> Any:
        a, b, c = (source.choice((-3, -2, 2, 3, 5)) for _ in range(3))
        mixed = sum(source.randint(1, 4) * (k + 1) * u for k, u in enumerate(args))
        varying = b * mixed + c * mixed**2 * args[-1] + (sp.sin(mixed) if turn else 0)
        return sp.S(a) if turn == _CONSTANT else a + varying

    body = part()
    if call.is_integer:
        body = sp.floor(body)
    if call.is_nonnegative or call.is_nonpositive:
        body = (body**2 + 1) * (1 if call.is_nonnegative else -1)
    conjugated = nodes(sp.Tuple(*statement.conjugates))
    is_conjugated = any(getattr(node, "func", None) == call.func for node in conjugated)
    if not call.is_real and (call.is_complex or is_conjugated):
        body = sp.I * part() + (0 if call.is_imaginary else body)
    if statement.is_costly and not call.is_integer and turn != _CONSTANT:
        body *= sp.exp(-sum(u**2 for u in args))
    return sp.Lambda(args, body)


def _matrix(call: Any) -> Any:
    """New matrices of the declared kind, with positive weights that depend on every argument."""
    name = call.symbol.name
    args = [
        structure.real_matrix(f"u{k}′", *arg.shape)
        if is_matrix(arg)
        else sp.Symbol(f"u{k}′", real=True)
        for k, arg in enumerate(call.arguments)
    ]

    def mixed(term: int) -> Any:
        def linear(k: int, u: Any) -> Any:
            if not is_matrix(u):
                return (term + 1) ** (k + 1) * u
            return sp.Trace(structure.real_matrix(f"{name}′{term}{k}", *u.shape).T * u)

        return sp.Add(*(linear(k, u) for k, u in enumerate(args)))

    weights = [1 + (mixed(0) - 1) ** 2, 1 / (2 + mixed(1) ** 2), 1 + mixed(2) ** 2 * mixed(3) ** 2]
    terms = (
        raw(sp.MatMul, weight, type(call.symbol)(f"{name}′{k}", *call.shape))
        for k, weight in enumerate(weights)
    )
    return raw(sp.Lambda, sp.Tuple(*args), raw(sp.MatAdd, *terms))
