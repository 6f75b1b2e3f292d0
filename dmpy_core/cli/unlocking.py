"""Snakemake's lock outlives a killed run. It is cleared only if that run is known to be dead."""

import atexit
import os
import socket
from pathlib import Path

import psutil

from dmpy_core.support.writing import remove


def unlock_after_kill() -> None:
    """Clear a dead run's lock, and note this run's host and process in the lock's folder."""
    folder, host = Path(".snakemake/locks").absolute(), socket.gethostname()
    runs = [path.name.rsplit(".", 2) for path in folder.glob("*.*.run")]
    if runs and all(where == host and _is_dead(int(process)) for where, process, _ in runs):
        remove(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (own := folder / f"{host}.{os.getpid()}.run").touch()
    atexit.register(own.unlink, missing_ok=True)


def _is_dead(process: int) -> bool:
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
