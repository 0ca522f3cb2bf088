"""Priors on some of the parameters, and the Van Trees and hybrid bounds as formulas.

The information is E[J] plus the prior's own, and the bound on g is E[∇g]·(that)⁻¹·E[∇g]ᵀ.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from postselect.symbolic.bounds.closed_form import (
    ClosedForm,
    around,
    explicit,
    information,
    inverse_along,
    inverted,
    plain,
    slope_of,
)
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.trees import Explicit, mapped, raw
from postselect.symbolic.models.closed_forms import real_part, tidy
from postselect.symbolic.models.corners import corners
from postselect.symbolic.models.draws import VALUE, Draws, Support
from postselect.symbolic.models.expectations import Conditions, InfiniteMoment, mean_of, strongest
from postselect.symbolic.models.floats import with_floats, without_floats
from postselect.symbolic.models.information import stacked
from postselect.symbolic.models.log_densities import normal_term
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer
from postselect.symbolic.models.parameters import as_symbols, named_symbols
from postselect.symbolic.models.variables import log_density


@dataclass(frozen=True)
class Prior:
    """Each entry of `blocks` follows `draws`; or else together they are N(`mean`, `cov`)."""

    blocks: tuple[Any, ...]
    draws: Draws | None = None
    mean: Any = None
    cov: Any = None

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.blocks))

    @property
    def symbols(self) -> set[Any]:
        if self.draws is None:
            return named_symbols(self.mean, self.cov)
        return named_symbols(self.draws.term, self.draws.support.formulas) - {VALUE}

    def irregular(self, reason: str) -> DerivationError:
        return DerivationError(
            f"the Van Trees bound does not hold for the prior on {self.name}: {reason}. It needs "
            "a density that falls smoothly to zero, such as a normal, or a beta with shapes above 2"
        )


STANDARD = Draws(normal_term(sp.S.Zero, sp.S.One), sp.S.One, Support(), is_normalised=True)
NO_INFORMATION = "its Fisher information is infinite"
NOT_VANISHING = "its density jumps, or does not vanish at an end of its support"


def as_priors(given: Any, model: Model) -> tuple[Prior, ...]:
    """From {parameter: variable}. A key may also be a name, or a tuple of parameters."""
    if not isinstance(given, Mapping):
        raise InputError("prior must be a dict from parameters to sympy.stats variables")
    priors = tuple(_prior(key, variable, model) for key, variable in given.items())
    random = as_symbols([prior.blocks for prior in priors], "prior")
    for prior in priors:
        if tied := prior.symbols & set(random if prior.draws else model.blocks):
            raise InputError(
                f"the prior on {prior.name} depends on the parameter {next(sp.ordered(tied))}; "
                "only a scalar prior may, and only on parameters that have no prior"
            )
    return priors


def _prior(key: Any, variable: Any, model: Model) -> Prior:
    from sympy.stats.joint_rv_types import MultivariateNormalDistribution

    known = {name: block for block in model.blocks for name in (block, block.name)}
    keys = list(key) if isinstance(key, tuple | sp.MatrixBase) else [key]
    if not all(name in known for name in keys):
        raise InputError(f"prior names {key}, but the real parameters are {list(model.blocks)}")
    blocks = tuple(known[name] for name in keys)
    law = getattr(getattr(variable, "pspace", None), "distribution", None)
    if isinstance(law, MultivariateNormalDistribution):
        size = sum(1 if block.is_Symbol else block.rows for block in blocks)
        if sp.S(law.sigma.rows - size).is_nonzero and sp.S(size).is_number:
            raise InputError(f"the prior on {key} has {law.sigma.rows} entries, not {size}")
        return Prior(blocks, None, law.mu, law.sigma)
    try:
        term, support, _, is_builtin = log_density(variable)
    except InputError:
        raise InputError(
            f"the prior on {key} must be a sympy.stats variable X, a + b*X, or a "
            "multivariate normal"
        ) from None
    prior = Prior(blocks, Draws(term, sp.S.One, support, is_builtin))
    if support.discrete:
        raise prior.irregular("it is discrete")
    if support.free_symbols & set(model.blocks):
        raise prior.irregular("its support moves with a parameter")
    ends = [end for end in (support.low, support.high) if not end.is_infinite]
    if not all(term.subs(VALUE, end).has(sp.zoo, sp.nan, sp.oo, -sp.oo) for end in ends):
        raise prior.irregular(NOT_VANISHING)
    return prior


def bayesian(model: Model, of: Any, priors: tuple[Prior, ...], large_n: bool) -> ClosedForm:
    conditions: Conditions = set()
    J, slope = information(model, None, large_n), slope_of(of, model)
    random = [block for prior in priors for block in prior.blocks]
    needs = plain("conditions", model)
    if sp.Tuple(*needs).has(*random):
        raise DerivationError(f"the information exists only if {needs}, which the prior may break")
    own = _own_information(model, priors, conditions)
    slope = explicit(slope) if isinstance(J, sp.MatrixBase) else slope
    for prior in priors:
        J, slope = (_averaged(part, prior, conditions) for part in (J, slope))
    if isinstance(J, sp.MatrixBase) and isinstance(own, sp.MatrixBase):
        total = tidy(J + own)
        bound = around(slope, inverse_along(total, sp.eye(J.rows), slope, model))
        has_floats = any(prior.draws and prior.draws.term.has(sp.Float) for prior in priors)
        formula = Named(with_floats(bound) if has_floats else bound)
    else:
        total = raw(sp.MatAdd, J, own)
        namer = Namer([model.log_pdf, own, slope], model.blocks, False)
        formula = Named(around(slope, inverted(namer.define(total, "J", "F"))), namer.where)
    return ClosedForm(formula, strongest({*needs, *conditions}), {"A": -total, "B": total})


def prior_scores(prior: Prior, model: Model) -> dict[Any, sp.Expr]:
    """The slopes of one entry's log prior: in the entry, keyed VALUE, and in other parameters."""
    assert prior.draws is not None
    term = without_floats(prior.draws.term)
    return {
        key: term.diff(key) for key in (VALUE, *model.blocks) if key.is_Symbol and term.has(key)
    }


