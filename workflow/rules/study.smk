# Checks the config, the data and the models before any job starts, and gives each job its key.
import atexit
import contextlib
import os
import re
import shlex
import sys
import time
from pathlib import Path

from dmpy_core.errors import DmpyError
from dmpy_core.study.closing_lines import closing_lines
from dmpy_core.study.outline import FIT_RULES, Outline, digest, folders_for
from dmpy_core.study.results_folder import survey
from dmpy_core.support.status import Status

STARTED = time.time()
IS_MODULE = not workflow.modifier.is_main_snakefile()
EARLIER_DEFAULT_TARGET = workflow.default_target


def prefixed(folders):
    """Where these folders are once a module's `prefix` is applied."""
    modify = workflow.modifier.modify_path
    return {role: Path(modify(f"{path}/")).as_posix() for role, path in folders.items()}


def open_study():
    """Read the config and the data, trace the models, and list the jobs."""
    from dmpy_core.cli.launcher import read_config
    from dmpy_core.study.validation import validate

    if workflow.modifier.skip_configfile:
        settings = validate(config)
    else:
        settings = read_config(config, list(map(Path, workflow.overwrite_configfiles or [])))

    from dmpy_core.study.checking import check_study
    from dmpy_core.study.code_hashes import PINNED
    from dmpy_core.study.preparation import PreparedStudy

    if any(each.name == "CONDA" for each in workflow.deployment_settings.deployment_method):
        pins = Path(workflow.source_path("../envs/dmpy.yaml")).read_text()
        PINNED.update(re.findall(r"([\w-]+)==?(\S+)", pins))
    folders = prefixed(folders_for(settings.results))
    return PreparedStudy(check_study(settings, folders["results"]), folders)


def say_outcome(folder):
    """At exit, since Snakemake calls no hook when there is nothing to be done."""
    if workflow.scheduler and not workflow.dryrun:
        with contextlib.chdir(folder):
            print(f"\n{closing_lines(OUTLINE, STARTED)}", file=sys.stderr)


def stop_if_failed():
    """A job that fails may leave empty files and let the run go on, but the run has failed."""
    problems = OUTLINE.problems(OUTLINE.begun(STARTED))
    if any(each.status == Status.FAILED for each in problems):
        sys.exit(1)


class Fallback(str):
    """A default target that the next rule replaces."""

    def __bool__(self):
        return False


def offer_default_target(name):
    """A workflow that imports this one keeps its own, and gets ours only if it has no rule."""
    workflow.default_target = EARLIER_DEFAULT_TARGET
    if not EARLIER_DEFAULT_TARGET:
        with contextlib.suppress(WorkflowError):  # the rule was not imported
            workflow.default_target = Fallback(getattr(rules, name).rule.name)


# A cluster's job reads the outline, since the study may be edited while the job is in the queue.
OUTLINE_VARIABLE = f"DMPY_OUTLINE_{digest(prefixed(folders_for(str(config.get('results')))))}"
if workflow.is_main_process:
    try:
        STUDY = open_study()
        SURVEY = survey(STUDY.outline)
        OUTLINE, CURRENT = STUDY.outline, SURVEY.current
    except (DmpyError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    os.environ[OUTLINE_VARIABLE] = str(OUTLINE.store / "outline.json")
    if not IS_MODULE:
        from dmpy_core.cli.unlocking import unlock_after_kill

        unlock_after_kill()
        atexit.register(say_outcome, Path.cwd())
else:
    OUTLINE = Outline.load(os.environ[OUTLINE_VARIABLE])
    STUDY, SURVEY, CURRENT = None, None, set(OUTLINE.keys)  # it runs only the job it was sent

# The generic profile runs this Python. Snakemake puts its path into commands without quotes.
if os.path.exists(sys.executable):
    os.environ["DMPY_PYTHON"], sys.executable = sys.executable, shlex.quote(sys.executable)
os.environ["DMPY_SCHEDULER_SCRIPT"] = str(workflow.source_path("../profiles/generic/scheduler.py"))


onsuccess:
    stop_if_failed()


envvars:
    OUTLINE_VARIABLE,
    "DMPY_PYTHON",
    "DMPY_SCHEDULER_SCRIPT",
