"""Claims about your own paper. Run `postselect verify examples/my_claims.py`, or use pytest."""

import sympy as sp

import postselect as ps

N, M = sp.symbols("N M", integer=True, positive=True)
sigma = sp.Symbol("sigma", positive=True)
H, theta = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("theta", M, 1)

model = ps.Model.gaussian(H * theta, sigma**2, theta)
x = model.data
error = (H.T * H).inv() * H.T * x - theta
residual = x - H * (H.T * H).inv() * H.T * x

claims = [
    ps.Claim("1", model.score, H.T * (x - H * theta) / sigma**2, says="the score"),
    ps.Claim(
        "2",
        error * error.T,
        sigma**2 * (H.T * H).inv(),
        model=model,
        says="the MSE of least squares",
    ),
    ps.Claim("3", H * (H.T * H).inv() * H.T, sp.Identity(N), "<=", says="a projector is below I"),
    ps.Claim(
        "4",
        residual.T * residual,
        N * sigma**2,
        model=model,
        says="the mean residual energy, as in the first draft",
        expect="refuted",
        correction=ps.Claim("4a", residual.T * residual, (N - M) * sigma**2, model=model),
    ),
]


def test_claims():
    assert ps.verify(claims)


if __name__ == "__main__":
    print(ps.verify(claims))
