"""Runs pieces of a long job on threads, showing progress once it has lasted."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from dmpy_core.support.progress import showing

# A sampler that has not converged plans more, so the display stops short of the end.
_MOST_SHOWN = 0.99


def available_cores() -> int:
    """The cores that this process was given, which on a cluster are not all of the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """A stream of its own for each purpose, such as a subject's ID: order plays no part."""
    digest = hashlib.sha256("\0".join(map(str, (seed, *purpose))).encode()).digest()
    return np.random.Generator(np.random.SFC64(int.from_bytes(digest)))


class Work:
    """A context for one job. Compiled programs release the interpreter, so threads use cores."""

    def __init__(self, title: str, cores: int | None = None, progress: bool = True) -> None:
        self._display = showing(title, self.share, progress)
        self.cores = cores or available_cores()
        self._pool = ThreadPoolExecutor(self.cores)
        self._lock, self._is_stopped = threading.Lock(), False
        self._done = self._total = 0.0
        self._shown = self._done_when_shown = 0.0

    def __enter__(self) -> Self:
        self._display.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_stopped = True
        self._pool.shutdown(cancel_futures=True)
        self._display.__exit__(None, None, None)

    def map[T, R](self, function: Callable[[T], R], pieces: Iterable[T]) -> list[R]:
        """The function of each piece, in order, on the threads."""
        return list((self._pool.map if self.cores > 1 else map)(function, pieces))

    def split(self, items: np.ndarray, size: int) -> list[np.ndarray]:
        """Pieces of about `size` items, or smaller ones to give each core its own."""
        count = min(len(items), max(self.cores, len(items) // size))
        return np.array_split(items, count) if count else []

    def expect(self, amount: float) -> None:
        """Add to the work that is planned, in any unit."""
        with self._lock:
            self._total += amount

    def advance(self, amount: float) -> None:
        """Count work as done. If the job was stopped, this ends the thread."""
        if self._is_stopped:
            raise KeyboardInterrupt
        with self._lock:
            self._done += amount

    def share(self) -> float | None:
        """How much to show as done. It never falls: work that is added shares what is left."""
        with self._lock:
            if not self._total:
                return None
            if (gained := self._done - self._done_when_shown) > 0:
                ahead = max(gained, self._total - self._done_when_shown)
                self._shown += (_MOST_SHOWN - self._shown) * gained / ahead
                self._done_when_shown = self._done
            return self._shown
