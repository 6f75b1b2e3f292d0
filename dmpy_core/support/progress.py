"""Shows that a long computation is alive: a bar in a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS, SECONDS_BETWEEN_LINES = 2.0, 10.0
# What is under way in this process. Compiling is shown by the job that it is part of, if any.
_displays: list[object] = []
_compilations: list[object] = []


@contextmanager
def showing(title: str, share: Callable[[], float | None], is_shown: bool = True) -> Iterator[None]:
    """Reports `share` of the work, or None while it is unknown, once the work has lasted."""
    stop = threading.Event()
    thread = threading.Thread(target=_report, args=(title, share, stop), daemon=True)
    _displays.append(stop)
    if is_shown:
        thread.start()
    try:
        yield
    finally:
        _displays.remove(stop)
        stop.set()
        if is_shown:
            thread.join()


@contextmanager
def compiling() -> Iterator[None]:
    """Marks the job under way as compiling, or with none shows that by itself."""
    with showing("Preparing the model", lambda: None, is_shown=not _displays):
        _compilations.append(own := object())
        try:
            yield
        finally:
            _compilations.remove(own)


def _report(title: str, share: Callable[[], float | None], stop: threading.Event) -> None:
    started = time.monotonic()
    if stop.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    def label() -> str:
        return f"{title} (compiling)" if _compilations else title

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task(escape(label()), total=None)
            while not stop.wait(0.2):
                done = share()
                total = None if done is None else 1
                bar.update(task, description=escape(label()), completed=done, total=total)
        return
    while not stop.wait(SECONDS_BETWEEN_LINES):
        amount = "" if (done := share()) is None else f"{done:.0%} of the planned work, "
        print(f"{label()}: {amount}{time.monotonic() - started:.0f} s", file=sys.stderr)
