"""An iterable that reads the next batches in threads while the caller processes the current one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

PREFETCH_COUNT = 4


@dataclass
class PrefetchLoader[Key, Batch]:
    """Yields `read(key)` for each of `keys`, in order.

    Threads suffice in place of DataLoader's processes: a batch is one copy from a memory map, made without the GIL.
    """

    read: Callable[[Key], Batch]
    keys: Sequence[Key]

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Batch]:
        with ThreadPoolExecutor(PREFETCH_COUNT) as pool:
            yield from pool.map(self.read, self.keys, buffersize=PREFETCH_COUNT)
