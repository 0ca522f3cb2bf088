"""A tone's amplitude and frequency, estimated only when its periodogram peak is high enough."""

import numpy as np
import sympy as sp

import postselect as ps

N, sigma = 16, 1.0
A, omega = sp.symbols("A omega", positive=True)
mean = sp.Matrix([A * sp.cos(omega * n) for n in range(N)])
tone = ps.Model.gaussian(mean, sigma**2, [A, omega], bounds={omega: (0, np.pi)})
noise = ps.Model.gaussian(sp.zeros(N, 1), sigma**2, [])


def detect(x):
    periodogram = np.abs(np.fft.rfft(x)) ** 2 / N
    return periodogram.max(axis=1) > 6 * sigma**2


# With no detection, report no amplitude and the middle of the band.
candidates = [ps.Candidate(noise, [0, sp.pi / 2]), ps.Candidate(tone, [A, omega])]
problem = ps.Problem(candidates, rule=detect, truth=tone)

phi = [1.3, 1.2]
x = phi[0] * np.cos(phi[1] * np.arange(N)) + sigma * np.random.default_rng(3).normal(size=N)
for estimator in ("msl", "psml"):
    print(problem.estimate(x, estimator, samples=2**15))
print(problem.bound(phi, "selective", samples=2**15))
