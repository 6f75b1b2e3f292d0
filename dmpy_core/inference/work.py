"""Runs pieces of a long job on threads, showing progress once it has lasted."""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

_QUIET_SECONDS, _SECONDS_BETWEEN_LINES = 2, 10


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
        self._title, self._shows = title, progress
        self.cores = cores or available_cores()
        self._pool = ThreadPoolExecutor(self.cores)
        self._lock, self._is_stopped = threading.Lock(), False
        self._done = self._total = 0.0
        self._started = time.monotonic()
        self._next_report = self._started + _QUIET_SECONDS
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_stopped = True
        self._pool.shutdown(cancel_futures=True)
        if self._bar is not None:
            self._bar.stop()

    def map[T, R](self, function: Callable[[T], R], pieces: Iterable[T]) -> list[R]:
        return list((self._pool.map if self.cores > 1 else map)(function, pieces))

    def expect(self, amount: float) -> None:
        with self._lock:
            self._total += amount

    def advance(self, amount: float) -> None:
        if self._is_stopped:
            raise KeyboardInterrupt
        with self._lock:
            self._done += amount
            if self._shows and time.monotonic() > self._next_report:
                self._report()

    def _report(self) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        console = Console(stderr=True)
        if self._bar is None and (console.is_terminal or console.is_jupyter):
            self._bar = Progress(console=console, transient=True)
            self._bar.add_task(escape(self._title))
            self._bar.start()
        seconds = time.monotonic() - self._started
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self._done, total=self._total)
        elif seconds > _SECONDS_BETWEEN_LINES:
            share = self._done / max(self._total, 1)
            print(
                f"{self._title}: {share:.0%} of the planned work, {seconds:.0f} s", file=sys.stderr
            )
        self._next_report = time.monotonic() + (0.2 if self._bar else _SECONDS_BETWEEN_LINES)