def _own_information(model: Model, priors: tuple[Prior, ...], conditions: Conditions) -> Any:
    widths = {block: 1 if block.is_Symbol else block.rows for block in model.blocks}
    cells: dict[Any, Any] = {
        (a, b): sp.ZeroMatrix(widths[a], widths[b]) for a in widths for b in widths
    }
    for prior in priors:
        if prior.draws is None:
            if prior.cov.rows != sum(widths[block] for block in prior.blocks):
                raise DerivationError(f"a formula needs a prior of the same size as {prior.name}")
            precision = (
                tidy(prior.cov.inv())
                if isinstance(prior.cov, sp.MatrixBase)
                else inverted(prior.cov)
            )
            ends = [sum(widths[b] for b in prior.blocks[:k]) for k in range(len(prior.blocks) + 1)]
            spans = dict(zip(prior.blocks, map(slice, ends, ends[1:]), strict=True))
            cells |= {
                (a, b): precision[spans[a], spans[b]] if len(spans) > 1 else precision
                for a in spans
                for b in spans
            }
            continue
        draws, scores = _exact(prior.draws), prior_scores(prior, model)
        if draws.support.turn or (
            corners(draws.term, ()) and draws.term.has(sp.Piecewise, sp.Heaviside)
        ):
            raise DerivationError("no rule says whether this prior is regular")
        try:
            moments = {
                (a, b): tidy(mean_of(scores[a] * scores[b], draws, conditions))
                for a in scores
                for b in scores
            }
        except InfiniteMoment:
            raise InfiniteMoment(str(prior.irregular(NO_INFORMATION))) from None
        for block in prior.blocks:
            n = widths[block]
            for (a, b), moment in moments.items():
                shape = (n if a == VALUE else 1, n if b == VALUE else 1)
                pattern = sp.Identity(n) if a == b == VALUE else sp.OneMatrix(*shape)
                pattern *= 1 if VALUE in (a, b) else n
                cells[block if a == VALUE else a, block if b == VALUE else b] += moment * pattern
    if all(sp.S(width).is_Integer for width in widths.values()):
        cells = {key: explicit(cell) for key, cell in cells.items()}
    return stacked([[cells[a, b] for b in widths] for a in widths])


def _exact(draws: Draws) -> Draws:
    support = draws.support.with_formulas(without_floats(draws.support.formulas))
    return Draws(without_floats(draws.term), draws.count, support, draws.is_normalised)


def _averaged(expr: Any, prior: Prior, conditions: Conditions) -> Any:
    """The mean over one prior, which passes through sums and matrices."""
    moving = [part for part in expr.args if part.has(*prior.blocks)]
    if not expr.has(*prior.blocks):
        return expr
    if isinstance(expr, sp.MatrixBase):
        return Explicit(expr.applyfunc(lambda entry: _averaged(entry, prior, conditions)))
    if isinstance(expr, sp.Add | sp.BlockMatrix) or (isinstance(expr, sp.Mul) and len(moving) == 1):
        return mapped(lambda part: _averaged(part, prior, conditions), expr)
    if isinstance(expr, sp.Mul | sp.Sum) and (
        sums := [p for p in sp.Mul.make_args(expr) if isinstance(p, sp.Sum)]
    ):
        inside = expr / sums[0] * sums[0].function
        if not (expr / sums[0]).has(*sums[0].variables):
            return sp.Sum(tidy(_averaged(inside, prior, conditions)), *sums[0].limits)
    if expr.is_Matrix or any(block.is_Matrix for block in prior.blocks):
        raise DerivationError(f"no moment rule gives the information's mean over {prior.name}")
    coordinates, draws = prior.blocks, STANDARD if prior.draws is None else _exact(prior.draws)
    if prior.draws is None:
        coordinates = sp.symbols(f"z:{prior.cov.rows}", cls=sp.Dummy, real=True)
        root = explicit(without_floats(prior.cov)).cholesky(hermitian=False)
        points = explicit(without_floats(prior.mean)) + root * sp.Matrix(coordinates)
        expr = expr.xreplace(dict(zip(prior.blocks, points, strict=True)))
    for coordinate in coordinates:
        expr = mean_of(expr.xreplace({coordinate: VALUE}), draws, conditions)
    return real_part(expr) if expr.has(sp.I) else expr
