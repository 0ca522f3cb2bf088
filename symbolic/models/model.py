"""A statistical model: a log-density, its data and its parameters."""

import dataclasses
import zlib
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.matrices.calculus import gradient, hessian
from postselect.symbolic.matrices.structure import is_complex, positive_definite
from postselect.symbolic.matrices.trees import as_expression, holds
from postselect.symbolic.models.corners import score_jumps
from postselect.symbolic.models.draws import (
    INDEX,
    VALUE,
    Draws,
    Support,
    as_support,
    by_entry,
    constant,
    entry_of,
    free_indices,
    per_draw,
)
from postselect.symbolic.models.floats import exact_density, without_floats
from postselect.symbolic.models.log_densities import (
    as_count,
    as_matrix,
    as_scalar,
    gaussian_fields,
    independent_fields,
    normal_term,
    repeated_fields,
    require_symmetric,
    variance_of,
)
from postselect.symbolic.models.parameters import (
    Part,
    as_symbols,
    by_block,
    degree,
    named_symbols,
)
from postselect.symbolic.models.rewriting import in_real_parts, rewritten
from postselect.symbolic.models.sums import counted_from_zero, split_log_pdf
from postselect.symbolic.models.variables import log_density, split_logs

LARGEST_WRITTEN_OUT = 400
"""A numeric covariance with more entries than this is held as a named constant."""


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Model:
    """A family of distributions, from any log-density; see also `gaussian` and `iid`.

    `data` is a Symbol, a list of them, a MatrixSymbol or an IndexedBase. `params` is a Symbol, a
    list or Matrix of them, a MatrixSymbol, or a list that mixes the two.

    n: how many independent draws (or `snapshots`) `log_pdf` is one of.
    covariates: symbols that change from draw to draw, as a list or as {symbol: values}.
    index: a symbol that counts the draws from 0.
    support: of one entry of the data: (low, high), a SymPy set such as S.Naturals0, or values.
    sampler: sampler(theta, count, rng) gives (count, N) data.
    start, bounds: {parameter: value} and {parameter: (low, high)}, which guide maximisation.
    """

    log_pdf: sp.Expr
    data: Any
    blocks: tuple[Any, ...]
    """The parameters in order: Symbols and MatrixSymbols."""
    draws: Draws | None = None
    support: Support = Support()
    mean: Any = None
    cov: Any = None
    variance: sp.Expr | None = None
    """The one variance of a Gaussian model whose covariance is a multiple of the identity."""
    complex: bool = False
    repeats: sp.Expr = sp.S.One
    """How many independent copies of `single` the data hold."""
    single: "Model | None" = None
    constants: tuple[tuple[sp.Basic, tuple[int, ...], str, bytes], ...] = ()
    parts: tuple[Part, ...] = ()
    """The real blocks that stand for complex and matrix parameters."""
    forms: tuple[tuple[Any, Any], ...] = ()
    """Each of those parameters, and its formula in the blocks."""
    sampler: Callable[..., Any] | None = None
    start: tuple[tuple[sp.Basic, Any], ...] = ()
    bounds: tuple[tuple[sp.Basic, Any], ...] = ()

    def __init__(
        self,
        log_pdf: Any,
        data: Any,
        params: Any,
        *,
        n: Any = None,
        snapshots: Any = None,
        covariates: Any = (),
        index: Any = None,
        support: Any = None,
        **options: Any,
    ) -> None:
        log_pdf, count = (
            split_logs(as_scalar(as_expression(log_pdf, "log_pdf"))),
            as_count(n, snapshots),
        )
        if isinstance(data, list | tuple | sp.MatrixBase):
            entries = as_symbols(data, "data")
            data = entries[0] if len(entries) == 1 else sp.ImmutableMatrix(entries)
        elif not isinstance(data, sp.Symbol | sp.MatrixSymbol | sp.IndexedBase):
            raise InputError("data must be a Symbol, a list of them, a MatrixSymbol or IndexedBase")
        first = data[0] if isinstance(data, sp.MatrixBase) else data
        if support is None and not log_pdf.has(first):
            raise InputError(f"log_pdf does not contain the data {first}; use the same symbol")
        log_pdf, support = counted_from_zero(log_pdf, data), as_support(support, first)
        lone = [entry for entry in log_pdf.atoms(sp.Indexed) if entry.base == data]
        if len(lone) == 1 and free_indices(log_pdf) & set(lone[0].indices):
            log_pdf, index = log_pdf.xreplace({lone[0]: data.label}), lone[0].indices[0]
            count, data = (data.shape[0] if count is None and data.shape else count), data.label
        if isinstance(data, sp.Symbol):
            if is_complex(data) and count is not None:
                raise InputError(
                    f"{data} is complex; use Model.gaussian(..., complex=True), or a log-density "
                    "of the real and imaginary parts"
                )
            term = split_logs(log_pdf.xreplace({data: VALUE}))
            fields = independent_fields(term, count, support, data.name, covariates, index)
            if count is None and not fields["draws"].term.has(INDEX):
                fields.update(log_pdf=log_pdf, data=data)
        else:
            if covariates or index is not None:
                raise InputError("covariates and index need the log-density of one scalar Symbol")
            split = split_log_pdf(log_pdf, data, data.shape[0] if data.shape else None)
            draws = split and Draws(split[0], split[1], support, is_shared_out=split[2])
            fields = {"log_pdf": log_pdf, "data": data, "draws": draws, "support": support}
            if count not in (None, 1):
                fields = repeated_fields(_build(fields, params), count)
        self.__dict__.update(_build(fields, params, **options).__dict__)

    @staticmethod
    def gaussian(
        mean: Any,
        cov: Any,
        params: Any,
        complex: bool = False,
        *,
        snapshots: Any = None,
        n: Any = None,
        covariates: Any = (),
        index: Any = None,
        **options: Any,
    ) -> "Model":
        """x ~ N(mean, cov), or circular CN(mean, cov), where `cov` is a matrix or one variance.

        The data's columns are independent `snapshots`; `mean` has one column, or one for each.
        A scalar mean describes one of `n` observations, and may hold `covariates` and `index`.
        """
        mean, count = as_matrix(mean, "mean"), as_count(n, snapshots)
        constants: list[Any] = []
        if isinstance(cov, np.ndarray) and cov.size > LARGEST_WRITTEN_OUT and cov.dtype != object:
            name = f"C{zlib.crc32(cov.tobytes()) % 10**6}"
            constants = [constant(positive_definite(name, len(cov), complex=complex), cov)]
            cov = constants[0][0]
        cov = as_matrix(cov, "cov")
        variance = variance_of(cov)
        if mean.is_Matrix and mean.shape == (1, 1) and count is not None:
            mean = mean[0, 0]
        if not mean.is_Matrix and variance is not None and cov.is_Matrix and cov.rows != 1:
            # A multiple of the identity says how long one vector is, as any other matrix does.
            if not (covariates or index is not None or free_indices(mean)):
                mean = by_entry(mean, cov.rows)
            elif count in (None, cov.rows):
                count = sp.S(cov.rows)
            else:
                raise InputError(f"cov has {cov.rows} rows, but there are {count} observations")
        if not mean.is_Matrix and variance is not None:
            (mean, variance), count, found = per_draw(
                sp.Tuple(mean, variance), count, covariates, index
            )
            constants += found
            mean, count = by_entry(mean, count), None
            if variance.has(INDEX):
                if complex:
                    raise InputError("give a variance that changes between draws as a matrix")
                term = normal_term(entry_of(mean), variance)
                fields = independent_fields(term, mean.rows, Support(), "x", (), None)
                fields["draws"] = dataclasses.replace(fields["draws"], is_normalised=True)
                return _build({**fields, "constants": tuple(constants)}, params, **options)
        elif covariates or index is not None:
            raise InputError("covariates and index need a scalar mean and variance")
        elif not mean.is_Matrix:
            mean = by_entry(mean, cov.rows)
        if variance is None and cov.shape == (mean.rows, 1):
            cov = sp.ImmutableMatrix(sp.diag(*cov))
        if cov.is_Matrix and cov.shape not in ((mean.rows,) * 2, (1, 1)):
            raise InputError(f"cov is {cov.shape}, but the mean has {mean.rows} rows")
        if variance is not None and variance.is_positive is False:
            raise InputError(f"cov must be a positive variance, not {variance}")
        if not complex and (is_complex(mean) or is_complex(cov)):
            raise InputError("the mean or cov is complex; pass complex=True")
        if mean.cols != 1 and count not in (None, mean.cols):
            raise InputError(f"mean has {mean.cols} columns, but there are {count} snapshots")
        fields = gaussian_fields(mean, cov, variance, bool(complex), mean.cols)
        fields["constants"] = tuple(constants)
        if mean.cols == 1 and count not in (None, 1):
            single = _build(fields, params)
            fields |= gaussian_fields(mean, cov, variance, bool(complex), count)
            fields |= {"single": single, "repeats": count}
        model = _build(fields, params, **options)
        if not complex and isinstance(model.cov, sp.MatrixBase):
            require_symmetric(model.cov)
        return model

    @staticmethod
    def iid(
        variable: Any,
        n: Any,
        params: Any,
        *,
        covariates: Any = (),
        index: Any = None,
        **options: Any,
    ) -> "Model":
        """`n` independent draws of a sympy.stats variable X, or of a + b·X."""
        term, support, name, is_builtin = log_density(variable)
        count = as_count(n, None)
        curvature = sp.factor_terms(term.diff(VALUE, 2)) if term.is_polynomial(VALUE) else VALUE
        if is_builtin and support == Support() and not curvature.has(VALUE):
            from sympy.stats.rv import random_symbols

            source = random_symbols(variable)[0]
            mean = variable.xreplace({source: source.pspace.distribution.args[0]})
            count = sp.S.One if count is None and not covariates else count
            return Model.gaussian(
                mean, -1 / curvature, params, n=count, covariates=covariates, index=index, **options
            )
        fields = independent_fields(term, count, support, name, covariates, index)
        fields["draws"] = dataclasses.replace(fields["draws"], is_normalised=is_builtin)
        return _build(fields, params, **options)

    @property
    def params(self) -> Any:
        """A MatrixSymbol, a column of Symbols, or a tuple that mixes the two."""
        if all(block.is_Symbol for block in self.blocks):
            return sp.ImmutableMatrix(len(self.blocks), 1, self.blocks)
        return self.blocks[0] if len(self.blocks) == 1 else self.blocks

    @property
    def data_symbols(self) -> list[Any]:
        return list(self.data) if isinstance(self.data, sp.MatrixBase) else [self.data]

    @property
    def shape(self) -> tuple[Any, ...]:
        """Of the data, without the axes of length 1."""
        shape = (self.draws.count,) if self.draws else getattr(self.data, "shape", None) or ()
        return tuple(sp.S(size) for size in shape if size != 1)

    @property
    def score(self) -> Any:
        """The gradient of `log_pdf` in the parameters."""
        return _derived(gradient, self)

    @property
    def hessian(self) -> Any:
        """The Hessian of `log_pdf` in the parameters."""
        second = _derived(hessian, self)
        if self.has_corners and not second.has(sp.DiracDelta):
            raise DerivationError("the score jumps between pieces; write the corner with Abs")
        return second

    @cached_property
    def has_corners(self) -> bool:
        """Whether the score jumps at some data, so that the Hessian holds a delta function."""
        if self.draws is not None:
            return score_jumps(self.draws.term, self.blocks)
        edges = self.log_pdf.atoms(sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.Rel)
        edges = {edge for edge in edges if not (edge.func == sp.Abs and is_complex(edge.args[0]))}
        return any(edge.has(*self.data_symbols) and edge.has(*self.blocks) for edge in edges)

    @cached_property
    def has_fixed_hessian(self) -> bool:
        """Whether the Hessian is free of the data, which makes the log-density concave."""
        if self.mean is not None:
            return self.is_linear_gaussian
        return not self.has_corners and not self.hessian.has(*self.data_symbols)

    @cached_property
    def is_linear_gaussian(self) -> bool:
        """Whether the mean is affine in the parameters, and the covariance is free of them."""
        return (
            self.mean is not None
            and not self.cov.has(*self.blocks)
            and degree(self.mean, self.blocks) <= 1
        )

    @cached_property
    def symbols(self) -> tuple[sp.Basic, ...]:
        """What needs a value besides the data and the parameters, sizes included."""
        found = named_symbols(self.log_pdf, self.data, *self.blocks, *self.support.free_symbols)
        return tuple(sp.ordered(found - {*self.data_symbols, *self.blocks}))

    @cached_property
    def has_floats(self) -> bool:
        return holds(self.log_pdf, sp.Float)

    def changed(self, **fields: Any) -> "Model":
        """A copy with other values in some fields. Nothing is checked."""
        new = object.__new__(Model)
        new.__dict__.update(
            {f.name: getattr(self, f.name) for f in dataclasses.fields(self)} | fields
        )
        return new

    def exact(self) -> "Model":
        """The same, with fractions for its floats."""
        if self.draws is None:
            return rewritten(self, without_floats, Model.exact)
        return rewritten(self, lambda expr: exact_density(expr, self.blocks), Model.exact)

    def declared(self) -> Any:
        """A context in which the calculus knows that a plain matrix symbol is a covariance."""
        plain = self.cov.as_coeff_mmul()[1].doit() if isinstance(self.cov, sp.MatMul) else self.cov
        fact = sp.Q.hermitian if self.complex else sp.Q.positive_definite
        return sp.assuming(*([fact(plain)] if type(plain) is sp.MatrixSymbol else []))

    def require_regular(self) -> None:
        """Refuse a support that moves with the parameters."""
        edges = self.support.free_symbols
        if self.log_pdf.has(-sp.oo, sp.zoo) or any(
            log.args[0].has(sp.Heaviside) for log in self.log_pdf.atoms(sp.log)
        ):
            edges = edges | named_symbols(*self.log_pdf.atoms(sp.Rel, sp.Heaviside))
        if moving := edges & set(self.blocks):
            raise DerivationError(
                f"the support depends on {', '.join(sorted(map(str, moving)))}, so the score does "
                "not have mean zero and Cramér–Rao bounds do not apply"
            )

    def __repr__(self) -> str:
        return f"Model(log_pdf={self.log_pdf}, data={self.data}, params={list(self.blocks)})"


