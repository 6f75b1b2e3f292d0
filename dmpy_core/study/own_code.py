"""The user's code that jobs run: a task and statistics. Models reach jobs as graphs instead."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dmpy_core import tasks
from dmpy_core.errors import ConfigError
from dmpy_core.study.plan import digest
from dmpy_core.user_code import load_object, split_reference


def is_reference(task: Any) -> bool:
    return isinstance(task, str) and (":" in task or task.endswith(".py"))


def load_task(given: str | dict[str, Any] | None) -> Any:
    """The config's `task`, as `simulate` takes it."""
    if given is None:
        return None
    if isinstance(given, dict):
        return tasks.from_settings(given["name"], **{k: given[k] for k in given.keys() - {"name"}})
    if not is_reference(given):
        return tasks.from_settings(given)
    task = load_object(given)
    if isinstance(task, type):
        raise ConfigError(
            f"{given} is a class. Make one in that file, as in `task = {task.__name__}()`, and "
            "name that."
        )
    return task


def own_code_hash(references: Iterable[Any]) -> str:
    """Of the files that these name, and of every module beside them that they import."""
    hashes: dict[Path, str] = {}
    for reference in filter(is_reference, references):
        first = Path(split_reference(reference)[0]).expanduser().resolve()
        pending = [first]
        for path in pending:
            if path not in hashes:
                source = path.read_bytes()
                hashes[path] = hashlib.sha256(source).hexdigest()
                pending += _imported(source, first.parent)
    return digest(list(hashes.values()))


def _imported(source: bytes, folder: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return  # reported, with its line, if the file is ever run
    names = [alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names]
    names += [each.module or "" for each in nodes if isinstance(each, ast.ImportFrom)]
    for top in sorted({name.partition(".")[0] for name in names} - {""}):
        yield from folder.glob(f"{top}.py")
        yield from sorted((folder / top).rglob("*.py"))
