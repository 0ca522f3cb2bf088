"""A log-density that the user wrote as a sum over observations."""

from typing import Any

import sympy as sp

from postselect.symbolic.matrices.trees import SERIES, children, nested
from postselect.symbolic.models.draws import INDEX, VALUE, free_indices
from postselect.symbolic.models.parameters import named_symbols


def counted_from_zero(log_pdf: sp.Expr, data: Any) -> sp.Expr:
    """Arrays start at 0, so where the data run from x[1], an indexed x[i] is entry i − 1."""
    sums = log_pdf.atoms(*SERIES)
    if not sums or isinstance(data, sp.MatrixSymbol):
        return log_pdf
    ends = _reached(log_pdf, 1) + _reached(log_pdf, 2)
    own = [end for end in ends if end.base == data] or ends
    indices = {k for end in own for k in end.indices}
    # A sum that stops at N − 1 in an array of length N has merely skipped its first entry.
    lengths = {n for end in own for n in end.base.shape or ()}
    if 0 in indices or 1 not in indices or (lengths and not lengths & indices):
        return log_pdf
    from_zero = {(end.base, axis) for end in ends for axis, k in enumerate(end.indices) if k == 0}
    draws = free_indices(log_pdf) - named_symbols(*(total.limits for total in sums))

    def shifted(entry: sp.Indexed) -> sp.Indexed:
        places = enumerate(entry.indices)
        return entry.base[
            tuple(
                k if (entry.base, axis) in from_zero or k.has(*draws) else k - 1
                for axis, k in places
            )
        ]

    return log_pdf.xreplace({entry: shifted(entry) for entry in log_pdf.atoms(sp.Indexed)})


def _reached(expr: sp.Basic, side: int) -> list[sp.Indexed]:
    """The array entries in `expr`, with each sum at its first (1) or last (2) term."""
    if isinstance(expr, SERIES):
        limit = expr.limits[-1]
        return [
            entry.xreplace({limit[0]: limit[side]}) for entry in _reached(nested(expr)[0], side)
        ]
    if isinstance(expr, sp.Indexed):
        return [expr]
    return [entry for part in children(expr) for entry in _reached(part, side)]


def split_log_pdf(log_pdf: sp.Expr, data: Any, size: Any) -> tuple[sp.Expr, sp.Expr, bool] | None:
    """The term, count and `is_shared_out` of a sum over single entries of `data`."""
    if isinstance(data, sp.MatrixBase) or not log_pdf.has(sp.Sum):
        if not sp.S(size or sp.oo).is_Integer or log_pdf.has(sp.Sum):
            return None
        entries = [data[k] for k in range(size)]
        terms = dict.fromkeys(entries, sp.S.Zero)
        for part in sp.Add.make_args(sp.expand_mul(log_pdf, deep=False)):
            held = [entry for entry in entries if part.has(entry)] or entries
            if len(held) > 1 and part.has(*entries):
                return None
            for entry in held:
                terms[entry] += part.xreplace({entry: VALUE}) / len(held)
        cases = [(term, sp.Eq(INDEX, k)) for k, term in enumerate(terms.values())]
        term = sp.Piecewise(*cases[:-1], (cases[-1][0], True))
        if isinstance(data, sp.MatrixSymbol) and term.has(data):
            return None
        return term, size, term.has(INDEX)
    term, constant, counts = sp.S.Zero, sp.S.Zero, set()
    for part in sp.Add.make_args(sp.expand_mul(log_pdf, deep=False)):
        factor, total = part.as_independent(data, as_Add=False)
        if not part.has(data):
            constant += part
        elif isinstance(total, sp.Sum) and len(total.limits) == 1:
            index, first, last = total.limits[0]
            entry = data[index - first, 0] if data.is_Matrix else data[index - first]
            term += factor * total.function.xreplace({entry: VALUE, index: INDEX + first})
            counts.add(last - first + 1)
        else:
            return None
    if len(counts) != 1 or term.has(data):
        return None
    count = counts.pop()
    for total in constant.atoms(sp.Sum):
        index, first, last = total.limits[0]
        weight = sp.expand_mul(constant, deep=False).coeff(total)
        if len(total.limits) == 1 and last - first + 1 == count:
            term += weight * total.function.xreplace({index: INDEX + first})
            constant = sp.expand_mul(constant - weight * total, deep=False)
    share = sp.expand_mul(constant / count, deep=False)
    # A multiple of a symbolic count is the same for each draw, whatever their number.
    is_even = not (count.is_number or share.has(*count.free_symbols, sp.Indexed, sp.MatrixExpr))
    return term + share, count, term.has(INDEX) and not (is_even or share.is_number)
