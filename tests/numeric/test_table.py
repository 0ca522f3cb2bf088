import numpy as np
import pytest
from numpy.testing import assert_allclose

import postselect as ps
from postselect.numeric.table import Table


def steep(t):
    return np.arctan(300 * (t - 0.37)) + 1j * np.sin(t)


@pytest.mark.parametrize("count", [5, 50_000])
def test_a_table_is_right_where_its_first_cells_fail(count):
    t = np.r_[np.linspace(-1, 2, count), 0.371]
    assert_allclose(Table(steep, -1, 2, 40, 1e-11)(t), steep(t), rtol=0, atol=2e-11)


def test_a_complete_table_needs_the_function_no_more():
    table = Table(steep, -1, 2, 1, 1e-12, nodes=17).complete()
    table.function = None
    t = np.random.default_rng(0).uniform(-1, 2, (30, 40))
    assert_allclose(table(t), steep(t), rtol=0, atol=1e-11)


def test_noise_cannot_be_tabulated():
    with pytest.raises(ps.ConvergenceError):
        Table(lambda t: np.random.default_rng(0).random(len(t)), 0, 1, 1, 1e-9).complete()
