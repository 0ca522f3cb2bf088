"""The running sums against weight matrices written out, and the smoother against its goals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.datasets import nile, sunspots

from postselect.numeric import local_linear
from postselect.smoothing import smooth


def weights(t, x, h, weight=1.0, leave_out=False):
    """(points, N): the intercept's row of each weighted regression on 1 and t − x."""
    d = (t - x[:, None]) / h
    kernel = weight * np.maximum(1 - d**2, 0) * (1 - np.eye(len(t)) if leave_out else 1)
    X = np.stack([np.ones_like(d), d], axis=1)
    return (np.linalg.pinv(X * kernel[:, None] @ X.mT) @ (X * kernel[:, None]))[:, 0]


def uneven(seed, size=120):
    rng = np.random.default_rng(seed)
    t, sd = np.sort(rng.uniform(0, 1, size).round(2)), rng.uniform(0.1, 0.4, size)
    return t, np.sin(9 * t) + 2 * (t > 0.6) + sd * rng.normal(size=size), sd


@pytest.mark.parametrize("leave_out", [False, True])
def test_fits_and_their_differences_match_the_weight_matrices(leave_out):
    t, y, sd = uneven(0)
    h, x = np.array([2.5, 0.7, 0.31, 0.125]), t if leave_out else np.linspace(0, 1, 37)
    found = local_linear.fits(
        local_linear.Series(t, y, sd**-2), h, x, slice(None) if leave_out else None
    )
    W = np.array([weights(t, x, width, sd**-2, leave_out) for width in h])
    assert found.estimate == pytest.approx(W @ y, abs=1e-9)
    assert found.variance == pytest.approx(W**2 @ sd**2, rel=1e-8)
    for j in range(3):
        D = W[j] - W[j + 1 :]
        assert found.worst[j] == pytest.approx((abs(D @ y) / np.sqrt(D**2 @ sd**2)).max(0), 1e-6)


def test_the_constant_has_the_least_error_when_each_point_is_really_removed():
    t, y, _ = uneven(1, 30)
    series, h = local_linear.Series(t, y / 0.2, np.ones(30)), local_linear.bandwidths(t)[::2]
    loss = np.zeros(len(local_linear.CONSTANTS))
    for i in range(30):
        rest = local_linear.Series(*(np.delete(own, i) for own in (t, series.y, series.weight)))
        found = local_linear.fits(rest, h, t[[i]])
        finest = np.flatnonzero(np.isfinite(found.variance))[-1]
        passed = (found.worst <= local_linear.CONSTANTS).argmax(axis=0)
        steps = np.round(np.log(local_linear.CONSTANTS) / np.log(1.3**2.5)).clip(0).astype(int)
        loss += (found.estimate[np.minimum(passed + steps, finest), 0] - series.y[i]) ** 2
    loss = np.convolve(np.pad(loss, 2, "edge"), [1, 2, 3, 2, 1], "valid")
    assert loss[local_linear.calibrate(series, h) == local_linear.CONSTANTS] == pytest.approx(
        min(loss)
    )


def test_the_estimate_is_the_local_line_at_the_reported_bandwidth():
    t, y, sd = uneven(2)
    at = np.array([0.9, 0.1, 0.605, 0.1])
    result = smooth(t, y, at, sd)
    for x, h, estimate in zip(at, result.bandwidth, result.estimate, strict=True):
        assert estimate == pytest.approx((weights(t, np.array([x]), h, sd**-2) @ y)[0])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([1e-80, 3.0, 1e80]), st.sampled_from([0, 1e4]))
def test_order_units_and_origin_do_not_matter(seed, unit, origin):
    t, y, _ = uneven(seed)
    order, first = np.random.default_rng(seed).permutation(len(t)), smooth(t, y)
    second = smooth(unit * (t + origin)[order], unit * (origin - y)[order])
    assert origin - second.estimate / unit == pytest.approx(first.estimate[order], abs=1e-6)
    assert second.bandwidth / unit == pytest.approx(first.bandwidth[order])


