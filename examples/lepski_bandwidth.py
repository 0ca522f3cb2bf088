"""Lepski's rule picks a kernel bandwidth at each point of an unevenly smooth function."""

import matplotlib.pyplot as plt
import numpy as np

import postselect as ps


def f(t):
    """A slow wave, a steep step and a narrow peak."""
    step, peak = np.tanh((t - 0.35) / 0.004), np.exp(-(((t - 0.75) / 0.008) ** 2))
    return 0.5 * np.sin(2 * np.pi * t) + 1.5 * step + 4 * peak


N, sigma = 4000, 0.15
t, points = (np.arange(N) + 0.5) / N, np.linspace(0.05, 0.95, 301)
y = f(t) + sigma * np.random.default_rng(1).standard_normal(N)

# Nadaraya-Watson weights with the Epanechnikov kernel, from wide to narrow: (J, points, N).
bandwidths = np.geomspace(0.05, 0.0008, 10)
kernel = np.maximum(0, 1 - ((points[:, None] - t) / bandwidths[:, None, None]) ** 2)
weights = kernel / kernel.sum(axis=-1, keepdims=True)

smoothed = ps.lepski.linear_smoothers(weights, y, sigma)
thresholds = ps.lepski.thresholds(smoothed.sd, delta=0.1)
mean = (weights @ f(t)).T

figure, (top, middle, bottom) = plt.subplots(3, sharex=True, figsize=(8, 8), layout="constrained")
top.plot(t, y, ".", color="0.8", ms=2, label="data")
top.plot(t, f(t), "k", lw=0.8, label="truth")

# The guarantee needs the constant 4. A smaller one gives it up, and usually lowers the risk.
for constant, colour in [(4, "C0"), (1, "C2")]:
    chosen = ps.lepski.select(smoothed.estimates, thresholds, constant)
    risk = ps.lepski.risk(mean, smoothed.cov, thresholds, f(points), constant=constant, trials=2000)
    label = f"Lepski, constant {constant}"
    top.plot(points, chosen.estimate, color=colour, lw=1, label=label)
    middle.semilogy(points, bandwidths[chosen.index], color=colour, drawstyle="steps-mid")
    bottom.semilogy(points, risk.mse, color=colour, label=f"{label}: mean {risk.mse.mean():.4f}")
    error = np.linalg.norm(risk.mse_se) / len(points)
    print(f"{label}: mean squared error {risk.mse.mean():.6f} ± {error:.6f}")

best = risk.fixed_mse.mean(axis=0).argmin()
fixed = risk.fixed_mse[:, best]
print(f"Best fixed bandwidth, {bandwidths[best]:.4f}: mean squared error {fixed.mean():.6f}")
middle.axhline(bandwidths[best], color="C1", ls="--")
bottom.semilogy(points, fixed, "C1--", label=f"best fixed bandwidth: mean {fixed.mean():.4f}")
top.set(ylabel="fit", xlim=(0.05, 0.95))
middle.set(ylabel="chosen bandwidth")
bottom.set(ylabel="mean squared error", xlabel="t")
top.legend(loc="upper left")
bottom.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, fontsize="small")
figure.savefig("lepski_bandwidth.png", dpi=130)
