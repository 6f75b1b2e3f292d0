"""The config's task. Jobs run its code, whereas models reach them as graphs."""

from typing import Any

from dmpy_core import tasks
from dmpy_core.errors import ConfigError
from dmpy_core.support.user_code import load_object


def load_task(given: str | dict[str, Any] | None) -> Any:
    """The config's `task`, as `simulate` takes it."""
    if given is None:
        return None
    if isinstance(given, dict):
        return tasks.from_settings(given["name"], **{k: given[k] for k in given.keys() - {"name"}})
    if ":" not in given and not given.endswith(".py"):
        return tasks.from_settings(given)
    task = load_object(given)
    if isinstance(task, type):
        raise ConfigError(
            f"{given} is a class. Make one in that file, as in `task = {task.__name__}()`, and "
            "name that."
        )
    return task
