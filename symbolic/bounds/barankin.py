"""Test points, and the Barankin bound at given ones as a formula."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from postselect.symbolic.bounds.closed_form import ClosedForm, explicit, inverted, plain, slope_of
from postselect.symbolic.errors import DerivationError, InputError, LimitError
from postselect.symbolic.matrices.algebra import joined
from postselect.symbolic.matrices.calculus import gradient
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.trees import Explicit, as_square, raw
from postselect.symbolic.models.closed_forms import real_part, summed, tidy
from postselect.symbolic.models.draws import entry_of
from postselect.symbolic.models.expectations import Conditions, mean_of
from postselect.symbolic.models.floats import with_floats, without_floats
from postselect.symbolic.models.gaussian_information import as_gaussian
from postselect.symbolic.models.information import stacked
from postselect.symbolic.models.log_densities import as_matrix
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer

Offset = tuple[Any, ...]
"""From the true θ to a test point, with an entry for each block of the parameters."""

MOST_POINTS = 1000
MOST_WRITTEN_OUT = 8


def as_offsets(given: Any, model: Model) -> tuple[Offset, ...]:
    """Each point is a dict by parameter, a sequence in θ's order, or one number for a scalar θ."""
    is_one = isinstance(given, Mapping | sp.Expr) or np.ndim(np.asarray(given, object)) == 0
    points = [given] if is_one and not isinstance(given, sp.MatrixBase) else list(given)
    if not points:
        raise InputError("test_points is empty; leave it out for the best single one")
    if len(points) > MOST_POINTS:
        raise LimitError(
            f"there are {len(points):,} test points, past the limit of {MOST_POINTS:,}"
        )
    return tuple(dict.fromkeys(_offset(point, model.blocks) for point in points))


def _offset(point: Any, blocks: tuple[Any, ...]) -> Offset:
    widths = [1 if block.is_Symbol else block.rows for block in blocks]
    if not isinstance(point, Mapping):
        entries = as_matrix(point, "test_points")
        if len(blocks) == 1 and (blocks[0].is_Matrix or not entries.is_Matrix):
            point = {blocks[0]: entries}
        elif isinstance(entries, sp.MatrixBase) and len(entries) == sum(widths):
            ends = np.cumsum(widths, dtype=int)
            point = {
                b: entries[end - n : end] for b, n, end in zip(blocks, widths, ends, strict=True)
            }
        else:
            raise InputError(
                f"a test point must have an offset for each of {list(blocks)}, or be a dict such "
                f"as {{{blocks[-1]}: 0.5}}; give a list of such points"
            )
    known = {name: block for block in blocks for name in (block, block.name)}
    found = {
        block: sp.S.Zero if block.is_Symbol else sp.ZeroMatrix(block.rows, 1) for block in blocks
    }
    for key, value in point.items():
        if key not in known:
            raise InputError(f"test_points names {key}, but the real parameters are {list(blocks)}")
        block, value = known[key], as_matrix(value, "test_points")
        if block.is_Symbol and value.is_Matrix and value.shape == (1, 1):
            value = value[0, 0]
        if bool(value.is_Matrix) != bool(block.is_Matrix) or value.has(sp.I):
            kind = "number" if block.is_Symbol else "vector"
            raise InputError(f"a test point's offset in {key} must be one real {kind}")
        found[block] = value
    return tuple(found.values())


@lru_cache(maxsize=128)
def has_crb(model: Model) -> bool:
    try:
        model.require_regular()
    except DerivationError:
        return False
    return True


