"""Pick the best of five arms on part of the data, then infer from all of it."""

import numpy as np

import postselect as ps

means, sigma, size, first = np.array([0.0, 0.1, 0.2, 0.25, 0.3]), 1.5, 100, 70
trials = 2000
data = means[:, None] + sigma * np.random.default_rng(0).standard_normal((trials, 5, size))
whole, early, late = data.mean(-1), data[..., :first].mean(-1), data[..., first:].mean(-1)

# The early means are the whole means plus independent noise, whose variance is known.
plain = ps.winner(5, sigma / np.sqrt(size))
carving = plain.randomized(np.sqrt((size - first) / first))
print(carving.infer(whole[0], noise=early[0] - whole[0]))

chosen, width = early.argmax(axis=1), 1.96 * sigma / np.sqrt(size - first)
held_out = late[np.arange(trials), chosen]
ways = {
    "select and infer on all": ([one.interval[0] for one in plain.infer(whole)], whole.argmax(1)),
    "splitting": (held_out[:, None] + [-width, width], chosen),
    "carving": ([one.interval[0] for one in carving.infer(whole, noise=early - whole)], chosen),
}
print(f"\n{'95% intervals':24}  coverage  median length  90th percentile")
for name, (intervals, arms) in ways.items():
    low, high = np.transpose(intervals)
    coverage = np.mean((low < means[arms]) & (means[arms] < high))
    median, long = np.quantile(high - low, [0.5, 0.9])
    print(f"{name:24}  {coverage:8.3f}  {median:13.2f}  {long:15.2f}")
