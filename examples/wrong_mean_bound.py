"""Estimating a variance while assuming a mean that is wrong by d (Fortunati et al.)."""

import sympy as sp

import postselect as ps

mu, d = sp.symbols("mu d", real=True)
v, sigma = sp.symbols("v sigma", positive=True)
n = sp.Symbol("n", integer=True, positive=True)

assumed = ps.Model.gaussian(mu, v, [v], n=n)
truth = ps.Model.gaussian(mu + d, sigma**2, [], n=n)

print(ps.mcrb(assumed, truth))
