"""The information that is left when a nuisance parameter enters a Gaussian model linearly.

Such a parameter can imitate any change within the span of some matrix A, so only what the
projector P⊥ onto the rest leaves of a slope counts. In the mean AX, that gives
Jᵢⱼ = 2c Re tr(∂ᵢAᴴ P⊥ ∂ⱼA U)/v with U = XXᴴ. In the covariance R = APAᴴ + vI, the span is that of
Ā ⊗ A, whose projector is a Kronecker product too; the same form results, with U = PAᴴR⁻¹AP for
each snapshot. The scale v of the noise is then orthogonal to the rest, known or not.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.matrices.algebra import add, joined, ones, product, split, terms
from postselect.symbolic.matrices.calculus import derivative, jacobian
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.structure import is_complex, is_hermitian
from postselect.symbolic.matrices.trees import (
    Explicit,
    applied,
    explicit,
    free,
    index,
    raw,
    replaced,
)
from postselect.symbolic.models.draws import INDEX, entry_of
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named, Namer, lowest, used, written_out
from postselect.symbolic.models.parameters import degree, entries_of, is_sized
from postselect.symbolic.models.rewriting import as_stated


class Reduced(NamedTuple):
    """The information on `interest`, with the model's other parameters unknown."""

    information: Named
    interest: tuple[Any, ...]


def without_matrix(model: Model, wanted: frozenset[Any]) -> Reduced | None:
    """For the parameters in `wanted`, where the nuisance is the X of AX or the P of APAᴴ."""
    mean, cov, params = as_stated(model)
    if free(mean) & free(cov) & set(params) or not wanted <= set(params):
        return None
    if wanted <= free(cov):
        return _in_covariance(model, cov, params, wanted)
    return _in_mean(model, mean, cov, params, wanted) if wanted <= free(mean) else None


def _in_mean(model: Model, mean: Any, cov: Any, params: Any, wanted: Any) -> Reduced | None:
    """The mean is AX."""
    names = Namer([mean, cov], params, model.complex)
    factors = mean.args
    if not isinstance(mean, sp.MatMul) or len(factors) < 2 or not factors[-2].is_Matrix:
        return None
    A, X = canonical(names.outline(joined(factors[:-1]))), factors[-1]
    is_free = X in params and not is_hermitian(X) and is_complex(X) == model.complex
    if not is_free or X in wanted or X in free(joined(factors[:-1])):
        return None
    U = product(X, names.adjoint(X))
    return _hadamard_form(names, A, U, canonical(names.outline(cov)), model.repeats)


def _in_covariance(model: Model, cov: Any, params: Any, wanted: Any) -> Reduced | None:
    """The covariance is APAᴴ + Q, where only the scale of Q may be unknown."""
    names = Namer([model.mean, cov], params, model.complex)
    parts = terms(names.outline(cov))
    for signal in (part for part in parts if isinstance(part, sp.MatMul)):
        gain, factors = signal.as_coeff_matrices()
        middle = len(factors) // 2
        if len(factors) < 3 or len(parts) < 2 or free(gain) & set(params):
            continue
        factors = tuple(factors)
        A, P = canonical(joined(factors[:middle])), factors[middle]
        is_free = P in params and is_hermitian(P) and is_complex(P) == model.complex
        if not is_free or canonical(names.adjoint(A)) != canonical(joined(factors[middle + 1 :])):
            continue
        Q = add(canonical(part) for part in parts if part != signal)
        scale, pattern = split(Q)
        inside, scaling, shaping = (
            free(written_out(part, names.where)) & set(params)
            for part in (A, scale, sp.Tuple(*pattern))
        )
        if shaping or P in inside | scaling or inside & scaling or not wanted <= inside:
            return None
        A = names.define(A, "A", "V")
        R = names.define(raw(sp.MatAdd, product(gain, A, P, names.adjoint(A)), Q), "R", "C")
        U = joined((P, names.adjoint(A), sp.Inverse(R), A, P))
        return _hadamard_form(names, A, U, Q, model.data.cols * gain**2, (product(gain, P),))
    return None


