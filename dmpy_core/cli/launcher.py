"""`dmpy run`: plan the study, hand it to Snakemake, and say how it ended."""

import argparse
import errno
import fcntl
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dmpy_core.cli.bundle import WORKFLOW
from dmpy_core.errors import ConfigError
from dmpy_core.study.config_file import DEFAULT_FILE, read_settings, stands_alone
from dmpy_core.study.opening import HANDOVER, handover, open_plan
from dmpy_core.study.outcome import describe_outcome, has_failed
from dmpy_core.study.plan import STARTED, STORE, Plan
from dmpy_core.study.running import give_up
from dmpy_core.writing import remove

_RUNNING = STORE / "running"
_ONLY_CORES = re.compile(r"((-c|--cores|-j|--jobs)[ =]?(\d+|all))?")


@dataclass(frozen=True)
class Request:
    """The options that say which study is meant, and the others, which are Snakemake's."""

    directory: Path
    files: list[Path]
    changes: list[str]
    profiles: list[str]
    others: list[str]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        parser = argparse.ArgumentParser("dmpy", add_help=False, allow_abbrev=False)
        parser.add_argument("--directory", "-d", type=Path, default=Path())
        parser.add_argument("--configfile", "--configfiles", nargs="+", action="extend", default=[])
        parser.add_argument("--config", "-C", nargs="*", action="extend", default=[])
        parser.add_argument("--profile", action="append", default=[])
        given, others = parser.parse_known_args(arguments)
        files = [Path(name).absolute() for name in given.configfile]
        profiles = [_find_profile(name) for name in given.profile]
        return cls(given.directory, files, given.config, profiles, others)

    def enter_study(self) -> tuple[dict[str, Any], list[Path]]:
        """Go to the study's folder. Gives its settings, merged as by Snakemake, and their files."""
        os.chdir(self.directory)
        here = Path.cwd()
        files = [path.relative_to(here) if here in path.parents else path for path in self.files]
        layers = [read_settings(path) for path in files]
        if self.changes:
            from snakemake.cli import parse_config

            try:
                layers.append(parse_config(self.changes))
            except ValueError as error:
                raise ConfigError(f"--config: {error}") from None
        if not stands_alone(_merged(layers)):
            files.insert(0, DEFAULT_FILE)
            layers.insert(0, read_settings(DEFAULT_FILE))
        return _merged(layers), files

    def command(self) -> list[str]:
        command = [sys.executable, "-Pm", "snakemake", "--snakefile", str(WORKFLOW / "Snakefile")]
        command += [f"--profile={profile}" for profile in self.profiles]
        says_how = r"-[a-z]*[cje].*|--(cores|jobs|executor|workflow-profile)(=.*)?"
        is_local = not self.profiles and "SNAKEMAKE_PROFILE" not in os.environ
        if is_local and not any(re.fullmatch(says_how, each) for each in self.others):
            command.append(f"--cores={os.environ.get('SLURM_CPUS_PER_TASK', 'all')}")
        # Options that take any number of values end where the next option starts.
        if self.files:
            command += ["--configfile", *map(str, self.files)]
        if self.changes:
            command += ["--config", *self.changes]
        return [*command, "--quiet", "reason", "host", "--directory=.", *self.others]


def launch(request: Request) -> int:
    """The exit code: 0 only if all that was asked for is done and nothing failed."""
    settings, files = request.enter_study()
    with _alone_in_folder() as lock:
        plan = open_plan(settings, files)
        if plan.unfinished() or not _ONLY_CORES.fullmatch(" ".join(request.others)):
            STARTED.unlink(missing_ok=True)
            environment = os.environ | {HANDOVER: handover(settings, plan)}
            code, was_stopped = _snakemake(request, environment, lock)
            if not STARTED.exists() and (code or plan.unfinished()):
                return code
            while code and not was_stopped and give_up(plan, STARTED.stat().st_mtime):
                code, was_stopped = _snakemake(request, environment, lock)
        else:
            code = 0
            print("Nothing to be done: all results are up to date.", file=sys.stderr)
        return _conclude(plan, code)


def _conclude(plan: Plan, code: int) -> int:
    print(f"\n{describe_outcome(plan)}", file=sys.stderr)
    return code or int(has_failed(plan))


def _snakemake(request: Request, environment: dict[str, str], lock: int) -> tuple[int, bool]:
    """Its exit code, and whether it was told to stop."""
    signals = []

    def pass_on(number: int, frame: object) -> None:
        signals.append(number)
        if number != signal.SIGINT:  # which the terminal sends to both of us
            process.send_signal(number)

    _RUNNING.touch()
    process = subprocess.Popen(request.command(), env=environment, pass_fds=[lock])
    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    code = process.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    if code >= 0:
        _RUNNING.unlink(missing_ok=True)
    return (code if code >= 0 else 128 - code), bool(signals) or code < 0


@contextmanager
def _alone_in_folder() -> Iterator[int]:
    """A lock that dies with its holders. Snakemake's own outlives a killed run, so is cleared."""
    STORE.mkdir(exist_ok=True)
    with (STORE / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"Another `dmpy run` is at work in {Path.cwd()}. Wait for it, or stop it."
            ) from None
        except OSError as error:
            # A file system without locks leaves Snakemake's lock as the only guard.
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
        else:
            if _RUNNING.exists():
                remove(Path(".snakemake/locks"))
                _RUNNING.unlink()
        yield lock.fileno()


def _find_profile(name: str) -> str:
    """A folder of the user's comes first, then one of ours, then wherever Snakemake looks."""
    if Path(name).exists():
        return str(Path(name).absolute())
    packaged = WORKFLOW / "profiles" / name
    own = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"), "snakemake", name)
    return str(packaged) if packaged.is_dir() and not own.is_dir() else name


def _merged(layers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merged([merged[key], value]) if is_nested else value
    return merged
