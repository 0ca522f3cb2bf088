"""The noncentral χ² and F log survival functions, beside SciPy's and at a large nc."""

import numpy as np
from scipy.stats import ncf, ncx2
from timing import Row, best_time

from postselect.numeric.tails.checked import ncf_logsf, ncx2_logsf

POINTS = 200_000


def beside_scipy(work, beside, theirs, args, goal, logsf=ncx2_logsf):
    np.testing.assert_allclose(logsf(*args), theirs(*args), rtol=1e-10, atol=1e-13)
    ours = best_time(lambda: logsf(*args))
    return Row(work, beside, ours, best_time(lambda: theirs(*args)), goal)


def near_the_mean(rng, df, nc):
    return np.abs(df + nc + rng.normal(size=POINTS) * 1.5 * np.sqrt(2 * df + 4 * nc)), df, nc


def large_beside_small(work, arguments):
    large, small = arguments(1e6), arguments(100.0)
    for args in (large, small):
        sample = [np.ravel(arg)[:500] for arg in args]
        np.testing.assert_allclose(ncx2_logsf(*sample), ncx2.logsf(*sample), rtol=1e-9, atol=1e-11)
    times = [best_time(lambda args=args: ncx2_logsf(*args)) for args in (large, small)]
    return Row(work, "the same at nc near 100", *times, 1 / 3)


def rows():
    rng = np.random.default_rng(0)
    yield beside_scipy(
        "log tail, scalar x and df, nc in 0..60",
        "log of SciPy's ncx2.sf",
        lambda *args: np.log(ncx2.sf(*args)),
        (9.0, 4.0, rng.uniform(0, 60, POINTS)),
        goal=5,
    )
    for most_df, most_nc in ((10, 30), (50, 200), (200, 5000)):
        yield beside_scipy(
            f"log tail, all varying, df to {most_df}, nc to {most_nc}",
            "SciPy's ncx2.logsf",
            ncx2.logsf,
            near_the_mean(rng, rng.uniform(1, most_df, POINTS), rng.uniform(0, most_nc, POINTS)),
            goal=2,
        )
    yield large_beside_small(
        "log tail at nc near 1e6, scalar x and df",
        lambda nc: (nc + 4, 4.0, nc + 4 * np.sqrt(nc) * rng.uniform(-1, 1, POINTS)),
    )
    yield large_beside_small(
        "log tail at nc near 1e6, all varying",
        lambda nc: near_the_mean(
            rng, rng.uniform(1, 20, POINTS), nc * rng.uniform(0.9, 1.1, POINTS)
        ),
    )
    count = POINTS // 10
    for work, args in {
        "scalar x and dfs, nc in 0..60": (3.0, 4.0, 20.0, rng.uniform(0, 60, count)),
        "all varying, nc to 30": rng.uniform(
            [[1], [1], [5], [0]], [[12], [10], [50], [30]], (4, count)
        ),
        "scalar x and dfs, nc in 500..2000": (300.0, 4.0, 20.0, rng.uniform(500, 2000, count)),
    }.items():
        yield beside_scipy(
            f"log F tail, {work}", "SciPy's ncf.logsf", ncf.logsf, args, 2, ncf_logsf
        )
