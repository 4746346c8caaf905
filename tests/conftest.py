import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1")
os.environ.update(WANDB_BASE_URL="http://127.0.0.1:9", ORT_DISABLE_TELEMETRY="1")
if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# The peer libraries only see tiny inputs here, and compiling them would take a minute.
os.environ["NUMBA_DISABLE_JIT"] = "1"
# A shell starts background jobs with Ctrl-C ignored, and the tests of it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With torch's millions of objects, Python's default would spend much of the run collecting.
gc.set_threshold(50_000, 10, 10)

# These read the thread count as they are imported.
import numpy as np  # noqa: E402
import torch  # noqa: E402

from lightning_rvsml.measures.kernels import variants  # noqa: E402

if not torch.cuda.is_available():  # Triton reads this as it is imported
    os.environ["TRITON_INTERPRET"] = "1"

# Importing the first registers the device, and the second needs Triton.
collect_ignore = ["fake_device.py", "gpu/compile_kernels.py"]


def pytest_collection_modifyitems(items):
    exhaustive = set(Path(__file__).with_name("exhaustive.txt").read_text().splitlines())
    for item in items:
        if item.nodeid in exhaustive and not os.environ.get("RVSML_EXHAUSTIVE"):
            item.add_marker(pytest.mark.skip("RVSML_EXHAUSTIVE is not set"))
        if {"real_data", "two_ranks"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Give neighbouring tests one worker, since they share costly fixtures, imports and traces."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds one folder per dataset."""
    if not os.environ.get("RVSML_DATA"):
        pytest.skip("RVSML_DATA is not set")
    return Path(os.environ["RVSML_DATA"])


@pytest.fixture(scope="session")
def scratch_root(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")  # which lists all its siblings, so it is called once


@pytest.fixture(autouse=True)
def scratch_folders(scratch_root, monkeypatch):
    """Keep logs, checkpoints and caches out of the checkout and the user's home."""
    monkeypatch.chdir(tempfile.mkdtemp(dir=scratch_root))
    cache = tempfile.mkdtemp(dir=scratch_root)
    for name in ("RVSML_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, cache)


@pytest.fixture(params=variants.supported())
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(variants, "widest", lambda: request.param)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param
