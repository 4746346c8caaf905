import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_rvsml as rv

pytest.importorskip("triton")

SHARED_BYTES = 99 * 1024  # what a program may have on the smallest of these GPUs


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.slow
def test_every_kernel_compiles_without_spilling(architecture, tmp_path):
    script = Path(__file__).with_name("compile_kernels.py")
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, script, str(architecture)], env=env, text=True)
    compiled = [json.loads(line) for line in lines.splitlines()]
    sources = (Path(rv.__file__).parent / "measures" / "gpu").glob("*.py")
    kernels = re.findall(r"triton.jit\(.*\ndef (\w+)", "".join(map(Path.read_text, sources)))
    assert {one["kernel"] for one in compiled} == set(kernels) and len(kernels) == 6
    assert [one for one in compiled if one["spilled"] or one["shared"] > SHARED_BYTES] == []
