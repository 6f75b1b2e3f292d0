"""What is known of a study's files before any is opened."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Source:
    """One table of trials."""

    path: Path
    name: str  # the path relative to the data's root, as in the column `source_file`
    labels: dict[str, str] = field(default_factory=dict)  # columns that the path gives
    sidecars: tuple[Path, ...] = ()  # BIDS: the scan's JSON files, the most general first


@dataclass(frozen=True)
class Sources:
    """All the tables of a study."""

    tables: list[Source]
    is_bids: bool = False
    participants: Path | None = None
    sessions: dict[str, Path] = field(default_factory=dict)  # BIDS: each subject's sessions.tsv
