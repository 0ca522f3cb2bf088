"""Seeds, workers, memory and sweeps."""

import tracemalloc

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi
from test_problems import BOX, EXACT, PHI, SIGMA, H

import postselect as ps
from postselect.numeric.selection.infinite import has_heavy_tail


def same(first, second):
    for name in ("mse", "mse_se", "bias", "trace_se"):
        assert_array_equal(getattr(first, name), getattr(second, name))
    assert first.quantiles == second.quantiles


def test_a_seed_gives_the_same_result_for_any_workers():
    alone = EXACT.simulate(PHI, "psml", 900_000, seed=4)
    same(alone, EXACT.simulate(PHI, "psml", 900_000, seed=4, jobs=2))
    assert alone.trace != EXACT.simulate(PHI, "psml", 900_000, seed=5).trace


def test_simulations_and_sweeps_run_on_a_dask_cluster():
    from distributed import Client, LocalCluster

    def build(sigma):
        return ps.subspace_detection(H, 3, sigma), PHI

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            remote = [problem.simulate(PHI, "msl", 900_000, jobs=-1) for problem in (EXACT, BOX)]
            rows = ps.sweep(build, [0.5, 1, 2], trials=1000, jobs=-1).rows
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    for problem, simulation in zip((EXACT, BOX), remote, strict=True):
        same(simulation, problem.simulate(PHI, "msl", 900_000))
    assert rows == ps.sweep(build, [0.5, 1, 2], trials=1000).rows


def test_memory_does_not_grow_with_the_trials():
    def peak(trials):
        tracemalloc.start()
        EXACT.simulate(PHI, "msl", trials)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10)
    assert peak(10**7) < 1.3 * peak(10**6)


def test_quantiles_of_the_error():
    simulation = EXACT.fixed(1).simulate(PHI, "msl", 10**6)
    for level, found in simulation.quantiles.items():
        assert_allclose(found, SIGMA * chi.ppf(level, 4), rtol=0.005)


def test_heavy_tails_are_told_from_light_ones():
    rng = np.random.default_rng(0)
    jump = np.where(rng.random((200, 5000)) < 0.004, 50, 0)
    for light in (rng.normal(size=(200, 5000)), rng.normal(size=(200, 5000)) + jump):
        assert sum(map(has_heavy_tail, np.abs(light))) == 0
    assert sum(map(has_heavy_tail, np.abs(rng.standard_cauchy((200, 5000))))) == 200


def test_a_sweep_holds_each_points_results():
    sweep = ps.sweep(
        lambda g: (ps.subspace_detection(H, g, SIGMA), PHI), [1, 4.5], "γ", trials=5000
    )
    row = sweep.table.iloc[1]
    assert row["γ"] == 4.5
    assert row["mse_psml"] == EXACT.risk(PHI, "psml").trace
    assert row["bound_normalized"] == EXACT.bound(PHI, "normalized").trace
    assert row["p_1"] == EXACT.probabilities(PHI)[1]
    assert abs(row["simulated_mse_msnl"] - row["mse_msnl"]) < 4.5 * row["simulated_mse_msnl_se"]
    assert len(sweep.figure.axes) == 3
    with pytest.raises(ValueError, match="pair"):
        ps.sweep(lambda g: EXACT, [1])


def test_a_sweep_leaves_out_only_what_is_past_a_limit():
    sweep = ps.sweep(lambda n: (ps.thresholding(n, 4), np.zeros(n) + 1), [2000], "n")
    (row,) = sweep.rows
    assert np.isnan(row["mse_msnl"]) and np.isnan(row["bound_normalized"])
    assert row["mse_psml"] == ps.thresholding(2000, 4).risk(np.ones(2000), "psml").trace
    assert any(note.startswith("mse_msnl and bias_msnl: left out") for note in sweep.notes)
    assert "MSNL" not in sweep.figure.axes[0].get_legend_handles_labels()[1]
