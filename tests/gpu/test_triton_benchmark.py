import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.mark.slow
def test_the_benchmark_runs_without_lightning_and_its_peers_give_our_values():
    script = Path(__file__).parents[2] / "benchmarks" / "gpu.py"
    absent = "dict.fromkeys(['lightning', 'pysdtw'])"
    code = f"import runpy, sys; sys.modules.update({absent})"
    code += f"; runpy.run_path({str(script)!r}, None, '__main__')"
    done = subprocess.run([sys.executable, "-c", code, "--tiny"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| our CPU kernels |") == 6 and "2 of 2 queries" in done.stdout
