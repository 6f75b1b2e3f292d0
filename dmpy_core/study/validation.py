"""Reading a config, with errors that give the file, the line and the fix."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dmpy_core.errors import ConfigError, did_you_mean, listing
from dmpy_core.study.config import Config

DEFAULT_FILE = Path("config/config.yaml")
type Keys = tuple[Any, ...]


def stands_alone(settings: Mapping[str, Any]) -> bool:
    """Whether these are a study of their own, not changes to the one in the default file."""
    return "models" in settings and ("data" in settings or not DEFAULT_FILE.exists())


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
    for keys, line in _key_lines(path):
        if keys in seen:
            raise ConfigError(
                f"{path}, line {line}: `{'.'.join(keys)}` is already set on line {seen[keys]}. "
                "Keep one, or merge them."
            )
        seen[keys] = line
    _refuse_respelt_labels(path)
    return settings


def _refuse_respelt_labels(path: Path) -> None:
    """Unquoted, 1_1 becomes 11 and 1.10 becomes 1.1, which may name another subject or run."""
    for keys, node in _nodes(path):
        if not isinstance(node, yaml.ScalarNode) or not node.tag.endswith((":int", ":float")):
            continue
        is_id = keys[1:2] == ("exclude",) and keys[-1] != "reason"
        is_label = is_id or keys[:2] in [("data", key) for key in ("keep", "drop", "order")]
        is_joined = re.fullmatch("[0-9]+([_:][0-9]+)+", node.value)
        if (is_label and is_joined) or (is_id and re.fullmatch(r"\d+\.\d*[1-9]0+", node.value)):
            raise ConfigError(
                f"{path}, line {node.start_mark.line + 1}: YAML reads {node.value} as the number "
                f'{yaml.safe_load(node.value)}. Put it in quotes: "{node.value}".'
            )


def validate(settings: Mapping[str, Any], files: Sequence[Path] = ()) -> Config:
    """The checked config. `files`, in the order read, give the lines of mistakes."""
    # YAML gives null for a section whose entries are all commented out.
    empty = {key for key in Config.model_fields if settings.get(key) is None}
    try:
        return Config.model_validate({key: settings[key] for key in settings if key not in empty})
    except ValidationError as error:
        problems = [(_keys_in(settings, each), each) for each in error.errors()]
    lines = {keys: f"{path}, line {n}: " for path in files for keys, n in _key_lines(path)}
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


def schema() -> dict[str, Any]:
    """The JSON schema that editors and the workflow catalogue read."""
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, **Config.model_json_schema()}


def _nodes(path: Path) -> Iterator[tuple[Keys, yaml.Node]]:
    with path.open("rb") as file:
        pending: list[tuple[Keys, Any]] = [((), yaml.compose(file))]
    for keys, node in pending:
        yield keys, node
        if isinstance(node, yaml.SequenceNode):
            pending += [((*keys, str(i)), item) for i, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            pending += [((*keys, str(key.value)), value) for key, value in node.value]


def _key_lines(path: Path) -> Iterator[tuple[Keys, int]]:
    for keys, node in _nodes(path):
        if isinstance(node, yaml.MappingNode):
            for key, _ in node.value:
                yield (*keys, str(key.value)), key.start_mark.line + 1


def _keys_in(settings: Any, problem: Mapping[str, Any]) -> Keys:
    """The problem's place, without the names that pydantic gives to the members of a union."""
    keys = []
    for part in problem["loc"]:
        if (isinstance(settings, Mapping) and part in settings) or (
            isinstance(settings, list) and isinstance(part, int)
        ):
            settings = settings[part]
        else:
            continue
        keys.append(part)
    return (*keys, problem["loc"][-1]) if problem["type"] == "missing" else tuple(keys)


def _advice(keys: Keys, problem: Mapping[str, Any]) -> str:
    name = "`" + ".".join(map(str, keys)) + "`"
    if problem["type"] == "extra_forbidden":
        known = _known_keys(keys[:-1])
        homes = _other_homes(keys, known)
        moved = f" Check its indentation: it is one {homes}." if homes else ""
        return (
            f"{name} is not a key.{moved or did_you_mean(keys[-1], known)} "
            f"The keys there are: {listing(known, 30)}."
        )
    if problem["type"] == "missing":
        return f"{name} is missing. Add it; config/README.md describes every key."
    if problem["type"] == "value_error":
        return (f"{name}: " if keys else "") + str(problem["ctx"]["error"]).rstrip(".") + "."
    wanted = "Input should be a mapping" if problem["type"] == "model_type" else problem["msg"]
    return f"{name} is {problem['input']!r}. {wanted.replace('Input', 'It', 1)}."


def _other_homes(keys: Keys, siblings: list[str]) -> str:
    """Where a key would be right, if it were indented one step more or less."""
    *above, key = keys
    places = [(*above, each) for each in siblings] + [tuple(above[:-1])] * bool(above)
    homes = [".".join(map(str, place)) for place in places if key in _known_keys(place)]
    return " or ".join(f"under `{home}`" if home else "at the top level" for home in homes)


def _known_keys(keys: Keys) -> list[str]:
    whole = schema()

    def kinds(node: Any) -> Iterator[dict[str, Any]]:
        if isinstance(node, dict):
            yield node
            if "$ref" in node:
                yield from kinds(whole["$defs"][node["$ref"].rpartition("/")[2]])
            for member in node.get("anyOf", ()):
                yield from kinds(member)

    nodes = [whole]
    for key in keys:
        nodes = [
            kind
            for node in nodes
            for child in (
                node.get("properties", {}).get(key),
                node.get("additionalProperties"),
                node.get("items"),
                *node.get("patternProperties", {}).values(),
            )
            for kind in kinds(child)
        ]
    return [name for node in nodes for name in node.get("properties", ())]
