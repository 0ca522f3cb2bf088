"""A Poisson regression on overdispersed counts: the sandwich shows what the model's errors hide."""

import sympy as sp
from sympy.stats import Poisson

import postselect as ps

dose = [-1.5, -1, -0.6, -0.2, 0, 0.3, 0.7, 1, 1.4, 2]
counts = [0, 3, 0, 1, 6, 0, 2, 11, 1, 14]

a, b, x = sp.symbols("a b x", real=True)
model = ps.Model.iid(Poisson("y", sp.exp(a + b * x)), len(counts), [a, b], covariates={x: dose})

print(ps.fit(model, counts))
