"""The bound on a complex tone's amplitude, frequency and phase (Rife and Boorstyn), for any N."""

import sympy as sp

import postselect as ps

A, omega, sigma = sp.symbols("A omega sigma", positive=True)
phi = sp.Symbol("phi", real=True)
N, n, j = sp.symbols("N n j", integer=True)

tone = sp.FunctionMatrix(N, 1, sp.Lambda((n, j), A * sp.exp(sp.I * (omega * n + phi))))
model = ps.Model.gaussian(tone, sigma**2, [A, omega, phi], complex=True)
bound = ps.crb(model)

print(bound)
print(bound.of(omega).at({A: 1, sigma: 0.5, N: 64}))
