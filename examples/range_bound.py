"""Locating a target by its ranges to K anchors: the formula, and a map of the least error."""

import numpy as np
import sympy as sp

import postselect as ps

x, y, a, b = sp.symbols("x y a b", real=True)
sigma = sp.Symbol("sigma", positive=True)
K = sp.Symbol("K", integer=True)

distance = sp.sqrt((x - a) ** 2 + (y - b) ** 2)
bound = ps.crb(ps.Model.gaussian(distance, sigma**2, [x, y], n=K, covariates=[a, b]))
print(bound)

X, Y = np.meshgrid(np.linspace(1, 9, 100), np.linspace(1, 9, 100))
matrices = bound.at({x: X, y: Y, sigma: 0.5, a: [0, 10, 0, 10], b: [0, 0, 10, 12]})
error = np.sqrt(np.trace(matrices, axis1=-2, axis2=-1))
print(f"The position error is at least {error.min():.3f} to {error.max():.3f}.")
