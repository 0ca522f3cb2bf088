import matplotlib
import mpmath
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def global_precision_is_left_alone():
    yield
    assert mpmath.mp.dps == 15