def barankin(model: Model, of: Any, offsets: tuple[Offset, ...]) -> ClosedForm:
    """With ℓ = log E[LᵢLⱼ] named. Rows are scaled by exp(−ℓ/2), so that nothing overflows."""
    if len(offsets) > MOST_WRITTEN_OUT:
        raise DerivationError(f"more than {MOST_WRITTEN_OUT} test points are too many to write out")
    if not has_crb(model):
        raise DerivationError("no moment rule covers a support that moves")
    stated, model = model, (as_gaussian(model) or model).exact()
    if any(
        b.is_Matrix and b.shape != h.shape
        for point in offsets
        for b, h in zip(model.blocks, point, strict=True)
    ):
        raise DerivationError("a formula needs offsets of the parameters' own size")
    moves = [
        {b: b + without_floats(h) for b, h in zip(model.blocks, point, strict=True)}
        for point in offsets
    ]
    g = stacked([[block] for block in model.blocks]) if of is None else of
    conditions: Conditions = set()
    namer, span = (
        Namer(
            [model.log_pdf, g, sp.Tuple(*map(sp.Tuple, *zip(*offsets, strict=True)))],
            model.blocks,
            False,
        ),
        range(len(moves)),
    )
    logs = {}
    for i, j in ((i, j) for i, j in product(span, span) if i <= j):
        name = sp.Symbol(namer.letter("ell" + f"_{i + 1}{j + 1}" * (len(span) > 1)), real=True)
        namer.where[name] = with_floats(log_moment(model, moves[i], moves[j], conditions))
        logs[i, j] = logs[j, i] = name
        if i == j and namer.where[name] == 0:
            raise DerivationError("a test point gives the same distribution as θ")
    scale = sp.diag(*(sp.exp(-logs[k, k] / 2) for k in span))
    R = Explicit(
        len(span),
        len(span),
        lambda i, j: sp.exp(logs[i, j] - (logs[i, i] + logs[j, j]) / 2) - scale[i, i] * scale[j, j],
    )
    change = (
        with_floats(
            tidy(sp.Matrix.hstack(*(explicit(g.xreplace(move)) - explicit(g) for move in moves)))
        )
        * scale
    )
    crb = as_square(plain("matrix", stated, None, of))
    if g.rows > 1:
        means = sp.Matrix.hstack(*(_mean_score(model, move) for move in moves))
        cross = namer.define(Explicit(with_floats(means) * scale), "G", "M")
        gain = joined((inverted(namer.define(plain("B", stated), "J", "F")), cross))
        slope = [] if of is None else [slope_of(of, model)]
        R = raw(sp.MatAdd, R, joined((-sp.S.One, raw(sp.Transpose, cross), gain)))
        change = raw(sp.MatAdd, Explicit(change), joined((-sp.S.One, *slope, gain)))
    if g.rows == 1 and len(span) == 1:
        bound = Explicit(
            [
                sp.Max(
                    (change[0] / scale[0]) ** 2 / (sp.exp(logs[0, 0]) - 1),
                    crb[0, 0],
                    evaluate=False,
                )
            ]
        )
    else:
        R, change = namer.define(R, "R", "S"), namer.define(sp.sympify(change), "D", "E")
        extra = joined((change, inverted(R), raw(sp.Transpose, change)))
        bound = (
            raw(sp.MatAdd, crb, extra)
            if g.rows > 1
            else Explicit([sp.Max(raw(sp.Trace, extra), crb[0, 0], evaluate=False)])
        )
    needs = [*plain("conditions", stated), *map(with_floats, sp.ordered(conditions - {sp.true}))]
    if sp.false in needs:
        raise DerivationError("a test point's likelihood ratio has an infinite variance")
    return ClosedForm(Named(bound, namer.where), needs)


def log_moment(
    model: Model, one: Mapping[Any, Any], other: Mapping[Any, Any], conditions: Conditions
) -> sp.Expr:
    """log E[L₁L₂], where the test points are substitutions for the parameters."""
    if model.draws is not None:
        term = model.draws.term
        ratios = sp.exp(term.xreplace(one) + term.xreplace(other) - 2 * term)
        moment = tidy(mean_of(ratios, model.draws, conditions))
        return summed(tidy(_logarithm(moment)), model.draws.count)
    if model.mean is None:
        raise DerivationError("no moment rule covers dependent data that are not Gaussian")
    half, (rows, columns), entry = (
        1 if model.complex else sp.S.Half,
        model.data.shape,
        entry_of(model.mean),
    )
    is_by_entry = entry is not None and model.variance is not None
    mean: Any = entry if is_by_entry else model.mean
    d1, d2 = (mean.xreplace(move) - mean for move in (one, other))

    def form(left: Any, right: Any) -> sp.Expr:
        """Re leftᴴC⁻¹·right, over all the columns."""
        if is_by_entry:
            square = real_part(sp.conjugate(left) * right) if model.complex else left * right
            return columns * summed(square, rows) / model.variance
        weighted = (sp.Adjoint if model.complex else sp.Transpose)(left), inverted(model.cov), right
        total = sp.Trace(sp.MatMul(*weighted)) * (columns if mean.cols == 1 else 1)
        return real_part(canonical(total)) if model.complex else canonical(total)

    if not model.cov.has(*model.blocks):
        return tidy(2 * half * form(d1, d2))
    if model.variance is not None:
        e1, e2 = (tidy(model.variance.xreplace(move) / model.variance - 1) for move in (one, other))
        conditions.add(e1 * e2 < 1)
        forms = 2 * form(d1, d2) + e2 * form(d1, d1) + e1 * form(d2, d2)
        return half * (tidy(forms / (1 - e1 * e2)) - rows * columns * sp.log(1 - e1 * e2))
    raise DerivationError("whether the moments exist for a covariance that moves has no formula")


def _logarithm(moment: sp.Expr) -> sp.Expr:
    """Of a positive product, with its exponentials taken out."""
    factors = [f for f in sp.Mul.make_args(moment) if isinstance(f, sp.exp)]
    return sp.Add(*(f.exp for f in factors)) + sp.log(moment / sp.Mul(*factors))


def _mean_score(model: Model, move: Mapping[Any, Any]) -> Any:
    """Under a test point. It is the slope of log E[L₁L₂] as the second point leaves θ."""
    if not all(block.is_Symbol for block in model.blocks):
        raise DerivationError("for several functions, a formula needs scalar parameters")
    steps = {block: sp.Dummy(real=True) for block in model.blocks}
    other = {block: block + step for block, step in steps.items()}
    moment, still = log_moment(model, move, other, set()), dict.fromkeys(steps.values(), sp.S.Zero)
    return Explicit([tidy(gradient(moment, step).xreplace(still)) for step in steps.values()])
