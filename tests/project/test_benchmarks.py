"""The benchmarks reach into the engine, so a renamed part could break one unseen."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_benchmark_imports():
    names = {path.stem for path in (ROOT / "benchmarks").glob("*.py")}
    names.remove("plugin_service")  # Its benchmark starts it, with settings of its own.
    program = "; ".join(f"import benchmarks.{name}" for name in sorted(names))
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
