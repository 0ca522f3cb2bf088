"""Two sources at an array of 8 sensors: the bounds on their angles (Stoica and Nehorai)."""

import numpy as np
import sympy as sp

import postselect as ps

angles = sp.symbols("theta1 theta2", real=True)
noise = sp.Symbol("v", positive=True)
steering = sp.Matrix(8, 2, lambda m, k: sp.exp(sp.I * sp.pi * m * sp.sin(angles[k])))

# Stochastic sources, whose covariance P is unknown.
P = ps.hermitian("P", 2)
cov = steering * P * steering.H + noise * sp.Identity(8)
model = ps.Model.gaussian(0, cov, [angles, P, noise], complex=True, snapshots=100)
stochastic = ps.crb(model, of=angles)
print(stochastic.at({angles: [-0.2, 0.3], P: np.diag([1, 2]), noise: 0.5}))

# Sources 1e-4 rad apart need more than double precision, and get it.
close = stochastic.evaluate({angles: [0.3, 0.3001], P: np.diag([1, 2]), noise: 0.5})
print(close.matrix, close.method)

# Deterministic sources: their 200 complex amplitudes are unknown too.
S = ps.complex_matrix("S", 2, 100)
model = ps.Model.gaussian(steering * S, noise, [angles, S], complex=True)
signals = [np.ones(100), np.sqrt(2) * np.exp(2j * np.pi * np.arange(100) / 100)]
print(ps.crb(model, of=angles).at({angles: [-0.2, 0.3], S: signals, noise: 0.5}))
