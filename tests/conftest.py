import shutil
import subprocess

import matplotlib
import mpmath
import pytest
from hypothesis import settings
from scipy import io

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def global_precision_is_left_alone():
    yield
    assert mpmath.mp.dps == 15


@pytest.fixture(scope="session")
def octave(tmp_path_factory):
    """run(script, functions, **values) gives the script's variables. `functions` holds .m texts."""
    if not shutil.which("octave-cli"):
        pytest.skip("Octave is not installed, so MATLAB source is not run")

    def run(script, functions, **values):
        folder = tmp_path_factory.mktemp("octave")
        for name, text in functions.items():
            (folder / f"{name}.m").write_text(text)
        io.savemat(folder / "given.mat", values)
        (folder / "script.m").write_text(f"load given.mat\n{script}\nsave -v7 found.mat\n")
        command = ["octave-cli", "--norc", "--no-history", "--quiet", "script.m"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return io.loadmat(folder / "found.mat")

    return run


def pytest_terminal_summary(terminalreporter):
    if any("Octave" in str(test.longrepr) for test in terminalreporter.stats.get("skipped", [])):
        terminalreporter.write_line("Octave is not installed, so the MATLAB tests were skipped.")
