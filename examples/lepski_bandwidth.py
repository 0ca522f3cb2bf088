"""Lepski's rule picks a kernel bandwidth at each point of an unevenly smooth function."""

import numpy as np

import postselect as ps

# A slow wave, a steep step and a narrow peak.
t = np.linspace(0, 1, 2000)
step, peak = np.tanh((t - 0.35) / 0.004), np.exp(-(((t - 0.75) / 0.008) ** 2))
truth = 0.5 * np.sin(2 * np.pi * t) + 1.5 * step + 4 * peak
y = truth + 0.15 * np.random.default_rng(1).standard_normal(len(t))

fit = ps.lepski.smooth(t, y)
print(f"σ is about {fit.sigma:.3f}, and leave-one-out chose the constant {fit.constant:.2f}")
print(f"Mean squared error: {np.mean((fit.estimate - truth) ** 2):.5f}")
fit.plot().savefig("lepski_bandwidth.png", dpi=130)
