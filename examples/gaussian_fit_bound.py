"""A Gaussian's mean and variance fitted to data that are not Gaussian (White)."""

import sympy as sp
from sympy.stats import Laplace, Normal, StudentT

import postselect as ps

mu = sp.Symbol("mu", real=True)
v, b, nu = sp.symbols("v b nu", positive=True)
n = sp.Symbol("n", integer=True, positive=True)

assumed = ps.Model.iid(Normal("x", mu, sp.sqrt(v)), n, [mu, v])
laplace = ps.mcrb(assumed, ps.Model.iid(Laplace("x", mu, b), n, [mu, b]))
student = ps.mcrb(assumed, ps.Model.iid(StudentT("x", nu), n, [nu]))

print(laplace, student, sep="\n")
