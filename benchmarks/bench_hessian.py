"""From a model to its first Hessian value: stating it, deriving, compiling and one call.

The model is a Gaussian mean θ seen through a smooth selection, with z = θᵀPθ/σ²:
log f = −‖x − θ‖²/2σ² − log(1 + erf(z − γ)/2). Every peer can express it. Each repeat starts with
empty caches, and imports are not timed.
"""

import functools
import gc
import importlib.util

import numpy as np
import sympy as sp
from timing import Row, best_time

import postselect as ps

SIGMA, GAMMA = 1.3, 0.7


def data(n):
    rng = np.random.default_rng(0)
    Q = np.linalg.qr(rng.normal(size=(n, n // 2)))[0]
    return rng.normal(size=n), rng.normal(size=n) * np.sqrt(2 / n), Q @ Q.T


def ours(x_value, theta_value, P_value):
    N = sp.Symbol("N", integer=True, positive=True)
    x, theta, P = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("theta", N, 1), ps.projector("P", N)
    z = sp.Trace(theta.T * P * theta) / SIGMA**2
    fit = sp.Trace((x - theta).T * (x - theta)) / (2 * SIGMA**2)
    hessian = ps.hessian(-fit - sp.log(1 + sp.erf(z - GAMMA) / 2), theta)
    return ps.lambdify([x, theta, P], hessian)(x_value, theta_value, P_value)


def by_elements(x_value, theta_value, P_value):
    n = len(x_value)
    x, theta = (sp.Matrix(sp.symbols(f"{name}:{n}", real=True)) for name in "xt")
    z = (theta.T * sp.Matrix(P_value) * theta)[0] / SIGMA**2
    log_pdf = -(x - theta).dot(x - theta) / (2 * SIGMA**2) - sp.log(1 + sp.erf(z - GAMMA) / 2)
    score = [log_pdf.diff(t) for t in theta]
    upper = [score[i].diff(theta[j]) for i, j in zip(*np.triu_indices(n), strict=True)]
    hessian = np.zeros((n, n))
    hessian[np.triu_indices(n)] = sp.lambdify([x, theta], upper, cse=True)(x_value, theta_value)
    return hessian + np.triu(hessian, 1).T


def with_casadi(x_value, theta_value, P_value):
    import casadi as ca

    n = len(x_value)
    x, theta, P = ca.MX.sym("x", n), ca.MX.sym("theta", n), ca.MX.sym("P", n, n)
    z = ca.dot(theta, P @ theta) / SIGMA**2
    log_pdf = -ca.sumsqr(x - theta) / (2 * SIGMA**2) - ca.log(1 + ca.erf(z - GAMMA) / 2)
    function = ca.Function("hessian", [x, theta, P], [ca.hessian(log_pdf, theta)[0]])
    return function(x_value, theta_value, P_value).full()


def with_jax(x, theta, P):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.clear_caches()

    def log_pdf(theta, x, P):
        selection = 1 + jax.scipy.special.erf(theta @ P @ theta / SIGMA**2 - GAMMA) / 2
        return -((x - theta) ** 2).sum() / (2 * SIGMA**2) - jax.numpy.log(selection)

    return np.asarray(jax.jit(jax.hessian(log_pdf))(theta, x, P))


def cold_time(route, values, repeats=5):
    kind = type(functools.cache(len))
    caches = [item for item in gc.get_objects() if type(item) is kind]
    caches = [c for c in caches if (c.__module__ or "").startswith(("postselect", "sympy"))]
    times = []
    for _ in range(repeats):
        for cache in caches:
            cache.cache_clear()
        times.append(best_time(lambda: route(*values), repeats=1))
    return min(times)


def rows():
    work = "from a model to its first Hessian value, N = {}"
    values, found = data(16), []
    slow = best_time(lambda: found.append(by_elements(*values)), repeats=1)
    np.testing.assert_allclose(ours(*values), found[0], atol=1e-12)
    yield Row(work.format(16), "SymPy element by element", cold_time(ours, values), slow, 20)
    values = data(256)
    for name, route in [("CasADi", with_casadi), ("JAX", with_jax)]:
        if importlib.util.find_spec(name.lower()):
            np.testing.assert_allclose(ours(*values), route(*values), atol=1e-12)
            yield Row(work.format(256), name, cold_time(ours, values), cold_time(route, values), 2)
