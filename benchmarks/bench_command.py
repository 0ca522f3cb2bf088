"""What a user waits for in a fresh process, beside the imports that any such tool needs."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import Row, best_time


def seconds(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return best_time(partial(subprocess.run, command, check=True, capture_output=True), 3)


def rows():
    ours = partial(seconds, "-m", "postselect")
    imports = seconds("-c", "import numpy, scipy.special, sympy")
    beside = "importing NumPy, `scipy.special` and SymPy"
    yield Row("`postselect --help`", beside, ours("--help"), imports)
    yield Row("`postselect derive`", beside, ours("derive"), imports)
    options = "--phi", "1,2,0,-1", "--intercept", "--threshold", 4
    yield Row(
        "`postselect bounds`, one point", beside, ours("bounds", "subspace", *options), imports
    )
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 200_000):
            file = Path(folder) / "data.csv"
            table = np.random.default_rng(0).normal(size=(count, 4))
            np.savetxt(file, table, delimiter=",", header="y,a,b,c", comments="")
            time = ours("estimate", "order", f"{file}:y", "--penalty", "aic", "--sigma", 1)
            reading = seconds("-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", file)
            work = f"`postselect estimate order`, {count:,} rows"
            yield Row(work, "only reading the file with pandas", time, reading)
