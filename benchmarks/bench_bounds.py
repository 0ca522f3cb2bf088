"""Bounds for a user's own model at many values, beside the closed forms typed into NumPy."""

import numpy as np
import sympy as sp
from sympy import stats
from timing import Row, best_time

import postselect as ps

x, y = sp.symbols("x y", real=True)
v = sp.Symbol("v", positive=True)
rng = np.random.default_rng(0)


def compared(work, beside, ours, theirs, goal=None):
    found, wanted = ours(), theirs()
    scale = np.sqrt(np.diagonal(wanted, axis1=-2, axis2=-1))
    assert np.all(np.abs(found - wanted) < 1e-9 * scale[..., None] * scale[..., None, :])
    return Row(work, beside, best_time(ours), best_time(theirs), goal)


def array_rows(sensors=16, sources=3, snapshots=100):
    angles = sp.symbols(f"t:{sources}", real=True)
    steering = sp.Matrix(sensors, sources, lambda m, k: sp.exp(sp.I * m * angles[k]))
    at, levels, m = np.linspace(0.3, 1.5, sources), np.logspace(-2, 1, 1000), np.arange(sensors)
    A = np.exp(1j * np.outer(m, at))
    D = 1j * m[:, None] * A
    root = rng.normal(size=(sources, 8)) + 1j * rng.normal(size=(sources, 8))
    power = root @ root.conj().T / 16

    def bound(cov, params):
        cov = steering * cov * steering.H + v * sp.eye(sensors)
        model = ps.Model.gaussian(0, cov, [angles, params, v], complex=True, snapshots=snapshots)
        return ps.crb(model, of=angles)

    def stochastic(level):
        R = A @ power @ A.conj().T + level * np.eye(sensors)
        U = power @ A.conj().T @ np.linalg.solve(R, A) @ power
        return level / (2 * snapshots) * np.linalg.inv((left * U.T).real)

    left = D.conj().T @ (np.eye(sensors) - A @ np.linalg.pinv(A)) @ D
    P = ps.hermitian("P", sources)
    correlated = bound(P, P)
    yield compared(
        f"Stochastic array bound, {sensors} × {sources}, 1,000 noise levels",
        "its closed form in a NumPy loop",
        lambda: correlated.at({angles: at, P: power, v: levels}),
        lambda: np.array([stochastic(level) for level in levels]),
        2,
    )

    powers, strengths = sp.symbols(f"p:{sources}", positive=True), np.diag(power).real
    outer = np.einsum("mk,nk->kmn", D * strengths, A.conj())
    slopes = [*(outer + outer.conj().mT), *np.einsum("mk,nk->kmn", A, A.conj()), np.eye(sensors)]

    def slepian_bangs(level):
        relative = np.linalg.inv(A * strengths @ A.conj().T + level * np.eye(sensors)) @ slopes
        J = relative.reshape(len(slopes), -1) @ relative.mT.reshape(len(slopes), -1).T
        return np.linalg.inv(snapshots * J.real)[:sources, :sources]

    slopes, uncorrelated = np.array(slopes), bound(sp.diag(*powers), powers)
    yield compared(
        "The same with sources known to be uncorrelated",
        "Slepian–Bangs in a NumPy loop",
        lambda: uncorrelated.at({angles: at, powers: strengths, v: levels}),
        lambda: np.array([slepian_bangs(level) for level in levels]),
    )


def map_rows(count=8, side=100):
    anchors = rng.uniform(0, 100, (count, 2))
    X, Y = np.meshgrid(*[np.linspace(0, 100, side)] * 2)

    def by_hand():
        offsets = np.stack([X, Y], axis=-1)[..., None, :] - anchors
        u = offsets / np.linalg.norm(offsets, axis=-1, keepdims=True)
        return np.linalg.inv(u.mT @ u / 0.25)

    ranges = [sp.sqrt((x - a) ** 2 + (y - b) ** 2) for a, b in anchors]
    a, b = sp.symbols("a b", real=True)
    distance = sp.sqrt((x - a) ** 2 + (y - b) ** 2)
    given = {"covariates": {a: anchors[:, 0], b: anchors[:, 1]}}
    models = {
        f"Range bound, {side} × {side} map, {count} anchors": ps.Model.gaussian(ranges, v, [x, y]),
        "The same with the anchors as covariates": ps.Model.gaussian(distance, v, [x, y], **given),
        "The same with Laplace noise": ps.Model.iid(
            stats.Laplace("r", distance, sp.sqrt(v)), count, [x, y], **given
        ),
    }
    for work, model in models.items():
        bound = ps.crb(model)
        yield compared(
            work, "vectorised NumPy", lambda b=bound: b.at({x: X, y: Y, v: 0.25}), by_hand, 1 / 3
        )


def rows():
    yield from array_rows()
    yield from map_rows()
