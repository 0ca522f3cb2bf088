"""Keep the coordinates that stand out from the noise."""

from typing import Any

from postselect.numeric.arrays import as_given, noise_level, positive_number, whole_number
from postselect.numeric.structures.product import Product
from postselect.problem import Problem
from postselect.symbolic.errors import InputError

MAX_SIZE = 10**8
MAX_THRESHOLD = 1000.0


def thresholding(n: int, threshold: Any, sigma: Any = 1.0) -> Problem:
    """x = φ + noise in n coordinates; coordinate i is kept when |x_i| > threshold·sigma.

    A candidate is a support: φ is free on it and zero off it. `.selected` is its mask, `.theta`
    holds the kept means in order, and `.models`, `.probabilities` and `derive` take a mask.
    """
    n = whole_number(n, "n", most=MAX_SIZE)
    noise_level(sigma)
    value = positive_number(threshold, "threshold", allow_zero=True)
    if value > MAX_THRESHOLD or 0 < value < 1e-100:
        raise InputError(
            f"threshold must be 0 or between 1e-100 and {MAX_THRESHOLD:g}, not {value:g}; "
            "it is in units of sigma"
        )
    threshold, sigma = as_given(threshold, "threshold"), as_given(sigma, "sigma")
    settings = {"n": n, "threshold": threshold, "sigma": sigma}
    return Problem.from_solver(Product(n, threshold, sigma), "thresholding", settings)
