"""Clocks that both sides use."""

import statistics
import time
import timeit
from collections.abc import Callable


def timed[T](function: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def seconds_per_call(function: Callable[[], object]) -> float:
    """The median of five batches of at least 0.2 s, after one call to warm up."""
    function()
    timer = timeit.Timer(function)
    calls, _ = timer.autorange()
    return statistics.median(timer.repeat(5, calls)) / calls
