"""The MSE of a direction against SNR, where MDL has found one source, beside its bounds."""

import numpy as np

import postselect as ps

problem = ps.source_enumeration(sensors=4, snapshots=20, penalty="mdl")
a = np.exp(0.5j * np.arange(4))


def at(snr):
    return problem, 10 ** (snr / 10) * np.outer(a, a.conj()) + np.eye(4)


columns = ["p_0", "p_1", "p_2", "bound_naive", "simulated_mse_msl"]
sweep = ps.sweep(at, range(-9, 9, 3), "SNR (dB)", given=1, of=0, columns=columns, trials=3000)
print(sweep)
sweep.figure.savefig("direction_after_mdl.png", dpi=130)
