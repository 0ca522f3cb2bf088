"""Bounds under equality constraints, and on the functions that a singular model can estimate."""

from typing import Any

import numpy as np
import sympy as sp

from postselect.symbolic.bounds.closed_form import (
    ClosedForm,
    around,
    explicit,
    information,
    inverse_along,
    inverted,
    names_of,
    plain,
    slope_of,
)
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.algebra import joined
from postselect.symbolic.matrices.operators import vec
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import Explicit, as_expression, raw
from postselect.symbolic.models.closed_forms import real_part, tidy
from postselect.symbolic.models.floats import with_floats, without_floats
from postselect.symbolic.models.information import stacked
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer
from postselect.symbolic.models.parameters import degree, named_symbols
from postselect.symbolic.models.rewriting import rewritten

Constraints = tuple[Any, ...]
"""Real columns that are zero. One that is explicit has one entry."""


def as_constraints(given: Any, model: Model) -> Constraints:
    """From expressions that are zero, equations, or matrices of either."""
    if given is None:
        return ()
    if isinstance(given, list | tuple | set | np.ndarray):
        return tuple(g for item in given for g in as_constraints(item, model))
    if isinstance(given, sp.Eq):
        given = given.lhs - given.rhs
    if isinstance(given, bool | sp.logic.boolalg.Boolean) and not isinstance(given, sp.Symbol):
        raise InputError(
            f"a constraint must be an expression that is zero, or sp.Eq(left, right), not {given}; "
            "an inequality that holds strictly does not change the bound"
        )
    g = as_expression(given, "constraints").xreplace(dict(model.forms))
    if not named_symbols(g) & set(model.blocks):
        raise InputError(
            f"the constraint {given} must depend on the parameters {list(model.blocks)}"
        )
    parts = [real_part(g), real_part(-sp.I * g)] if is_complex(g) else [g]
    found = []
    for part in parts:
        if part.is_Matrix and not isinstance(part, sp.MatrixBase):
            found += [part if part.cols == 1 else vec(part)] * (not part.is_ZeroMatrix)
        else:
            entries = part if part.is_Matrix else [part]
            found += [Explicit([entry]) for entry in entries if entry != 0]
    return tuple(dict.fromkeys(found))


def constrained(
    model: Model, truth: Model | None, of: Any, constraints: Constraints, large_n: bool
) -> ClosedForm:
    """With `large_n`, the sums that oscillate are dropped from the information."""
    if truth is None:
        J, conditions = information(model, None, large_n), plain("conditions", model)
        return ClosedForm(_projected(J, None, of, constraints, model), conditions)
    if not constraints:
        raise DerivationError("A is singular, so the pseudo-true vector is not unique")
    is_linear = model.is_linear_gaussian and all(degree(g, model.blocks) <= 1 for g in constraints)
    if is_linear and not all(block.is_Symbol for block in model.blocks):
        return _linear(model, truth, of, constraints, large_n)
    return _eliminated(model, truth, of, constraints, large_n)


def _projected(J: Any, B: Any, of: Any, constraints: Constraints, model: Model) -> Named:
    """D P Dᵀ, or D P B P Dᵀ, where P is the inverse of J along the constraints."""
    slope = slope_of(of, model)
    slopes = [slope_of(g, model) for g in constraints]
    is_listed = all(sp.S(size).is_Integer for G in (J, *slopes) for size in G.shape)
    if is_listed and isinstance(J, sp.MatrixBase) and J.rows <= 6:
        slope, G = explicit(slope), sp.Matrix.vstack(sp.zeros(0, J.rows), *map(explicit, slopes))
        P = inverse_along(J, _tangents(G, constraints, model), slope, model)
        bound = around(slope, P if B is None else P * explicit(B) * P)
        return Named(with_floats(bound) if G.has(sp.Float) else bound)
    if not constraints:
        raise DerivationError("a singular matrix is inverted only for up to six parameters")
    namer = Namer([model.log_pdf, *constraints, slope], model.blocks, False)
    G = stacked([[G] for G in slopes])
    if isinstance(G, sp.MatrixBase):
        G = G[list(G.T.rref(simplify=sp.cancel)[1]), :]
    J, G = namer.define(J, "J", "F"), namer.define(G, "G", "C")
    # Adding GᵀG changes nothing along the constraints, and mends a J that is singular across them.
    gram = joined((raw(sp.Transpose, G), G))
    K = namer.define(raw(sp.MatAdd, J, joined((sp.Trace(J) / sp.Trace(gram), gram))), "K", "L")
    gain = joined((inverted(K), raw(sp.Transpose, G)))
    loss = joined((-sp.S.One, gain, inverted(joined((G, gain))), G, inverted(K)))
    P = namer.define(raw(sp.MatAdd, inverted(K), loss), "P", "Q")
    return Named(around(slope, P if B is None else joined((P, B, P))), namer.where)