@pytest.mark.parametrize("slope", [0, 3])
def test_a_line_without_noise_comes_back(slope):
    t = np.geomspace(1, 1e4, 60)
    at = np.array([0, 1.5, 777, 1.5e4])
    assert smooth(t, 7 + slope * t, at).estimate == pytest.approx(7 + slope * at, abs=1e-5)


def test_a_few_replicated_doses_keep_their_own_means():
    t = np.r_[np.repeat([0, 1, 2, 5], 50), 30]
    fit = smooth(t, np.sin(2 * t) + 0.1 * np.random.default_rng(0).normal(size=len(t)))
    errors = np.abs(fit.estimate - np.sin(2 * t))
    assert (
        errors[:-1].max() < 0.05 and errors[-1] < 0.3 and fit.sigma == pytest.approx(0.1, rel=0.15)
    )


def test_a_gap_is_bridged_without_wild_values():
    rng = np.random.default_rng(0)
    t = np.r_[rng.uniform(0, 1, 100), rng.uniform(2, 3, 100)]
    fit = smooth(t, np.sin(6 * t) + 0.1 * rng.normal(size=200), np.linspace(1, 2, 200))
    assert np.abs(fit.estimate).max() < 2


def test_sigma_is_estimated_from_tied_and_uneven_times():
    rng = np.random.default_rng(0)
    t = rng.exponential(1, 3000).round(3)
    assert smooth(t, 5 * t + 0.3 * rng.normal(size=3000), [1]).sigma == pytest.approx(0.3, rel=0.05)


def test_a_long_series_is_fitted_in_parts(monkeypatch):
    t, y, _ = uneven(3)
    whole = smooth(t, y)
    monkeypatch.setattr(
        local_linear, "_parts", lambda n: (slice(i, i + 50) for i in range(0, n, 50))
    )
    assert smooth(t, y).estimate == pytest.approx(whole.estimate)


@pytest.mark.parametrize("data", [nile, sunspots])
def test_real_series_are_predicted_nearly_as_well_as_by_the_best_fixed_bandwidth(data):
    t, y = data.load().data.to_numpy().T
    ours, fixed = 0, 0
    for fold in range(5):
        out = np.arange(len(t)) % 5 == fold
        ours += np.sum((smooth(t[~out], y[~out], t[out]).estimate - y[out]) ** 2)
        fits = [weights(t[~out], t[out], h) @ y[~out] for h in np.geomspace(2.01, 100, 12)]
        fixed += np.sum((fits - y[out]) ** 2, axis=1)
    assert np.sqrt(ours / fixed.min()) < 1.1


def test_uneven_smoothness_halves_the_error_of_any_fixed_bandwidth():
    t = np.linspace(0, 1, 1000)
    f = np.sin(6 * t) + 3 * (t > 0.35) + 4 * np.exp(-(((t - 0.75) / 0.01) ** 2))
    y = f + 0.2 * np.random.default_rng(0).normal(size=1000)
    fixed = local_linear.fits(
        local_linear.Series(t, y, np.ones(1000)), local_linear.bandwidths(t), t
    )
    assert (
        np.mean((smooth(t, y).estimate - f) ** 2) < 0.5 * ((fixed.estimate - f) ** 2).mean(1).min()
    )


def test_dates_are_days():
    y = uneven(4)[1]
    days = np.arange(len(y)) * 7
    dated, plain = (
        smooth(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), y),
        smooth(days, y),
    )
    assert dated.estimate == pytest.approx(plain.estimate)
    assert dated.bandwidth == pytest.approx(plain.bandwidth)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"t": range(5)}, "one time for each"),
        ({"t": [1, 1, 1, 2, 2, 2]}, "3 or more different"),
        ({"y": [1, 2, np.nan, 4, 5, 6]}, "NaN"),
        ({"y": np.ones((3, 2))}, "give a vector"),
        ({"at": [2020]}, "far outside"),
        ({"sigma": [1, 2]}, "6 of them"),
        ({"sigma": 0}, "positive"),
        ({"t": pd.Series(range(6)), "y": pd.Series(range(6))[::-1]}, "different indexes"),
    ],
)
def test_bad_input(changed, message):
    with pytest.raises(ValueError, match=message):
        smooth(**{"t": range(6), "y": [1, 3, 2, 5, 4, 6]} | changed)
