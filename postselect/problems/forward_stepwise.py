"""Regression after columns were added one at a time."""

from typing import Annotated

from numpy.typing import ArrayLike

from postselect.numeric.arrays import whole_number
from postselect.numeric.candidates import complex_regression as parts
from postselect.numeric.candidates.designs import Design
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.events.greedy import Greedy
from postselect.numeric.events.unknown_noise import engine_for
from postselect.numeric.noise import Level, Noise
from postselect.numeric.selection.keys import Masks
from postselect.numeric.selection.solver import Solver
from postselect.options import Columns, Df, Intercept, Kind, Option, Sigma
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError

Steps = Annotated[int, Option(Kind.WHOLE, "How many columns to add.")]
IsComplex = Annotated[bool | None, Option(Kind.IS_COMPLEX)]


def forward_stepwise(
    X: Columns,
    steps: Steps,
    sigma: Sigma = None,
    *,
    df: Df = None,
    intercept: Intercept = False,
    complex: IsComplex = None,
) -> Problem:
    """y = φ + white noise. Each step adds the column that lowers the RSS most; the first, in a tie.

    `.selected` is a mask, and `.theta` holds the coefficients in column order. Results condition on
    that set, not on the order of entry or the signs.

    Args:
        X: (N, M). The columns may outnumber the rows.
        steps: How many columns are selected.
        sigma: The noise's standard deviation, or "unknown". For complex noise, E|w|² = σ².
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
        intercept: Whether every candidate has a constant, which takes no step.
        complex: Whether the data are complex. By default they are if X is.
    """
    return greedy("forward_stepwise", X, steps, sigma, df, bool(intercept), complex, refits=True)


def greedy(
    name: str,
    X: ArrayLike,
    steps: int,
    sigma: Level,
    df: float | None,
    intercept: bool,
    complex: bool | None,
    refits: bool,
) -> Problem:
    is_complex = parts.is_complex(X, complex)
    design = parts.design_in_parts(X) if is_complex else Design.of(X)
    size, columns = (n // (1 + is_complex) for n in design.matrix.shape)
    if (steps := whole_number(steps, "steps")) > (most := min(size - intercept, columns)):
        raise InputError(f"steps must be at most {most} for this X, not {steps}")
    if is_complex and intercept:
        raise InputError("intercept is for real data; give the constant as a column of X")
    noise = Noise.white(size, sigma, df, unknown=True)
    candidates = (
        parts.ComplexRegression(design, noise, parts.PairedMasks(columns, steps))
        if is_complex
        else Regression(design, noise, Masks(columns, steps), intercept=intercept)
    )
    solver: Solver = engine_for(Greedy(candidates, steps, refits))
    settings = {"N": size, "M": columns, "steps": steps, **noise.settings, "intercept": intercept}
    return ReadyMade(parts.InParts(solver, noise) if is_complex else solver, name, settings)