def _hadamard_form(
    names: Namer, A: Any, U: Any, noise: Any, copies: Any, powers: tuple[Any, ...] = ()
) -> Reduced | None:
    """Where each slope of A is one column of D, the traces are the entries of (DᴴP⊥D) ⊙ Uᵀ."""
    A = names.define(A, "A", "V")
    interest = tuple(b for b in names.blocks if b in free(written_out(A, names.where)))
    groups = _column_slopes(A, names, interest)
    if not groups or any(map(is_complex, interest)):
        return None
    weight, projector, positive = _projector(names, A, noise)
    U = names.define(U, "U", "W")
    labels = ["D"] if len(groups) == 1 else [f"D_{k + 1}" for k in range(len(groups))]
    slopes = [names.define(D, label) for (D, _), label in zip(groups, labels, strict=True)]

    def block(g: int, h: int) -> Any:
        form = joined((names.adjoint(slopes[g]), projector, slopes[h]))
        cell = names.real_part(raw(sp.HadamardProduct, form, raw(sp.Transpose, U)))
        left, right = (split(groups[k][1])[1] for k in (g, h))
        return joined((*(raw(sp.Transpose, F) for F in left), cell, *right))

    span = range(len(groups))
    J = sp.BlockMatrix([[block(g, h) for h in span] for g in span]) if span[1:] else block(0, 0)
    return Reduced(_named(copies * weight, J, names, positive, powers), interest)


def _column_slopes(A: Any, names: Namer, interest: Any) -> list[tuple[Any, Any]] | None:
    """Pairs (D, F): the slope of A by a group's parameter i is D with its columns times F[:, i]."""
    value = written_out(A, names.where)
    if isinstance(value, Explicit):
        return _explicit_slopes(value, interest)
    found = []
    for block in interest:
        if block.is_Symbol:
            found.append((derivative(value, block, complex=False), ones(A.cols, sp.S.One)))
        elif (D := _own_column_slopes(A, names, block)) is not None:
            found.append((D, sp.Identity(A.cols)))
        else:
            return None
    return found


def _own_column_slopes(A: Any, names: Namer, vector: Any) -> Any:
    """[∂a₁/∂θ₁, ∂a₂/∂θ₂, …], if column k of A holds only entry k of θ."""
    value = names.where.get(A, A)
    if vector.shape != (A.cols, 1):
        return None
    if isinstance(value, sp.MatMul):
        # Whatever multiplies from the left, such as a coupling matrix, keeps the columns apart.
        *left, last = value.args
        is_fixed = vector not in free(written_out(sp.Tuple(*left), names.where))
        D = _own_column_slopes(last, names, vector) if is_fixed and last.is_Matrix else None
        return None if D is None else joined((*left, names.define(D, "G", "H")))
    if not isinstance(value, sp.FunctionMatrix):
        return None
    i, k = index(A.rows), index(A.cols)
    own, angle = raw(MatrixElement, vector, k, sp.S.Zero), sp.Dummy(real=True)
    entry = replaced(canonical(applied(value.lamda, i, k)), {own: angle})
    if vector in free(entry):
        return None
    # The indices keep the user's letters.
    letters = dict(zip((i, k), value.lamda.variables, strict=True))
    slope = replaced(derivative(entry, angle), {angle: own})
    slope = replaced(slope, {old: new for old, new in letters.items() if old != 0})
    return raw(sp.FunctionMatrix, *A.shape, raw(sp.Lambda, value.lamda.signature, slope))


