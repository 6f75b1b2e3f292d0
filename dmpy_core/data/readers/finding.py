"""Finding the files that the settings name, without opening them or importing pandas."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path

from natsort import natsorted

from dmpy_core.data import limits
from dmpy_core.data.readers.bids import find_bids
from dmpy_core.data.readers.sources import Source, Sources
from dmpy_core.data.settings import DataSettings
from dmpy_core.errors import DataError, did_you_mean

_WILDCARD = re.compile(r"(\{[A-Za-z_]\w*\}|\*\*/|\*|\?|\[[^]/]+\])")


def find_sources(settings: DataSettings, folder: Path) -> Sources:
    """The study's tables, in natural order of their paths."""
    given = Path(settings.path).expanduser()
    if _WILDCARD.search(settings.path) and not (folder / given).exists():
        sources = _matching(folder, given)
    elif (path := existing_path(folder, settings.path, "path")).is_dir():
        sources = find_bids(path, settings.task)
    else:
        sources = Sources([Source(path, path.name)])
    if settings.task is not None and not sources.is_bids:
        raise DataError(
            f"`data.task` chooses a task in a BIDS folder, and {settings.path} is not one. "
            "Remove it; `keep:` selects rows of a table."
        )
    limits.refuse_beyond(limits.MAX_FILES, len(sources.tables), "files", settings.path)
    if settings.participants is None:
        return sources
    participants = existing_path(folder, settings.participants, "participants")
    tables = [table for table in sources.tables if table.path != participants]
    return replace(sources, tables=tables, participants=participants)


def existing_path(folder: Path, name: str, key: str) -> Path:
    """The path that the setting `data.<key>` names, relative to `folder`. It must exist."""
    path = folder / Path(name).expanduser()
    if not path.exists():
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise DataError(
            f"`data.{key}` names {name}, but there is nothing at {path.absolute()}.{hint} "
            "Paths are relative to the working folder."
        )
    return path


def _matching(folder: Path, pattern: Path) -> Sources:
    root, parts = folder, list(pattern.parts)
    while len(parts) > 1 and (not _WILDCARD.search(parts[0]) or (root / parts[0]).is_dir()):
        root /= parts.pop(0)
    pieces = _WILDCARD.split("/".join(parts))
    glob = "".join("*" if i % 2 and piece[0] == "{" else piece for i, piece in enumerate(pieces))
    glob = re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", glob)
    shortest, longest = _expression(pieces, "?"), _expression(pieces, "")
    tables = []
    for path in natsorted(root.glob(glob, case_sensitive=False), key=str):
        name = path.relative_to(root).as_posix()
        # Hidden files, and the lock file that Excel keeps beside an open workbook.
        if path.is_dir() or any(part.startswith((".", "~$")) for part in name.split("/")):
            continue
        labels = _labels(name, shortest, longest, pieces)
        tables.append(Source(path, name, labels))
    if not tables:
        raise DataError(
            f"No file matches `data.path`, {pattern}, in {root.absolute()}. Check the pattern "
            "against a file's name; paths are relative to the working folder."
        )
    return Sources(tables)


def _expression(pieces: list[str], lazy: str) -> re.Pattern[str]:
    """The pattern as a regular expression; pieces alternate between plain text and wildcards."""
    parts, seen = [], set()
    for position, piece in enumerate(pieces):
        if position % 2 == 0:
            parts.append(re.escape(piece))
        elif piece[0] == "{":
            name = piece[1:-1]
            parts.append(f"(?P={name})" if piece in seen else f"(?P<{name}>[^/]+{lazy})")
            seen.add(piece)
        else:
            wildcards = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}
            parts.append(wildcards.get(piece, piece.replace("[!", "[^")))
    return re.compile("".join(parts), re.IGNORECASE)


def _labels(
    name: str, shortest: re.Pattern[str], longest: re.Pattern[str], pieces: list[str]
) -> dict[str, str]:
    """What the placeholders stand for in `name`.

    Each takes the least that it can, leaving the rest to `*`. Text that could belong to either
    of two placeholders is an error.
    """
    first, second = shortest.fullmatch(name), longest.fullmatch(name)
    pattern = "".join(pieces)
    if first is None or second is None:
        raise DataError(
            f"{name} does not fit {pattern} in `data.path`: a placeholder is empty, or stands for "
            "two different things. Rename or move the file, or change the pattern."
        )
    if any(len(text) > len(second[key]) for key, text in first.groupdict().items()):
        raise DataError(
            f"{pattern} in `data.path` can read {name} as {first.groupdict()} or as "
            f"{second.groupdict()}. Spell out more of the text around the placeholders, as in "
            "'P_{subject}_{run}.csv'."
        )
    return {key: unicodedata.normalize("NFC", text) for key, text in first.groupdict().items()}
