"""Test whether a signal lies on a straight line, then estimate it from the same data."""

import numpy as np

import postselect as ps

H = np.array([[1, 0], [1, 1], [1, 2], [1, 3]])
problem = ps.subspace_detection(H, false_alarm=0.05, sigma=1.0)

print(problem.estimate([2, -0.5, 0.5, 3], "psml"))

phi = [1, -0.5, 0.25, 2]
print(problem.bound(phi, "selective"))
print(problem.risk(phi, "psml"))
print(problem.simulate(phi, "psml", trials=10**5))
print(problem.derive("selective")[1])
