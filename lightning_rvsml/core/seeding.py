"""Random draws that leave the process's generators as they were."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, *, gpu: bool) -> Iterator[None]:
    """Seed Python, NumPy and torch for a block, and restore their states afterwards.

    Unlike Lightning's `isolate_rng`, this restores them after an error too.
    """
    devices = range(torch.cuda.device_count() if gpu else 0)
    with ExitStack() as undo, torch.random.fork_rng(devices, device_type="cuda"):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002 (a user's encoder may draw from it)
        (torch.manual_seed if gpu else torch.default_generator.manual_seed)(seed)
        yield
