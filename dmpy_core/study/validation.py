"""Reads and validates a config, with errors that give the file, the line and the fix."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dmpy_core.errors import ConfigError, did_you_mean, listing
from dmpy_core.study.config import Config

type Keys = tuple[Any, ...]


def read_settings(path: Path) -> dict[str, Any]:
    """A config file's content, not yet validated."""
    try:
        with path.open("rb") as file:
            settings = yaml.safe_load(file)
    except FileNotFoundError:
        raise ConfigError(
            f"There is no {path} in {Path.cwd()}. Go to the study's folder, or start one with "
            "`dmpy init FOLDER`."
        ) from None
    except yaml.YAMLError as error:
        raise ConfigError(
            f"{path} is not valid YAML: {error}\nCheck the indentation there (spaces, not tabs), "
            "and put quotes around text that holds { } [ ] * or a colon."
        ) from None
    except ValueError as error:
        raise ConfigError(
            f"{path} has a value that looks like a date or a number, but is none: {error}. "
            "Put quotes around it."
        ) from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} should hold keys such as `data:` and `models:`.")
    seen: dict[Keys, int] = {}
    for keys, line, node in _entries(path):
        if keys in seen:
            raise ConfigError(
                f"{path}, line {line}: `{'.'.join(keys)}` is already set on line {seen[keys]}. "
                "Keep one, or merge them."
            )
        seen[keys] = line
        if _is_respelt_label(keys, node):
            raise ConfigError(
                f"{path}, line {line}: YAML reads {node.value} as the number "
                f'{yaml.safe_load(node.value)}. Put it in quotes: "{node.value}".'
            )
    return settings


def _is_respelt_label(keys: Keys, node: yaml.Node) -> bool:
    """Unquoted, 1_1 becomes 11 and 1.10 becomes 1.1, which may name another subject or run."""
    patterns = {"[0-9]+([_:][0-9]+)+"}
    if keys[1:2] == ("exclude",) and keys[-1] != "reason":
        patterns.add(r"\d+\.\d*[1-9]0+")
    elif keys[:2] not in (("data", "keep"), ("data", "drop"), ("data", "order")):
        return False
    is_number = node.tag.endswith((":int", ":float"))
    return is_number and any(re.fullmatch(pattern, node.value) for pattern in patterns)


def validate(settings: Mapping[str, Any], files: Sequence[Path] = ()) -> Config:
    """The checked config. `files`, in the order read, give the lines of mistakes."""
    # YAML gives null for a section whose entries are all commented out.
    empty = {key for key in Config.model_fields if settings.get(key) is None}
    try:
        return Config.model_validate({key: settings[key] for key in settings if key not in empty})
    except ValidationError as error:
        problems = [(_keys_in(settings, each), each) for each in error.errors()]
    lines = {keys: f"{path}, line {n}: " for path in files for keys, n, _ in _entries(path)}
    messages: dict[Keys, list[str]] = {}
    has_unknown = {keys[:-1] for keys, each in problems if each["type"] == "extra_forbidden"}
    for keys, problem in problems:
        # Each kind of value that a key takes has its complaint; the deepest is the one meant.
        is_shallow = any(other[: len(keys)] == keys != other for other, _ in problems)
        if not is_shallow and not (problem["type"] == "missing" and keys[:-1] in has_unknown):
            messages.setdefault(keys, []).append(_advice(keys, problem))
    report = []
    for keys, texts in messages.items():
        starts = (tuple(map(str, keys[:n])) for n in range(len(keys), 0, -1))
        place = next((lines[start] for start in starts if start in lines), "Config: ")
        report.append(place + " ".join(dict.fromkeys(texts)))
    raise ConfigError("\n".join(report))


@cache
def schema() -> dict[str, Any]:
    """The JSON schema that editors and the workflow catalogue read."""
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, **Config.model_json_schema()}


def _entries(path: Path) -> Iterator[tuple[Keys, int, yaml.Node]]:
    """Every value in a YAML file, with its keys and its line."""
    pending: list[tuple[Keys, Any]] = [((), yaml.compose(path.read_bytes()))]
    for keys, node in pending:
        for position, item in enumerate(node.value if isinstance(node.value, list) else ()):
            key, value = item if isinstance(node, yaml.MappingNode) else (item, item)
            place = (*keys, str(position if key is item else key.value))
            pending.append((place, value))
            yield place, key.start_mark.line + 1, value


def _keys_in(settings: Any, problem: Mapping[str, Any]) -> Keys:
    """The problem's place, without the names that pydantic gives to the members of a union."""
    keys = []
    for part in problem["loc"]:
        is_key = isinstance(settings, Mapping) and part in settings
        if is_key or (isinstance(settings, list) and isinstance(part, int)):
            settings = settings[part]
            keys.append(part)
    return (*keys, problem["loc"][-1]) if problem["type"] == "missing" else tuple(keys)


def _advice(keys: Keys, problem: Mapping[str, Any]) -> str:
    name = "`" + ".".join(map(str, keys)) + "`"
    if problem["type"] == "extra_forbidden":
        above, key = keys[:-1], keys[-1]
        known = _known_keys(above, schema())
        # Where the key would be right, if it were indented one step more or less.
        nearby = [(*above, each) for each in known] + ([above[:-1]] if above else [])
        homes = [".".join(map(str, at)) for at in nearby if key in _known_keys(at, schema())]
        where = " or ".join(f"under `{home}`" if home else "at the top level" for home in homes)
        hint = f" Check its indentation: it is one {where}." if homes else did_you_mean(key, known)
        return f"{name} is not a key.{hint} The keys there are: {listing(known, 30)}."
    if problem["type"] == "missing":
        return f"{name} is missing. Add it; config/README.md describes every key."
    if problem["type"] == "value_error":
        return (f"{name}: " if keys else "") + str(problem["ctx"]["error"]).rstrip(".") + "."
    is_mapping = problem["type"] in ("model_type", "dict_type")
    wanted = "Input should be a mapping" if is_mapping else problem["msg"]
    return f"{name} is {problem['input']!r}. {wanted.replace('Input', 'It', 1)}."


def _known_keys(keys: Keys, node: Any) -> list[str]:
    """The keys that are allowed under `keys`, starting from a `node` of the schema."""
    if not isinstance(node, dict):
        return []
    if "$ref" in node:
        node = schema()["$defs"][node["$ref"].rpartition("/")[2]]
    found = [name for member in node.get("anyOf", ()) for name in _known_keys(keys, member)]
    if not keys:
        return found + list(node.get("properties", ()))
    children = [node.get("properties", {}).get(keys[0]), node.get("additionalProperties")]
    children += [node.get("items"), *node.get("patternProperties", {}).values()]
    return found + [name for child in children for name in _known_keys(keys[1:], child)]
