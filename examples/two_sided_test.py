"""A rule of one's own, with its probability in closed form: select 1 when γ₁ < ‖x‖²/σ² < γ₂."""

import numpy as np
import sympy as sp

import postselect as ps
from postselect.special import LogAddExp, Ncx2LogCdf, Ncx2LogInterval, Ncx2LogSf

N, sigma, low, high = 3, 0.8, 4, 14
theta = sp.MatrixSymbol("theta", N, 1)
signal = ps.Model.gaussian(theta, sigma**2, theta)
noise = ps.Model.gaussian(sp.zeros(N, 1), sigma**2, [])


def select(x):
    T = np.sum(x**2, axis=1) / sigma**2
    return (low < T) & (high > T)


def log_probability(k, model):
    nc = sp.Trace(model.mean.T * model.mean) / sigma**2
    if k == 1:
        return Ncx2LogInterval(low, high, N, nc)
    return LogAddExp(Ncx2LogCdf(low, N, nc), Ncx2LogSf(high, N, nc))


candidates = [ps.Candidate(noise, sp.zeros(N, 1)), ps.Candidate(signal, theta)]
problem = ps.Problem(candidates, rule=ps.Rule(select, log_probability), truth=signal)

phi = [1.0, -1.5, 0.5]
print(problem.estimate([1.2, -2.0, 0.9], "psml"))
print(problem.bound(phi, "selective"))
print(problem.risk(phi, "msnl"))
print(problem.risk(phi, "psml"))  # Infinite: region 1 ends at γ₂.
