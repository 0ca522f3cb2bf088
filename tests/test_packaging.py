"""The package is whole, and runs from a wheel outside the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import postselect as ps

ROOT = Path(__file__).parent.parent
FOLDERS = ("postselect", "numeric", "symbolic")


def test_every_folder_is_a_listed_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    files = (file.relative_to(ROOT) for name in FOLDERS for file in (ROOT / name).rglob("*.py"))
    found = {".".join(file.parent.parts).removeprefix("postselect.") for file in files}
    assert found == {name.removeprefix("postselect.") for name in listed}


def test_every_public_name_loads():
    assert all(getattr(ps, name) is not None for name in ps.__all__)


def test_a_wheel_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)
    code = (
        "import postselect as ps, postselect.numeric.arrays as arrays; print(arrays.__file__);"
        "[getattr(ps, name) for name in ps.__all__]; ps.winner(2).bound([0, 1], 'naive')"
    )
    env = {**os.environ, "PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert output.startswith(str(site))
    assert sorted(path.name.split("-")[0] for path in site.iterdir()) == ["postselect"] * 2
