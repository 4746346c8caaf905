"""Running the GPU's kernels: on a GPU if there is one, and else in Triton's interpreter."""

from contextlib import contextmanager

import pytest
import torch

import lightning_rvsml as rv

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def there(sequences):
    return rv.Sequences(sequences).to(DEVICE)


@contextmanager
def by_kernels(*, launches=True):
    """Switch the kernels on, and check that some ran. They get a pretend device's own values."""
    from triton.runtime.jit import KernelInterface

    started = []

    def runner(kernel, grid):
        def run(*args, **options):
            started.append(kernel)
            local = (getattr(one, "local", one) for one in args)
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                kernel.run(*local, grid=grid, warmup=False, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RVSML_GPU_KERNELS", "1")
        patch.setattr(KernelInterface, "__getitem__", runner)
        yield
    assert bool(started) == launches
