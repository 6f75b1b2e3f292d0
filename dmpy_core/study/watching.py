"""Finds the files that a user's task and statistics run or read, so that edits redo their jobs."""

import os
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dmpy_core.study.outline import digest
from dmpy_core.support.manifests import checksum

_INSTALLED = [*site.getsitepackages(), Path(os.__file__).parent, Path(__file__).parents[1]]
_UNWATCHED = [Path(str(each)).resolve() for each in (*_INSTALLED, "/dev", "/proc", "/sys")]


def has_changed(opened: Mapping[str, str]) -> bool:
    return any(_state(Path(name)) != state for name, state in opened.items())


@contextmanager
def watching(opened: dict[str, str]) -> Iterator[None]:
    """Fills `opened` with each such file's checksum, as it was when first used."""
    is_on, written = True, set()

    def add(name: Any) -> None:
        with suppress(TypeError, ValueError, OSError):  # a descriptor, or text that is no path
            path = Path(os.fsdecode(name)).absolute()
            name = str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)
            is_installed = any(map(path.resolve().is_relative_to, _UNWATCHED))
            if name not in opened and path not in written and not is_installed:
                opened[name] = ""  # the checksum opens the file too
                opened[name] = _state(path)

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if not is_on:
            return
        if event == "exec" and Path(getattr(arguments[0], "co_filename", "")).is_absolute():
            add(arguments[0].co_filename)
            # Compiled readers, as of HDF5, open files unheard. The code often spells their names.
            for name in filter(os.path.isfile, _texts(arguments[0])):
                add(name)
        elif event in ("open", "os.listdir", "os.scandir") and _is_called_by_user():
            if event != "open" or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
                add(arguments[0])
            elif isinstance(arguments[0], str | Path):
                written.add(Path(arguments[0]).absolute())

    sys.addaudithook(hear)
    try:
        yield
    finally:
        is_on = False


def _texts(code: Any) -> Iterator[str]:
    for constant in code.co_consts if code.co_filename.startswith(str(Path.cwd())) else ():
        if isinstance(constant, str) and "." in constant:
            yield constant
        elif hasattr(constant, "co_consts"):
            yield from _texts(constant)


def _is_called_by_user() -> bool:
    frame: Any = sys._getframe(2)
    while frame and not str(frame.f_globals.get("__name__")).startswith("dmpy_user_"):
        if frame.f_code.co_filename.startswith("<frozen importlib._bootstrap_external"):
            return False  # the search for a module; the module is heard when it runs
        frame = frame.f_back
    return frame is not None


def _state(path: Path) -> str:
    return digest(sorted(p.name for p in path.glob("[!.]*"))) if path.is_dir() else checksum(path)