@lru_cache(maxsize=512)
def _derived(operator: Callable[..., Any], model: Model) -> Any:
    model.require_regular()
    if not model.blocks:
        return sp.ImmutableMatrix(0, int(operator is gradient), [])
    with model.declared():
        return operator(model.log_pdf, model.params, complex=False)


def _build(
    fields: dict[str, Any],
    params: Any,
    *,
    sampler: Any = None,
    start: Any = None,
    bounds: Any = None,
) -> Model:
    blocks = as_symbols(params, "params")
    present = named_symbols(fields["log_pdf"], *fields.get("support", Support()).free_symbols)
    for block in blocks:
        if block not in present and any(str(other) == str(block) for other in present):
            raise InputError(f"params has a {block} whose assumptions differ from the model's")
        if block.is_Symbol and block.is_integer:
            raise InputError(f"the parameter {block} is an integer, but must vary continuously")
    if set(blocks) & named_symbols(fields["data"]):
        raise InputError("params must not hold the data or its size")
    model = object.__new__(Model)
    model.__dict__.update(fields, blocks=blocks, sampler=sampler)
    model = in_real_parts(model, {}, by_entry=False)
    return model.changed(
        start=by_block(start, model.blocks, "start"),
        bounds=by_block(bounds, model.blocks, "bounds", 1),
    )
