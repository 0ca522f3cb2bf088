"""The frequency MSE of one tone against SNR, with the CRB and the Barankin bound."""

import sympy as sp

import postselect as ps

A, v = sp.symbols("A v", positive=True)
omega, phase = sp.symbols("ω φ", real=True)
tone = sp.Matrix([A * sp.exp(sp.I * (omega * n + phase)) for n in range(16)])
model = ps.Model.gaussian(tone, v * sp.eye(16), [A, omega, phase], complex=True)


def at(snr):
    return model, {A: 1, omega: 1, phase: 0.3, v: 10 ** (-snr / 10)}


bounds = [ps.crb, ps.barankin]
sweep = ps.sweep(at, range(-14, 16, 2), "SNR (dB)", of=omega, bounds=bounds, trials=2000)
print(sweep)
sweep.figure.savefig("tone_threshold.png", dpi=130)