def _tangents(G: Any, constraints: Constraints, model: Model) -> Any:
    """Columns that span the null space of the constraints' Jacobian, with no denominators."""
    G = without_floats(Explicit(G))
    rows = G[list(G.T.rref(simplify=sp.cancel)[1]), :] if G.rows else G
    equations = [without_floats(e) for g in constraints for e in explicit(g)]
    unknowns = names_of(model)
    is_curved = rows.has(*unknowns) and all(e.is_polynomial(*unknowns) for e in equations)
    if rows.rows > 1 and is_curved:
        ideal = sp.groebner(equations, *unknowns, order="grevlex")
        if ideal.contains((rows * rows.T).det().expand()):
            raise DerivationError("the constraints repeat each other wherever they hold")
    columns = [tidy(column) for column in rows.nullspace(simplify=sp.cancel)]
    cleared = [tidy(column * sp.lcm([sp.denom(e) for e in column])) for column in columns]
    return sp.Matrix.hstack(sp.zeros(G.cols, 0), *cleared)


def _linear(
    model: Model, truth: Model, of: Any, constraints: Constraints, large_n: bool
) -> ClosedForm:
    """A linear model under linear constraints, where A and B are the same at every θ."""
    if of is not None and degree(of, model.blocks) > 1:
        raise DerivationError("the constrained pseudo-true vector has no closed form here")
    J, B = information(model, None, large_n), information(model, truth, large_n)
    unknown = {
        "pseudo_true": DerivationError("the constrained pseudo-true vector has no formula here")
    }
    return ClosedForm(
        _projected(J, B, of, constraints, model), plain("conditions", model, truth), unknown
    )


def _eliminated(
    model: Model, truth: Model, of: Any, constraints: Constraints, large_n: bool
) -> ClosedForm:
    """The plain MCRB of the parameters that are left when each constraint is solved for one."""
    solved: dict[Any, Any] = {}
    for g in (entry for column in constraints for entry in explicit(column)):
        if (g := tidy(without_floats(g).xreplace(solved))) == 0:
            continue
        linear = [
            b for b in model.blocks if b.is_Symbol and g.has(b) and not g.diff(b).has(*model.blocks)
        ]
        if not linear:
            raise DerivationError("the constrained pseudo-true vector has no closed form here")
        root = {linear[-1]: tidy(linear[-1] - g / g.diff(linear[-1]))}
        solved = {key: value.xreplace(root) for key, value in solved.items()} | root

    def reduced(model: Model) -> Model:
        blocks = tuple(block for block in model.blocks if block not in solved)
        return rewritten(model, lambda e: e.xreplace(solved), reduced).changed(blocks=blocks)

    free, theta = reduced(model), explicit(stacked([[b] for b in model.blocks])).xreplace(solved)
    if not free.blocks:
        raise DerivationError("the constraints leave no parameter free")
    of = theta if of is None else of.xreplace(solved)
    best = dict(zip(names_of(free), explicit(plain("pseudo_true", free, truth)), strict=True))
    name = "large_n" if large_n else "matrix"
    parts = {"pseudo_true": tidy(theta.xreplace(best))}
    return ClosedForm(Named(plain(name, free, truth, of)), plain("conditions", free, truth), parts)
