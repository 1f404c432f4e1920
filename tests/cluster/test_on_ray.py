"""Runs each file of isolated/, in a network namespace that has only loopback."""

import sys
from pathlib import Path

import pytest

from tests.support.isolated import require_isolation, run_isolated, why_not_isolated

CHECKS = sorted(Path(__file__).with_name("isolated").glob("check_*.py"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("path", CHECKS, ids=lambda path: path.stem)
def test_on_ray(path):
    if reason := why_not_isolated():
        pytest.skip(reason)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-v", str(path)]
    assert run_isolated(command).returncode == 0


def test_a_machine_without_namespaces_gets_a_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert why_not_isolated().endswith("cannot be made here: setpriv is not installed")


def test_ray_is_refused_outside_the_namespace():
    with pytest.raises(RuntimeError, match="may only start"):
        require_isolation()
