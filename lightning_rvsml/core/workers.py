"""Runs blocks of torch work side by side, each on one thread.

torch's own threads wait for each other after every operation. Among many small operations that
gains little, and on a busy machine it is several times slower than one thread.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """A number of threads. Results do not depend on it."""

    count: int = 1

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Give each item's result in order, holding few at a time. Autograd's mode carries over."""
        if min(self.count, len(items)) < 2:
            yield from map(function, items)
            return
        inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

        def call(item: Item) -> Result:
            with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
                return function(item)

        # Without this call, a new thread's matrix products would start threads of their own.
        with ThreadPoolExecutor(self.count, initializer=torch.get_num_threads) as pool:
            pending: deque[Future[Result]] = deque()
            for item in items:
                pending.append(pool.submit(call, item))
                if len(pending) == 2 * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def run(self, *tasks: Callable[[], object]) -> None:
        """Call tasks that do not depend on each other."""
        deque(self.map(lambda task: task(), tasks), 0)


@contextmanager
def workers_for(device: torch.device) -> Iterator[Workers]:
    """Hand torch's threads over to workers within the block, if the work is on the CPU."""
    count = torch.get_num_threads()
    if count == 1 or device.type != "cpu":
        yield Workers()
        return
    torch.set_num_threads(1)
    try:
        yield Workers(count)
    finally:
        torch.set_num_threads(count)
