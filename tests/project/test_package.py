"""What importing costs, what a wheel holds, and kernels in a read-only installation."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from streamcoco.cli import main

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "streamcoco"
EDGES = {"bentoml", "ray", "matplotlib", "pyarrow", "pandas", "sklearn", "river", "httpx"}
HEAVY = EDGES | {"numpy", "numba", "scipy", "maxflow"}


def imported_by(*arguments):
    """The top-level packages that `python ARGUMENTS` imports."""
    command = [sys.executable, "-X", "importtime", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "streamcoco" in packages
    return packages


@pytest.mark.parametrize("command", ["", "demo", "evaluate", "relabel", "serve"])
def test_help_loads_no_heavy_library(command):
    assert not imported_by("-m", "streamcoco", *command.split(), "--help") & HEAVY


@pytest.mark.parametrize("command", main.commands)
def test_every_command_prints_its_help(command):
    result = CliRunner().invoke(main, [command, "--help"], catch_exceptions=False)
    assert "--help" in result.stdout


def test_importing_the_package_loads_no_heavy_library():
    assert not imported_by("-c", "import streamcoco") & HEAVY


def test_the_engine_loads_no_library_of_the_edges():
    program = "from streamcoco import *; Relabeler(['a', 'b']).push([0.1, 0.8], features=[0, 1])"
    assert not imported_by("-c", program) & EDGES


def test_a_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    # By way of a source distribution, as a package index would build it.
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in PACKAGE.rglob("*") if "__pycache__" not in path.parts)
    assert packed == {path.relative_to(ROOT).as_posix() for path in files if path.is_file()}
    assert {Path(name).suffix for name in packed} >= {".html", ".js", ".css", ".typed"}


KERNEL = """
import numpy as np
from streamcoco.core import rows

print(rows.__file__, rows.peaks(np.array([[1.0, 3.0]]))[0], len(rows.peaks.stats.cache_hits))
"""


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_kernels_work_in_a_read_only_package(home_is_writable, tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    shutil.copytree(PACKAGE, site / "streamcoco", ignore=shutil.ignore_patterns("__pycache__"))
    home.mkdir(0o755 if home_is_writable else 0o555)
    for path in (site, *site.rglob("*")):
        path.chmod(0o555)
    # In a user namespace of its own, root obeys permissions too.
    command = [*(["unshare", "--user"] if os.geteuid() == 0 else []), sys.executable, "-c", KERNEL]
    caches = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    env = {key: value for key, value in os.environ.items() if key not in caches}
    for cache_hits in (0, int(home_is_writable)):
        output = subprocess.check_output(command, cwd=site, env=env | {"HOME": home}, text=True)
        assert output == f"{site}/streamcoco/core/rows.py [1] {cache_hits}\n"
    assert not list(site.rglob("__pycache__"))
