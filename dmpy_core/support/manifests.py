"""Lists of the files that we wrote in a folder, so that we never replace or remove any other."""

import glob
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from dmpy_core.errors import ConfigError, listing
from dmpy_core.support.writing import appearing_whole, write_json

_MANIFESTS, _SET_ASIDE = ".dmpy-files", "set-aside"
# The checksum of a file that has one of our names, but that we cannot vouch for.
_UNKNOWN = "unknown"
_LARGE = 10**6  # bytes
# A folder of regressors, as patterns. Only needed for folders written before manifests were.
REGRESSOR_FILES = (
    *("regressors.json", "regressors.tsv", "collinearity.tsv", "runs.tsv", "notes.tsv"),
    *("bids/dataset_description.json", "bids/README", "bids/sub-*/**/sub-*_desc-*_events.*"),
    *("nilearn/sub-*/sub-*_task-*_events.tsv", "fsl/sub-*/sub-*_task-*.txt"),
    *("spm/sub-*/sub-*_conditions.mat", "convolved/sub-*/sub-*_timeseries.tsv"),
    *("afni/sub-*/sub-*_task-*.1D", "afni/sub-*/sub-*_3dDeconvolve.args"),
)


def checksum(path: Path) -> str:
    """A file's SHA-256, or nothing if there is no such file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def remembered_checksums(memory: Path) -> Iterator[Callable[[Path], str]]:
    """Gives a `checksum` that reads a large file only if its size, times or inode have changed.

    The checksums are kept between runs in the JSON file `memory`.
    """
    earlier, now = {}, {}
    with suppress(OSError, ValueError):
        earlier = json.loads(memory.read_bytes())

    def measure(path: Path) -> str:
        if not path.is_file() or (stat := path.stat()).st_size < _LARGE:
            return checksum(path)
        state = f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        now[state] = earlier.get(state) or checksum(path)
        return now[state]

    yield measure
    if now != earlier:
        write_json(memory, now)


class Manifests:
    """A folder's manifests: for each writer, such as a job, a JSON file that lists its files.

    Users keep nothing in a folder that `is_private`, so a file that has changed there is damaged,
    and is deleted. Elsewhere it is set aside.
    """

    def __init__(self, folder: Path, is_private: bool = False) -> None:
        self.folder, self._is_private = folder, is_private

    def writers(self) -> list[str]:
        """The names of all that have a manifest here."""
        return sorted(path.stem for path in (self.folder / _MANIFESTS).glob("[!.]*.json"))

    def read(self, writer: str) -> dict[str, Any]:
        """The writer's facts, and its checksums by path as "files": none if missing or damaged."""
        try:
            manifest = json.loads(self._path(writer).read_bytes())
            files = {name: value for name, value in manifest["files"].items() if _is_inside(name)}
        except (FileNotFoundError, ValueError, KeyError):
            return {"files": {}}
        return manifest | {"files": files}

    def _write(self, writer: str, files: Mapping[str, str], **facts: Any) -> None:
        _remove_partials(self._path(writer))
        write_json(self._path(writer), {**facts, "files": dict(files)})

    def adopt(self, writer: str, paths: Iterable[Path]) -> None:
        """Take over files that have no manifest. They are set aside, and never deleted."""
        names = (path.relative_to(self.folder).as_posix() for path in paths if path.is_file())
        self._write(writer, dict.fromkeys(names, _UNKNOWN))

    def changed(self, writer: str, measure: Callable[[Path], str] = checksum) -> list[str]:
        """The writer's files that are gone, or no longer as they were written."""
        files = self.read(writer)["files"]
        return [name for name in files if measure(self.folder / name) != files[name]]

    def refuse_foreign(self, names: Iterable[str], ours: Iterable[str]) -> None:
        """Raise if somebody else's file lies where one of these files, or its folder, belongs."""
        wanted = set(names)
        parents = {str(parent) for name in wanted for parent in PurePosixPath(name).parents}
        blocked = {name for name in parents if not (self.folder / name).is_dir()}
        paths = [self.folder / name for name in sorted((wanted | blocked) - set(ours))]
        if foreign := list(filter(os.path.lexists, paths)):
            raise ConfigError(
                f"A result would replace {listing(foreign)}, which this workflow did not write. "
                "Move or rename what is there, or choose another folder for the results."
            )

    def publish(self, writer: str, staged: Path, **facts: Any) -> list[Path]:
        """Replace the writer's files by those under `staged`, and store `facts` in its manifest.

        Gives the files that were set aside.
        """
        found = (path.relative_to(staged) for path in sorted(staged.rglob("*")) if path.is_file())
        names = [path.as_posix() for path in found if _MANIFESTS not in path.parts]
        files = {name: checksum(staged / name) for name in names}
        if not self._is_private:
            self.refuse_foreign(files, self.read(writer)["files"])
        kept = self.withdraw(writer, keep_folders_of=files)
        # The manifest comes first, so that a kill leaves no file of ours unlisted.
        self._write(writer, files, **facts)
        for name in files:
            with appearing_whole(self.folder / name) as partial:
                shutil.move(staged / name, partial)  # a linked folder may be on another disk
        return kept

    def withdraw(self, writer: str, keep_folders_of: Iterable[str] = ()) -> list[Path]:
        """Remove the writer's files, and the folders that this empties.

        A file that has changed may hold somebody's work, so it is set aside. Gives those files.
        """
        files, kept = self.read(writer)["files"], []
        changed = set() if self._is_private else set(self.changed(writer))
        aside = self.folder / _SET_ASIDE / time.strftime("%Y-%m-%d_%H%M%S")
        for name in files:
            if name not in changed:
                (self.folder / name).unlink(missing_ok=True)
            elif os.path.lexists(self.folder / name):
                place = aside / name
                while os.path.lexists(place):
                    place = place.with_stem(f"{place.stem}_")
                place.parent.mkdir(parents=True, exist_ok=True)
                kept.append(Path(shutil.move(self.folder / name, place)))
            else:
                _remove_partials(self.folder / name)
        emptied, needed = (
            {parent for name in names for parent in Path(name).parents[:-1]}
            for names in (files, keep_folders_of)
        )
        for parent in sorted(emptied - needed, reverse=True):
            with suppress(OSError):  # it holds other files, or is a link
                (self.folder / parent).rmdir()
        self._path(writer).unlink(missing_ok=True)
        return kept

    def _path(self, writer: str) -> Path:
        return self.folder / _MANIFESTS / f"{writer}.json"


def _remove_partials(path: Path) -> None:
    """Delete what `appearing_whole` left beside a file when its process was killed."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink()


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
