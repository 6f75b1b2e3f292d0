"""The workflow and the example study that come with the package."""

import shutil
from pathlib import Path

from dmpy_core.errors import ConfigError, listing

_PACKAGE = Path(__file__).parents[1]
# A wheel holds copies of the checkout's workflow/, config/ and data/example/.
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
WORKFLOW = ROOT / "workflow"


def start_study(folder: Path) -> None:
    """Copy the example's config and data into `folder`, replacing nothing."""
    sources = [ROOT / "config/config.yaml", ROOT / "config/README.md"]
    sources += sorted((ROOT / "data/example").iterdir())
    copies = {source: folder / source.relative_to(ROOT) for source in sources}
    if folder.is_file():
        raise ConfigError(f"{folder} is a file. Name a folder, new or not.")
    if taken := [copy for copy in copies.values() if copy.exists()]:
        raise ConfigError(f"There is already {listing(taken, 3)}. Choose another folder.")
    for source, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
