"""A polynomial whose order is chosen by MDL: what the choice costs, and what corrects it."""

import numpy as np

import postselect as ps

sigma = 0.5
t = np.linspace(-1, 1, 40)
X = np.vander(t, 7, increasing=True)  # Order k keeps the k columns 1, t, ..., t^(k-1).
phi = X[:, :4] @ [1.0, -2.0, 1.5, 1.2]  # A cubic, whose last term is hard to see in this noise.
problem = ps.order_selection(X, "mdl", sigma)

print("order  probability")
for k, p in enumerate(problem.probabilities(phi)):
    print(f"{k:5}  {p:.4g}")

x = phi + sigma * np.random.default_rng(4).standard_normal(len(t))
print(f"\nOne data set, for which MDL keeps {problem.select(x)} columns:")
for estimator in ("msl", "msnl", "psml"):
    print(f"{estimator:5}", problem.estimate(x, estimator).theta.round(3))

oracle = problem.oracle(phi).risk(phi, "msl")
print(f"\nTold the order, least squares has an MSE of {oracle.trace:.3f}.")
print("estimator  MSE            simulated      PS-MCRB")
for estimator, interpretation in (("msl", "naive"), ("msnl", "normalized"), ("psml", "selective")):
    risk = problem.risk(phi, estimator)
    simulated = problem.simulate(phi, estimator, trials=20_000)
    print(
        f"{estimator:9}  {risk.trace:.3f} ± {risk.trace_se or 0:.3f}  "
        f"{simulated.trace:.3f} ± {simulated.trace_se:.3f}  "
        f"{problem.bound(phi, interpretation).trace:.3f}"
    )