def _explicit_slopes(A: Any, interest: Any) -> list[tuple[Any, Any]] | None:
    """Neighbouring parameters share one D while they move different columns."""
    if not all(map(is_sized, interest)):
        return None
    groups: list[list[dict[int, Any]]] = []
    for item in entries_of(interest):
        held = [k for k in range(A.cols) if free(item) <= free(A[:, k])]
        moved = {k: [derivative(entry, item, complex=False) for entry in A[:, k]] for k in held}
        moved = {k: column for k, column in moved.items() if any(entry != 0 for entry in column)}
        if not groups or any(other.keys() & moved.keys() for other in groups[-1]):
            groups.append([])
        groups[-1].append(moved)
    found = []
    for group in groups:
        columns = {k: column for moved in group for k, column in moved.items()}
        D = Explicit(*A.shape, lambda m, k, c=columns: c[k][m] if k in c else 0)
        F = explicit(A.cols, len(group), (int(k in m) for k in range(A.cols) for m in group))
        found.append((D, sp.Identity(A.cols) if sp.eye(A.cols) == F else F))
    return found


def without_columns(model: Model, wanted: frozenset[Any]) -> Reduced | None:
    """For one column of means, with the Jacobians D and, by the nuisance, A: J = 2c Re DᴴP⊥D/v."""
    mean, cov, params = as_stated(model)
    if free(mean) & free(cov) & set(params) or not wanted <= free(mean) & set(params):
        return None
    linear: list[Any] = []
    held = [block for block in params if block in free(mean)]
    for block in held:
        is_free = block not in wanted and is_complex(block) == model.complex
        linear += [block] * (is_free and degree(mean, [*linear, block]) == 1)
    interest = tuple(block for block in held if block not in linear)
    is_flat = mean.cols == 1 and all(block.is_Symbol or block.cols == 1 for block in held)
    if not linear or not is_flat or any(map(is_complex, interest)):
        return None
    names = Namer([mean, cov], params, model.complex)
    i = sp.Symbol(names.letter(*"nmk" if model.complex else "ikn"), integer=True)
    A = names.define(_jacobian(mean, linear, i, model.complex), "A", "V")
    weight, projector, positive = _projector(names, A, canonical(names.outline(cov)))
    D = names.define(_jacobian(mean, interest, i, False), "D", "G")
    J = names.real_part(joined((names.adjoint(D), projector, D)))
    formula = _named(model.repeats * weight, J, names, positive)
    shown = {sp.Symbol("J"): formula.expr, **dict(reversed(formula.where.items()))}
    return Reduced(replace(formula, shown=names.with_distances(shown, i)), interest)


def _jacobian(mean: Any, blocks: Any, i: sp.Symbol, complex: bool) -> Any:
    """With each entry in lowest terms, if the mean is given by its entries."""
    entry: Any = entry_of(mean)
    if not all(map(is_sized, blocks)) or not (isinstance(mean, Explicit) or entry is not None):
        return jacobian(mean, blocks, complex=complex)
    rows = [
        [lowest(derivative(part, item, complex=complex)) for item in entries_of(blocks)]
        for part in (mean if isinstance(mean, Explicit) else [entry.xreplace({INDEX: i})])
    ]
    if isinstance(mean, Explicit):
        return Explicit(rows)
    columns = [sp.FunctionMatrix(mean.rows, 1, sp.Lambda((i, sp.Dummy()), e)) for e in rows[0]]
    return sp.BlockMatrix([columns]) if columns[1:] else columns[0]


def _projector(names: Namer, A: Any, noise: Any) -> tuple[sp.Expr, Any, tuple[Any, ...]]:
    """2c/v, P⊥ (weighted, if the noise v·Q is not white), and what must be positive."""
    variance, pattern = split(noise)
    Q = names.define(joined(pattern), "Q", "Sigma") if pattern else sp.Identity(A.rows)
    white = canonical(sp.Inverse(Q))
    gram = product(names.adjoint(A), white, A)
    inside = product(-1, white, A, sp.Inverse(gram), names.adjoint(A), white)
    projector = names.define(raw(sp.MatAdd, white, inside), "P_perp", "Pi")
    return (1 + names.complex) / variance, projector, (variance, Q)[: 1 + bool(pattern)]


def _named(scale: Any, J: Any, names: Namer, positive: Any, nonnegative: Any = ()) -> Named:
    factors = J.args if isinstance(J, sp.MatMul) else (J,)
    J = J if scale == 1 else joined((scale, *factors))
    return Named(J, used(names.where, J), None, positive, nonnegative)
