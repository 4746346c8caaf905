"""Running a Trainer without a trace in the process."""

import logging
import os
import random
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from lightning.pytorch.utilities.warnings import PossibleUserWarning


@contextmanager
def seeded(seed: int, *, gpu: bool) -> Iterator[None]:
    """Unlike Lightning's `isolate_rng`, this puts the states back after an error too."""
    devices = range(torch.cuda.device_count() if gpu else 0)
    with ExitStack() as undo, torch.random.fork_rng(devices, device_type="cuda"):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002 (a user's encoder may draw from it)
        (torch.manual_seed if gpu else torch.default_generator.manual_seed)(seed)
        yield


@contextmanager
def lightning_contained() -> Iterator[None]:
    """Quieten a Trainer, and undo what it does to the process."""
    with ExitStack() as undo, warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore", PossibleUserWarning)
        for category in (DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category, module=r"lightning\.")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        undo.callback(_restore_environment, dict(os.environ))
        os.environ.pop("PL_GLOBAL_SEED", None)  # would change the order of the batches
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            yield
        except SystemExit as stop:
            # Lightning answers Ctrl-C by ignoring any further one and leaving the interpreter.
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, on_interrupt or signal.default_int_handler)
            raise stop.__context__ from None


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved.items() - os.environ.items())
