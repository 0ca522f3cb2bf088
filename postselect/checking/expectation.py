"""Expectations in a statement: by moment rules, by cubature, by quadrature, or else by sampling."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking.degrees import degree, exponential_terms
from postselect.checking.derivatives import where_smooth, worked_out
from postselect.checking.laws import RandomVariable, depends
from postselect.checking.nodes import (
    Definite,
    Expected,
    FullRank,
    GaussianMean,
    Shaped,
    expected,
    shaped_like,
)
from postselect.checking.points import Points
from postselect.checking.result import Check
from postselect.checking.sampling import DRAWS, sampled
from postselect.checking.search import Effort, Search
from postselect.checking.statement import Statement, exact
from postselect.checking.wishart import inverse_wishart_mean
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import (
    free,
    holds,
    is_matrix,
    mapped,
    nodes,
    raw,
    rename,
    replaced,
)
from postselect.symbolic.models.draws import INDEX, VALUE
from postselect.symbolic.models.expectations import draws_of, expectation
from postselect.symbolic.models.floats import without_floats

_FROM_FLOATS = 1e-12
"""The tolerance under a model that holds rounded numbers."""
_CONFIRMING_DRAWS, _HIGHEST_DEGREE = 2**13, 16


class Averages:
    """Replaces each expectation by something that a test point can evaluate."""

    def __init__(self, variables: list[RandomVariable], effort: Effort):
        self.variables, self.effort = variables, effort
        self.found: dict[Any, tuple[Any, str]] = {}
        """For each expectation, what stands for it, and by which route."""
        self.needs: set[Any] = set()
        self._fresh = itertools.count()

    def resolved(self, expr: Any) -> Any:
        """DerivationError if only sampling is left."""
        if not holds(expr, Expected):
            return expr
        if isinstance(expr, Shaped) and isinstance(expr.args[0], Expected):
            return self.resolved(expr.args[0])
        expr = mapped(self.resolved, expr)
        if not isinstance(expr, Expected):
            return expr
        if expr not in self.found:
            self.found[expr] = self._mean(worked_out(expr.args[0]), expr.args[1])
        return self.found[expr][0]

    def _mean(self, body: Any, event: Any) -> tuple[Any, str]:
        involved: list[RandomVariable] = []
        for x in self.variables:
            if x.is_in(sp.Tuple(body, event)) or any(depends(y, x) for y in involved):
                involved.append(x)
        if not involved:
            return body, ""
        routes: dict[str, Callable[..., Any]] = {
            "moment rules": self._by_rules,
            "the Wishart rule": self._by_wishart,
            "Gaussian cubature": self._by_cubature,
            "quadrature": _by_quadrature,
        }
        for name, route in routes.items():
            with contextlib.suppress(DerivationError):
                return exact(route(body, event, involved)), name
        raise DerivationError("only sampling gives this expectation")

    def _stand_in(self, x: RandomVariable) -> Any:
        name, variable = f"w′{next(self._fresh)}", x.variable
        declare = structure.complex_matrix if x.model.complex else structure.real_matrix
        return declare(name, *getattr(variable, "shape", (1, 1)))

    def _by_rules(self, body: Any, event: Any, involved: list[RandomVariable]) -> Any:
        if event is not sp.true or any(x.model.constants for x in involved):
            raise DerivationError("the moment rules are unconditional and symbolic")
        needs: set[Any] = set()
        for x in involved:
            # Another symbol may share its name with the model's data.
            others = [s for s in free(body) - x.symbols if str(s) == str(x.model.data)]
            if holds(body, GaussianMean) or not all(isinstance(s, sp.MatrixSymbol) for s in others):
                raise DerivationError("the moment rules cannot read this")
            aside = {s: type(s)(f"{s}′{next(self._fresh)}", *s.args[1:]) for s in others}
            own = x.in_data(replaced(body, aside))
            mean = self.effort.if_possible(partial(expectation, own, x.model.exact(), needs))
            if mean is None:
                raise DerivationError("no moment rule applies")
            body = replaced(mean, {new: old for old, new in aside.items()})
        self.needs |= needs
        return body

    def _by_wishart(self, body: Any, event: Any, involved: list[RandomVariable]) -> Any:
        if event is not sp.true or len(involved) > 1:
            raise DerivationError("the Wishart rule is for one unconditional law")
        mean, exists = inverse_wishart_mean(body, involved[0].variable, involved[0].model.exact())
        self.needs |= {exists} - {sp.true}
        return mean

    def _by_cubature(self, body: Any, event: Any, involved: list[RandomVariable]) -> Any:
        models = [x.model.exact() for x in involved]
        if event is not sp.true or any(m.mean is None or m.constants for m in models):
            raise DerivationError("cubature needs unconditional Gaussian laws")
        if any(x.is_in(m.cov) for x in involved for m in models if x.variable != m.data):
            raise DerivationError("a covariance is random")
        noises = [self._stand_in(x) for x in involved]
        for x, model, w in zip(involved, models, noises, strict=True):
            centre = model.mean
            if centre.cols != w.cols:
                centre = raw(sp.MatMul, centre, sp.OneMatrix(1, w.cols))
            draw = raw(sp.MatAdd, centre, w)
            body = rename(body, x.variable, draw if is_matrix(x.variable) else raw(sp.Trace, draw))
        symbols, covariances = frozenset(noises), sp.Tuple(*(model.cov for model in models))
        terms = []
        for f, q in exponential_terms(body, symbols):
            degrees = degree(f, symbols), degree(q, symbols)
            if degrees[0] > _HIGHEST_DEGREE or degrees[1] > 2:
                raise DerivationError("this is no polynomial times a Gaussian function")
            function = raw(sp.Lambda, sp.Tuple(*noises), sp.Tuple(f, q))
            terms.append(
                shaped_like(GaussianMean(function, covariances, *map(sp.Integer, degrees)), f)
            )
        return raw(sp.MatAdd, *terms) if is_matrix(terms[0]) else sp.Add(*terms)


def _by_quadrature(body: Any, event: Any, involved: list[RandomVariable]) -> Any:
    """An integral or a sum, where only one observation matters."""
    if isinstance(body, sp.MatrixBase):
        return body.applyfunc(lambda entry: _by_quadrature(entry, event, involved))
    x, model = involved[0], involved[0].model.exact()
    pair, draws = x.in_data(sp.Tuple(body, event)), draws_of(model)
    entries = [n for n in nodes(pair) if isinstance(n, MatrixElement) and n.parent == model.data]
    one = next(iter(entries), model.data)
    index = one.i if entries else 0
    alone = replaced(pair, {one: VALUE})
    is_alone = (
        len(involved) == 1 and not is_matrix(one) and not alone.has(model.data, sp.MatrixExpr)
    )
    if draws is None or model.constants or not is_alone or not sp.S(index).is_Integer:
        raise DerivationError("this depends on several observations")
    density, support = sp.exp(draws.term.xreplace({INDEX: index})), draws.support

    def total(f: Any) -> Any:
        f = sp.Piecewise((f * density, alone[1]), (0, True))
        if support.points:
            return sp.Add(*(f.subs(VALUE, point) for point in support.points))
        return (sp.Sum if support.discrete else sp.Integral)(f, (VALUE, support.low, support.high))

    whole = event is sp.true and (draws.is_normalised or model.mean is not None)
    return total(alone[0]) / (1 if whole else total(1))


def decided(statement: Statement, averages: Averages, loose: Statement | None = None) -> Check:
    """The verdict on any statement, with expectations or without."""
    statement = statement.given(*where_smooth(sp.Tuple(statement.lhs, statement.rhs)))
    if statement.of_kind(Expected):
        return _in_expectation(statement, averages)
    return Search(statement, averages.effort, loose).run()


def _in_expectation(stated: Statement, averages: Averages) -> Check:
    variables, effort = averages.variables, averages.effort
    for node in stated.of_kind(Expected) if not variables else ():
        return Check("undecided", f"{node} needs a law; give model=")
    if any(without_floats(x.model.log_pdf, long=False).has(sp.Float) for x in variables):
        stated = dataclasses.replace(stated, tolerance=max(stated.tolerance, _FROM_FLOATS))
    restricted = free(stated.assuming)
    stated = stated.given(*_taken_for_granted(stated, variables))
    try:
        lhs, rhs = averages.resolved(stated.lhs), averages.resolved(stated.rhs)
    except DerivationError:
        return sampled(stated, variables, effort, DRAWS, 4)
    stated_range = dataclasses.replace(stated, lhs=lhs, rhs=rhs)
    resolved, exists = stated_range.given(*averages.needs), sp.And(*averages.needs)
    result = Search(resolved, effort).run()
    routes = sorted({route for _, route in averages.found.values()} - {""})
    if result.verdict != "undecided" and effort.explains:
        result = _confirmed(result, resolved, averages)
    elif result.verdict == "undecided" and "Gaussian cubature" in routes:
        estimate = sampled(stated, variables, effort, DRAWS, 4)
        return result if estimate.verdict == "undecided" else estimate
    method = ", then ".join(filter(None, [" and ".join(routes), result.method]))
    needs = f"; the expectation needs {exists}" if averages.needs else ""
    # Whoever states a range claims all of it.
    for need in sp.ordered(n for n in averages.needs if result and free(n) & restricted):
        if any(Points(stated_range.given(~need), effort.fixed, effort.seed).generic()):
            return Check("undecided", f"it holds only in part of the range that is assumed{needs}")
    return dataclasses.replace(result, method=method + needs)


def _taken_for_granted(stated: Statement, variables: list[RandomVariable]) -> list[Any]:
    """That covariances are covariances, and that inverses exist, which the rules may cancel."""
    inverses = [
        node.base
        for node in stated.of_kind(sp.MatPow)
        if node.exp.is_negative and not any(x.is_in(node) for x in variables)
    ]
    covariances = [x.model.cov for x in variables if type(x.model.cov) is sp.MatrixSymbol]
    return [*map(FullRank, inverses), *(Definite(cov, sp.S.Zero) for cov in covariances)]


def _confirmed(result: Check, resolved: Statement, averages: Averages) -> Check:
    """Test points take the moment rules on trust, so what those gave is also sampled."""
    effort, samples = averages.effort, []
    effort.so_far = result
    for node, (mean, route) in averages.found.items():
        if route in ("moment rules", "the Wishart rule"):
            equal = dataclasses.replace(
                resolved, lhs=expected(*node.args), rhs=mean, relation="==", order=None
            )
            attempt = partial(sampled, equal, averages.variables, effort, _CONFIRMING_DRAWS, 2)
            samples.append(effort.if_possible(attempt))
    if any(sample is not None and sample.verdict == "refuted" for sample in samples):
        return Check("undecided", "the moment rules and a sample give different expectations")
    if samples and all(samples) and result:
        accuracy = f"{result.accuracy}; the moments match {_CONFIRMING_DRAWS:,} draws"
        return dataclasses.replace(result, accuracy=accuracy)
    return result
