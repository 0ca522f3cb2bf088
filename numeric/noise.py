"""The Gaussian noise of a ready-made problem: one level, a level for each entry, or a matrix."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_array, as_given, noise_level, positive_number
from postselect.numeric.quantities import check_dense
from postselect.symbolic.errors import InputError, LimitError

Level = float | Fraction | ArrayLike | None

MAX_SIGNAL = 1e50
MAX_DF = 1e9
UNKNOWN = "unknown"


def checked_covariance(value: ArrayLike, name: str, *, definite: bool = True) -> Array:
    """A symmetric (Hermitian) copy of (..., n, n) covariances, judged on the diagonal's scale."""
    cov = as_array(value, name, allow_complex=True)
    if cov.ndim < 2 or cov.shape[-1] != cov.shape[-2] or not cov.size:
        raise InputError(f"{name} must be a square matrix, not of shape {cov.shape}")
    wanted = f"{name} must be positive {'definite' if definite else 'semidefinite'}"
    variance = np.diagonal(cov, axis1=-2, axis2=-1).real
    if (variance <= 0).any():
        raise InputError(f"{wanted}, with a positive diagonal, and holds {variance.min():g} there")
    sd = np.sqrt(variance)[..., None]
    scaled = cov / (sd * sd.mT)
    if np.abs(scaled - scaled.mT.conj()).max() > 1e-8:
        raise InputError(f"{name} must be symmetric (Hermitian, if complex)")
    if np.linalg.eigvalsh(scaled).min() < (1e-14 if definite else -1e-8):
        raise InputError(f"{wanted}; is an entry a combination of others?")
    return (cov + cov.mT.conj()) / 2


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance is σ² times `shape`: None for the identity, a diagonal, or a matrix.

    `given` is the user's sigma with all its digits. If neither it nor a covariance was given,
    σ = 1 is only a unit, and results on data must not depend on it. It is only a unit too where
    `given` is "unknown". With `df`, σ is an independent estimate with those degrees of freedom.
    """

    size: int
    sigma: float
    shape: Array | None
    given: Level
    df: float | None = None

    @classmethod
    def white(
        cls, size: int, sigma: Level, df: float | None = None, *, unknown: bool = False
    ) -> "Noise":
        """`unknown` says that the problem leaves residuals, from which σ can be estimated."""
        if isinstance(sigma, str) and sigma.lower() == UNKNOWN:
            if not unknown:
                raise InputError(
                    'sigma cannot be "unknown" here, as the full model leaves no residuals; give '
                    "a number, and with an estimate from other data its degrees of freedom as df="
                )
            return cls(size, 1.0, None, UNKNOWN)._estimated(df)
        if sigma is None:
            return cls(size, 1.0, None, None)._estimated(df)
        return cls(size, noise_level(sigma), None, as_given(sigma, "sigma"))._estimated(df)

    @classmethod
    def of(
        cls,
        size: int,
        sigma: Level,
        cov: ArrayLike | None,
        *,
        real: bool = True,
        df: float | None = None,
        unknown: bool = False,
    ) -> "Noise":
        """From the user's `sigma`, a number or one for each entry, and `cov`, which it scales."""
        if not isinstance(sigma, str | None) and (levels := as_array(sigma, "sigma")).ndim:
            if levels.shape not in ((size,), (size, 1)) or cov is not None:
                raise InputError(f"sigma must be one number or, without cov, {size}: one per entry")
            largest = max(noise_level(levels.min()), noise_level(levels.max()))
            noise = cls(size, largest, (levels.ravel() / largest) ** 2, levels.flatten())
            return noise._estimated(df)
        noise = cls.white(size, sigma, unknown=unknown)
        if cov is None:
            return noise._estimated(df)
        shape = checked_covariance(as_array(cov, "cov", allow_complex=not real), "cov")
        if shape.shape != (size, size):
            raise InputError(f"cov must have shape {(size, size)}, not {shape.shape}")
        return replace(noise, shape=shape)._estimated(df)

    def _estimated(self, df: float | None) -> "Noise":
        if df is None:
            return self
        if self.is_unknown or not self.is_given:
            raise InputError("df= goes with a number for sigma, estimated from other data")
        if not 1 <= (value := positive_number(df, "df")) <= MAX_DF:
            kind = InputError if value < 1 else LimitError
            raise kind(
                f"df must lie between 1 and {MAX_DF:g}, not {value:g}; omit it if σ is known"
            )
        return replace(self, df=value)

    def widened(self, factor: float) -> "Noise":
        return replace(self, sigma=self.sigma * factor, given=self.sigma * factor)

    @property
    def is_unknown(self) -> bool:
        return isinstance(self.given, str)

    @property
    def settings(self) -> dict[str, Level]:
        """What a problem shows of it."""
        return {"sigma": self.given} | ({} if self.df is None else {"df": self.df})

    @property
    def is_given(self) -> bool:
        return self.given is not None or self.shape is not None

    @property
    def exact_sigma(self) -> Level:
        """σ with all the digits that the user gave."""
        is_number = not (self.given is None or self.is_unknown or np.ndim(np.asarray(self.given)))
        return self.given if is_number else self.sigma

    @property
    def used(self) -> Level:
        """What a result on data says that it used: σ, or each entry's standard deviation."""
        return self.given if self.shape is None or self.is_unknown else self.sd

    @property
    def units(self) -> str:
        """What a result that takes only φ says about σ."""
        return "" if self.is_given and not self.is_unknown else "σ = 1, as no sigma was given"

    def require(self, what: str) -> None:
        if not self.is_given:
            raise InputError(
                f"{what} depends on the noise level, and none was given; make the problem with "
                'sigma=, the noise\'s standard deviation, or for a design sigma="unknown"'
            )

    def check_scale(self, values: Array, name: str, most: float = MAX_SIGNAL) -> None:
        if max(values.max(initial=0), -values.min(initial=0)) > most * self.sigma:
            raise InputError(f"{name} is more than {most:g} sigma in size; check its units")

    @property
    def is_independent(self) -> bool:
        return self.shape is None or np.count_nonzero(self.shape) == self.size

    @property
    def matrix_shape(self) -> Array:
        """`shape` as a full matrix."""
        check_dense(self.size)
        if self.shape is None:
            return np.eye(self.size)
        return np.diag(self.shape) if self.shape.ndim == 1 else self.shape

    @property
    def sd(self) -> Array:
        """Of each entry."""
        if self.shape is None:
            return np.broadcast_to(self.sigma, self.size)
        return self.sigma * np.sqrt(
            self.shape if self.shape.ndim == 1 else self.shape.diagonal().real
        )

    def spread(self, rows: Array) -> Array:
        """Rows times the covariance."""
        if self.shape is not None:
            rows = rows * self.shape if self.shape.ndim == 1 else rows @ self.shape
        return self.sigma**2 * rows

    def draw(self, mean: Array, count: int, rng: np.random.Generator) -> Array:
        if self.shape is None or self.shape.ndim == 1:
            return rng.normal(mean, self.sd, (count, self.size))
        return (
            rng.normal(0, self.sigma, (count, self.size)) @ np.linalg.cholesky(self.shape).T + mean
        )
