"""A real sinusoid: the large-N bound (Kay), and how far the exact one is from it at N = 16."""

import sympy as sp

import postselect as ps

A, f, sigma = sp.symbols("A f sigma", positive=True)
phi = sp.Symbol("phi", real=True)
N, n = sp.symbols("N n", integer=True)

model = ps.Model.gaussian(A * sp.cos(2 * sp.pi * f * n + phi), sigma**2, [A, f, phi], n=N, index=n)
bound = ps.crb(model)

large = bound.large_n()
print("large N: var A ≥", large[0, 0], " var f ≥", large[1, 1])

values = {A: 1, f: 0.08, phi: 0.3, sigma: 1, N: 16}
print("exact / large-N, for f:", bound.at(values)[1, 1] / float(large[1, 1].subs(values)))
