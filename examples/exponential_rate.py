"""A non-Gaussian problem: keep the nominal lifetime 1 unless the sample mean is far from it."""

import sympy as sp
from sympy.stats import Exponential

import postselect as ps

n, life = 8, sp.Symbol("tau", positive=True)
free = ps.Model.iid(Exponential("x", 1 / life), n, life)
nominal = ps.Model.iid(Exponential("x", 1), n, [])

problem = ps.Problem(
    [ps.Candidate(nominal, 1), ps.Candidate(free, life)],
    rule=lambda x: abs(x.mean(axis=1) - 1) > 0.5,
    truth=free,
)

x = [0.3, 2.9, 1.1, 4.2, 0.8, 1.9, 2.4, 0.6]
for estimator in ("msl", "psml"):
    print(problem.estimate(x, estimator))
print(problem.probabilities([1.6]))
print(problem.bound([1.6], "selective"))
print(problem.risk([1.6], "msl"))
