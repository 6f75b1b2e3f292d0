# The library checks the config, the data and the models, and plans the jobs. The name of a job's
# receipt holds a hash of all that the job depends on, so exactly the stale work is missing.
import os
import sys
from pathlib import Path

from dmpy_core.errors import DmpyError
from dmpy_core.study import opening
from dmpy_core.study.outcome import describe_outcome, has_failed
from dmpy_core.study.plan import LOGS, STARTED, Plan

IS_LAUNCHED = opening.HANDOVER in os.environ


def read_default_config():
    """A config with its own data and models is not merged into config/config.yaml."""
    from dmpy_core.study.config_file import DEFAULT_FILE, read_settings, stands_alone

    files = [Path(name) for name in workflow.overwrite_configfiles or []]
    if not stands_alone(config):
        files.insert(0, DEFAULT_FILE)
    for path in files:
        read_settings(path)  # says on which line a fault is
    if not stands_alone(config):
        workflow.configfile(str(DEFAULT_FILE))
    return files


def current_plan():
    if not workflow.is_main_process:
        # A cluster job. The study's files may have been edited since it was submitted.
        return Plan.load(os.environ[PLAN_VARIABLE])
    try:
        files = read_default_config()
        return opening.handed_over(config) or opening.open_plan(config, files)
    except DmpyError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


# A module's results folder tells its plan from another's. The default file is not read by then.
PLAN_VARIABLE = opening.plan_variable(config)
PLAN = current_plan()
os.environ[PLAN_VARIABLE] = str(PLAN.folder)
os.environ["DMPY_PYTHON"] = sys.executable  # for the generic profile


envvars:
    PLAN_VARIABLE,
    "DMPY_PYTHON",


def receipt(rule):
    return f"{PLAN.store}/{rule}/{{job}}.json"


def log_of(rule):
    return f"{LOGS}/{rule}/{{job}}.log"


def only_job(rule):
    return PLAN.of_rule(rule)[0]


def result(name):
    return str(PLAN.results / name)


def job_of(rule, wildcards):
    return PLAN.jobs[f"{rule}/{wildcards.job}"] if wildcards else only_job(rule)


def needs(rule):
    return lambda wildcards: [str(PLAN.receipt_path(n)) for n in job_of(rule, wildcards).needs]


def title(rule):
    return lambda wildcards: job_of(rule, wildcards).title


def memory(rule):
    return lambda wildcards, attempt: job_of(rule, wildcards).mem_mb * 2 ** (attempt - 1)


def minutes(rule):
    return lambda wildcards, attempt: job_of(rule, wildcards).minutes * 2 ** (attempt - 1)


def cores(rule):
    """On one machine, jobs side by side use cores better than threads within a job do."""
    share = 64
    if workflow.is_main_process and workflow.local_exec and workflow.resource_settings.cores:
        share = -(-workflow.cores // max(1, len(PLAN.of_rule(rule))))
    return lambda wildcards: min(share, job_of(rule, wildcards).threads)


def is_small(rule):
    """Whether its jobs take less time than a cluster's queue would."""
    return all(job.mem_mb <= 1300 and job.minutes <= 11 for job in PLAN.of_rule(rule))


def final_outputs():
    receipts = [str(PLAN.receipt_path(job_id)) for job_id in PLAN.jobs]
    # `dmpy run` gives the verdict itself, without the noise of a failed rule.
    if not IS_LAUNCHED and (PLAN.unfinished() or has_failed(PLAN)):
        receipts.append(VERDICT)
    return receipts


def say_outcome():
    if not IS_LAUNCHED:
        print(f"\n{describe_outcome(PLAN)}\n", file=sys.stderr)


# As paths, these are not among the params whose change makes Snakemake run a job again.
PYTHON, PLAN_FOLDER = Path(sys.executable), PLAN.folder
VERDICT = f"{PLAN.store}/verdict/{PLAN.folder.name}"
RUN_JOB = (
    "{params.python:q} -Pm dmpy_core.study {params.plan:q} {output.receipt:q} {threads} 2> {log:q}"
)


wildcard_constraints:
    job=r"[\w.-]+",


onstart:
    STARTED.touch()


onsuccess:
    say_outcome()


onerror:
    say_outcome()
