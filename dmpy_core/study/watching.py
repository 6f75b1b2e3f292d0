"""Finds the files and packages that a user's task and statistics use, so that edits redo a job."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import files, packages_distributions
from pathlib import Path
from types import CodeType
from typing import Any

from dmpy_core.study.outline import digest
from dmpy_core.support.manifests import checksum

_UNWATCHED = {Path(os.__file__).parent, Path(__file__).parents[1], Path("/proc"), Path("/sys")}
_TOOL = 4  # an ID of `sys.monitoring` that Python reserves for no debugger or profiler


def state_of(path: Path) -> str:
    """A hash of a file's content, or of the names in a folder."""
    return digest(sorted(p.name for p in path.glob("[!.]*"))) if path.is_dir() else checksum(path)


@contextmanager
def watching(opened: dict[str, str]) -> Iterator[None]:
    """Fill `opened` with the path and the `state_of` all that the user's code runs or reads.

    Python reports the files that it opens itself. Compiled libraries, such as HDF5, do not, so a
    file also counts if the user's code spells its name or passes it first in a call.
    """
    is_on, known_modules = True, set(sys.modules)
    written, named, identifiers = set[Path](), set[str](), set[str]()

    def add(path: Path) -> None:
        name = str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)
        if name not in opened and path not in written:
            opened[name] = ""  # stops the recursion, since the checksum opens the file too
            opened[name] = state_of(path)

    def follow(code: CodeType) -> None:
        sys.monitoring.set_local_events(_TOOL, code, sys.monitoring.events.CALL)
        identifiers.update(name.partition(".")[0] for name in code.co_names)
        named.update(each for each in code.co_consts if isinstance(each, str))
        for each in code.co_consts:
            if isinstance(each, CodeType):
                follow(each)

    def on_call(code: CodeType, offset: int, function: Any, first: Any) -> None:
        if isinstance(first, str | Path):
            named.add(str(first))

    def on_event(event: str, given: tuple[Any, ...]) -> None:
        if is_on and event == "exec" and Path(given[0].co_filename).is_file():
            if path := _own_path(given[0].co_filename):
                add(path)
                follow(given[0])
        elif is_on and event in ("open", "os.listdir", "os.scandir") and _is_called_by_user():
            is_write = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)
            if path := _own_path(given[0]):
                (written.add if is_write else add)(path)

    sys.monitoring.use_tool_id(_TOOL, "dmpy")
    sys.monitoring.register_callback(_TOOL, sys.monitoring.events.CALL, on_call)
    sys.addaudithook(on_event)
    try:
        yield
    finally:
        is_on = False
        sys.monitoring.free_tool_id(_TOOL)
        for path in filter(None, map(_own_path, filter(os.path.isfile, named))):
            add(path)
        # A package's RECORD has the version in its path, and lists every file with its hash.
        used = (set(sys.modules) - known_modules) | (identifiers & known_modules)
        owners = packages_distributions() if identifiers else {}
        for package in {name for top in used - {"dmpy_core"} for name in owners.get(top, ())}:
            for file in files(package) or ():
                if file.name in ("RECORD", "PKG-INFO"):
                    add(Path(file.locate()))


def _own_path(name: Any) -> Path | None:
    """None for a file descriptor, and for a file of Python, of a package or of the system."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    path = Path(os.fsdecode(name)).absolute()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return None if is_installed or not _UNWATCHED.isdisjoint(path.parents) else path


def _is_called_by_user() -> bool:
    frame: Any = sys._getframe(2)
    while frame and not str(frame.f_globals.get("__name__")).startswith("dmpy_user_"):
        if frame.f_code.co_filename.startswith("<frozen importlib._bootstrap_external"):
            return False  # Python is searching for a module, which is reported when it runs
        frame = frame.f_back
    return frame is not None
