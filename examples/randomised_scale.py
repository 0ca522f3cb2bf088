"""What randomising the winner buys: MSE, bound and interval length against the scale."""

import matplotlib.pyplot as plt
import numpy as np

import postselect as ps

phi, scales = np.array([2.0, 1.0, 0.0]), [0.2, 0.3, 0.5, 0.75, 1, 1.5, 2]
plain = ps.winner(3, sigma=1)
x = phi + np.random.default_rng(0).standard_normal((300, 3))

rows = []
for scale in scales:
    problem = plain.randomized(scale)
    lengths = [np.ptp(one.interval) for one in problem.infer(x, seed=1)]
    risk, bound = problem.risk(phi, "psml", samples=2048), problem.bound(phi, "selective")
    right = problem.probabilities(phi)[0]
    rows.append([risk.trace, bound.trace, *np.quantile(lengths, [0.5, 0.95]), right])
mse, bounds, median, long, right = np.transpose(rows)

figure, (errors, widths, cost) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
errors.plot(scales, mse, "o-", label="PSML's MSE")
errors.plot(scales, bounds, "s--", label="selective bound")
errors.set(title="Error (infinite at scale 0)", ylabel="trace")
widths.plot(scales, long, "o-", label="95th percentile")
widths.plot(scales, median, "s--", label="median")
widths.set(title="Length of the 95% interval", ylabel="in units of σ")
cost.plot(scales, right, "o-", label="the best is selected")
cost.set(title="The price", ylabel="probability")
for axes in (errors, widths, cost):
    axes.set_xlabel("scale")
    axes.legend()
figure.savefig("randomised_scale.png", dpi=110)
