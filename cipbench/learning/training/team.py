"""Who shares a step: threads within a process, and the processes of `torch.distributed`.

Each works out the gradient on its share of the batch. torch's own threads would split every
operation and wait for each other after it, which gains little on small networks and stalls when a
core is busy. A team waits three times in a step.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 4  # more would queue for the interpreter, so further cores split operations
LEAST_FLOPS = 2e8  # in a core's share of an update, to be worth waking it


class Team:
    """Use it in `with`, which sets the threads that torch gives each member.

    Args:
        threads: The members in this process.
        cores: For each of them. By default, torch's setting is left as it is.
        ranks: The processes. Above 1, all those of the default process group.
    """

    def __init__(self, threads: int = 1, cores: int | None = None, ranks: int = 1) -> None:
        self.threads, self.ranks, self.size = threads, ranks, threads * ranks
        self.rank = dist.get_rank() if ranks > 1 else 0
        self.members = range(self.rank * threads, (self.rank + 1) * threads)
        self._before = torch.get_num_threads()
        self._cores = cores or self._before
        self._pool = ThreadPoolExecutor(threads, "cipbench-training", self._set_cores)

    @classmethod
    def on_cores(cls, pieces: int, flops: float = math.inf, ranks: int = 1) -> Self:
        """The team for this process's cores, and work that divides into at most so many pieces."""
        cores = int(max(min(torch.get_num_threads(), flops / LEAST_FLOPS), 1))
        sizes = range(1, min(cores, pieces, MOST_THREADS) + 1)
        threads = max(sizes, key=lambda size: (cores // size * size, size))
        return cls(threads, cores // threads, ranks)

    def __enter__(self) -> Self:
        self._set_cores()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        if self._cores != self._before:
            torch.set_num_threads(self._before)

    def share(self, count: int, member: int) -> int:
        """The examples that a member takes of so many."""
        return (count + member) // self.size

    def spans(self, whole: slice) -> list[slice]:
        """A part of a vector for each thread."""
        length = whole.stop - whole.start
        ends = (whole.start + length * part // self.threads for part in range(self.threads + 1))
        return [slice(start, stop) for start, stop in pairwise(ends) if start < stop]

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Each thread, the caller's included, takes the next item when it is free."""
        results: list[Any] = [None] * len(items)
        waiting = iter(range(len(items)))

        def take() -> None:
            try:
                for index in waiting:
                    results[index] = work(items[index])
            finally:
                deque(waiting, 0)  # after an error or an interrupt, nothing more is begun

        helpers = [self._pool.submit(take) for _ in range(min(self.threads, len(items)) - 1)]
        take()
        for helper in helpers:
            if not helper.cancel():  # one that never got a core is not waited for
                helper.result()
        return results

    def add_across_ranks(self, values: Tensor) -> Tensor:
        """In place. The losses call parts of a network, so a DDP wrapper would see nothing."""
        if self.ranks > 1:
            dist.all_reduce(values)
        return values

    def agreed(self, value: Item) -> Item:
        """The first rank's."""
        box = [value]
        if self.ranks > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def _set_cores(self) -> None:
        if torch.get_num_threads() != self._cores:
            torch.set_num_threads(self._cores)
