"""Keep the coordinates that stand out from the noise."""

from typing import Annotated

from postselect.numeric.arrays import as_given, positive_number, whole_number
from postselect.numeric.noise import Noise
from postselect.options import Kind, Option, Sigma, Size
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import LimitError

MAX_SIZE = 10**8
MAX_THRESHOLD = 1000.0


def thresholding(
    n: Size,
    threshold: Annotated[float, Option(Kind.NUMBER, "The cut, in σ.")],
    sigma: Sigma = None,
    *,
    complex: Annotated[bool | None, Option(Kind.IS_COMPLEX)] = None,
) -> Problem:
    """x = φ + noise in n coordinates; coordinate i is kept when |x_i| > threshold·sigma.

    A candidate is a support: φ is free on it and zero off it. `.selected` is its mask, `.theta`
    holds the kept means in order, and `.models`, `.probabilities` and `derive` take a mask.

    With `complex`, the data are circular complex, with E|w|² = sigma² in each entry.
    """
    from postselect.numeric.events.independent import Independent

    noise = Noise.white(whole_number(n, "n", most=MAX_SIZE), sigma)
    value = positive_number(threshold, "threshold", allow_zero=True)
    if value > MAX_THRESHOLD or 0 < value < 1e-100:
        raise LimitError(
            f"threshold must be 0 or between 1e-100 and {MAX_THRESHOLD:g}, not {value:g}; "
            "it is in units of sigma"
        )
    threshold = as_given(threshold, "threshold")
    settings = {"n": noise.size, "threshold": threshold, "sigma": noise.given}
    solver = Independent(noise, threshold, parts=2 if complex else 1)
    return ReadyMade(solver, "thresholding", settings)
