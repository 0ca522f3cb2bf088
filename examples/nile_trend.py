"""A polynomial trend for the Nile's flow: MDL chooses its order, and the band allows for that.

The data are the yearly volumes at Aswan from 1871 to 1970, in 10⁸ m³, first analysed by G. W. Cobb
in "The Problem of the Nile" (Biometrika, 1978). They ship with statsmodels, which this needs.
"""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import nile

import postselect as ps

data = nile.load().data
year, flow = data["year"].to_numpy(), data["volume"].to_numpy()
X = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(year)), 7)

# The intervals take the years as independent, and the trend as of degree 7 at most.
problem = ps.order_selection(X, "mdl", sigma="unknown")
coefficients = problem.infer(flow)
print(coefficients)

# The selected trend's value in each year is a linear contrast: a row of the hat matrix.
selected = X[:, : coefficients.selected]
trend = problem.infer(flow, contrasts=selected @ np.linalg.pinv(selected))

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 4), width_ratios=[2, 1], layout="constrained"
)
left.plot(year, flow, ".", color="0.4")
left.fill_between(year, *trend.interval.T, alpha=0.3, label="95% at each year, after selection")
left.plot(year, trend.naive_interval, "k:", lw=1, label=["naive", None])
left.plot(year, trend.estimate, label=f"trend of degree {coefficients.selected - 1}")
left.set(xlabel="year", ylabel="volume (10⁸ m³)")
left.legend()
coefficients.plot(right)
figure.savefig("nile_trend.png", dpi=130)
