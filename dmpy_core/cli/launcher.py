"""The arguments that `dmpy run` and `dmpy check` give to Snakemake's own parser."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from snakemake import cli
from snakemake.settings.types import ConfigSettings
from snakemake.utils import available_cpu_count, update_config

from dmpy_core.cli.bundle import WORKFLOW
from dmpy_core.errors import ConfigError
from dmpy_core.study.config import Config
from dmpy_core.study.validation import read_settings, validate

_DEFAULT_FILE = Path("config/config.yaml")


def snakemake_arguments(given: Sequence[str]) -> list[str]:
    """The user's arguments, with our Snakefile, our profiles by name, and by default all cores."""
    words = ["--quiet", "reason", "host", f"--snakefile={WORKFLOW / 'Snakefile'}"]
    for before, word in pairwise(["", *given]):
        if word.startswith("--profile="):
            word = f"--profile={_find_profile(word.partition('=')[2])}"
        words.append(_find_profile(word) if before == "--profile" else word)
    for names in (("--config", "-C"), ("--configfile", "--configfiles")):
        if sum(word.partition("=")[0] in names for word in given) > 1:
            raise ConfigError(f"Only the last {names[0]} would count. Put all values after one.")
    asked = cli.get_argument_parser().parse_args(words)
    for path in asked.configfile or []:
        read_settings(Path(path))  # says on which line a fault is
    if not (asked.cores or asked.jobs or asked.executor or asked.profile or asked.workflow_profile):
        words.insert(0, f"--cores={os.environ.get('SLURM_CPUS_PER_TASK', available_cpu_count())}")
    return words


def enter_study(given: Sequence[str]) -> Config:
    """Go to the folder of the study that these arguments mean, and read its config."""
    asked = cli.get_argument_parser().parse_args(snakemake_arguments(given))
    if asked.targets:
        raise ConfigError(f"`dmpy check` does not take {asked.targets[0]}. See its --help.")
    try:
        given_config = ConfigSettings(cli.parse_config(asked.config), asked.configfile or [])
    except ValueError as error:
        raise ConfigError(f"--config: {error}") from None
    os.chdir(asked.directory or ".")
    return read_config(given_config.overwrite_config, given_config.configfiles)


def read_config(given: Mapping[str, Any], files: Sequence[Path]) -> Config:
    """The settings `given` by `files` and the command line, laid over config/config.yaml."""
    files = [path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path for path in files]
    for path in files:
        read_settings(path)
    if "models" in given and ("data" in given or not _DEFAULT_FILE.exists()):
        return validate(given, files)  # a study of its own
    settings = read_settings(_DEFAULT_FILE)
    update_config(settings, given)
    return validate(settings, [_DEFAULT_FILE, *files])


def _find_profile(name: str) -> str:
    """A folder of the user's comes first, then one of ours, then wherever Snakemake looks."""
    packaged = WORKFLOW / "profiles" / name
    own = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"), "snakemake", name)
    is_ours = packaged.is_dir() and not (own.is_dir() or Path(name).exists())
    return str(packaged) if is_ours else name
