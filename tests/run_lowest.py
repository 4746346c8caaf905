"""Runs the quick tests on the lowest version of every dependency that pyproject.toml declares.

python tests/run_lowest.py [--python PATH] [pytest options]

Run it with the project's own environment, in a clone whose kernels are built. It makes a second
environment, or installs into the one of --python, which may already hold a CPU build of torch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
UNUSED = ("lightning-rvsml", "build", "Cython", "import-linter", "mypy", "ruff", "setuptools", "uv")
UNUSED += ("mkdocs", "pre-commit", "transformers")  # the last follows sentence-transformers


def lowest_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    wanted = {one for group in groups for one in group if not one.startswith(UNUSED)}
    return sorted(one.replace(">=", "==") for one in wanted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="the interpreter of an environment that may be changed")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if (python := arguments.python) is None:
            venv.create(scratch)
            python = Path(scratch, "Scripts/python.exe" if os.name == "nt" else "bin/python")
        install = [sys.executable, "-m", "uv", "pip", "install", f"--python={python}"]
        subprocess.run([*install, *lowest_requirements()], check=True)
        tests = [python, "-m", "pytest", "-q", "-m", "not slow", *options]
        sys.exit(subprocess.call(tests, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)}))
