"""K sources at an array of M sensors: the bounds on their angles (Stoica and Nehorai)."""

import numpy as np
import sympy as sp

import postselect as ps

M, K, L, m, k = sp.symbols("M K L m k", integer=True)
noise = sp.Symbol("v", positive=True)
angles = sp.MatrixSymbol("theta", K, 1)
response = sp.exp(sp.I * sp.pi * m * sp.sin(angles[k, 0]))
steering = sp.FunctionMatrix(M, K, sp.Lambda((m, k), response))

# Stochastic sources, whose covariance P is unknown.
P = ps.hermitian("P", K)
cov = steering * P * steering.adjoint() + noise * sp.Identity(M)
model = ps.Model.gaussian(0, cov, [angles, P, noise], complex=True, snapshots=L)
stochastic = ps.crb(model, of=angles)
print(stochastic)
values = {M: 8, L: 100, P: np.diag([1, 2]), noise: 0.5}
print(stochastic.at(values | {angles: [-0.2, 0.3]}))

# Sources 1e-4 rad apart need more than double precision, and get it.
print(stochastic.at(values | {angles: [0.3, 0.3001]}))

# Deterministic sources: their complex amplitudes are unknown too.
S = ps.complex_matrix("S", K, L)
model = ps.Model.gaussian(steering * S, noise, [angles, S], complex=True)
deterministic = ps.crb(model, of=angles)
signals = [np.ones(100), np.sqrt(2) * np.exp(2j * np.pi * np.arange(100) / 100)]
print(deterministic.at({M: 8, angles: [-0.2, 0.3], S: signals, noise: 0.5}))
