"""Loading what a config names as `file.py:name`: a model, a task or a `prepare` function."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from dmpy_core.errors import ConfigError, DmpyError, did_you_mean, listing
from dmpy_core.support.dmpy_imports import answer_old_imports

# What the last load imported from beside the user's file. The next load forgets these, so that
# it sees edits, and so that two studies can each have their own `helpers.py`.
_siblings: set[str] = set()


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the name in `file.py:name`."""
    file, _, name = (part.strip() for part in reference.rpartition(":"))
    if not file.endswith(".py") or not name.isidentifier():
        raise ConfigError(
            f"{reference!r} should be a Python file and a name in it, joined by a colon, "
            "such as 'models.py:my_model'."
        )
    return file, name


def load_object(reference: str, folder: Path | str = ".") -> Any:
    """Run the file in `file.py:name`, relative to `folder`, and return its `name`.

    The file can import modules that lie beside it, and `inspect` can read its source.
    """
    file, name = split_reference(reference)
    path = (Path(folder) / Path(file).expanduser()).resolve()
    if not path.is_file():
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*.py")))
        raise ConfigError(f"{reference}: there is no file {path}.{hint}")
    defined = vars(_run_file(path))
    if name not in defined:
        names = [
            key
            for key, value in defined.items()
            if not key.startswith("_") and not isinstance(value, ModuleType)
        ]
        raise ConfigError(
            f"{reference}: {file} does not define {name!r}.{did_you_mean(name, names)} "
            f"It defines: {listing(names) or 'nothing'}."
        )
    return defined[name]


def describe_failure(error: BaseException, path: Path) -> str:
    """An error's message, with the last line of the user's file at `path` that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}, line {error.lineno}: SyntaxError: {error.msg}"
    what = str(error) if isinstance(error, DmpyError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
    return f"{path.name}, line {lines[-1]}: {what}" if lines else f"{path.name}: {what}"


def _run_file(path: Path) -> ModuleType:
    # A name of its own keeps a user's `random.py` from replacing the real one.
    module = ModuleType(f"dmpy_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    answer_old_imports()
    try:
        with _importing_from(path.parent):
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        kind = type(error) if isinstance(error, DmpyError) else ConfigError
        raise kind(describe_failure(error, path)) from error
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    for name in _siblings:
        sys.modules.pop(name, None)
    _siblings.clear()
    importlib.invalidate_caches()
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    # Cached bytecode would hide an edit of the same length made within the same second.
    caching_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = caching_off
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside functions; last, so it hides nothing
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            origin = Path(getattr(sys.modules[name], "__file__", None) or "")
            beside = origin == folder / f"{top}.py" or origin.is_relative_to(folder / top)
            if beside and top not in known:
                _siblings.add(name)
