"""What the package assumes of Python, of Lightning and of the machines that test it."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
import yaml
from lightning.fabric.accelerators import MPSAccelerator
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def test_every_python_that_the_readme_names_is_accepted():
    [version] = re.findall(r"Python (3\.\d+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert f"{version}.0" in SpecifierSet(PROJECT["requires-python"])


def test_lightning_is_capped_since_workarounds_use_its_private_names():
    [needed] = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == "lightning")
    assert "2.6.9" in needed.specifier and "2.7.0" not in needed.specifier


@pytest.mark.slow
def test_models_work_without_the_private_callback_of_lightnings_rate_finder():
    script = f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
from lightning.pytorch.tuner import lr_finder
del lr_finder._LRCallback
from training import fit, score, small_deep
assert score(fit(small_deep(), epochs=10))["test/accuracy"] > 0.9
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow  # and so not run on the lowest version of Lightning, which no macOS job uses
def test_the_workflow_keeps_lightning_off_an_mps_that_is_only_reported(monkeypatch):
    if not (path := ROOT / ".github/workflows/ci.yml").exists():
        pytest.skip("a source distribution has no workflow")
    monkeypatch.delenv("DISABLE_MPS", raising=False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("platform.processor", lambda: "arm")
    uncached = MPSAccelerator.is_available.__wrapped__
    assert uncached()
    for name, value in yaml.safe_load(path.read_text()).get("env", {}).items():
        monkeypatch.setenv(name, value)
    assert not uncached()
