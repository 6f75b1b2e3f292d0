"""Submitting, watching and cancelling jobs on SGE, PBS, Torque and LSF, for the generic profile."""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
from typing import NamedTuple

from dmpy_core.study.plan import LOGS


class Scheduler(NamedTuple):
    """Command templates. `queue` lists the user's jobs, a line each, starting with the number."""

    submit: str
    queue: str
    cancel: str
    ended: str  # matches the line of a job that is still listed, but will not run on


SCHEDULERS = {
    "sge": Scheduler(
        "qsub -terse -V -cwd -S /bin/bash -N dmpy -j y -o {logs} "
        "-l h_rt={clock},{sge_memory}={mb_per_core}M {sge_cores}",
        "qstat -u {user}",
        "qdel",
        r"\sEqw\s",
    ),
    "pbs": Scheduler(
        "qsub -V -N dmpy -j oe -o {logs} -l select=1:ncpus={cores}:mem={mb}mb -l walltime={clock}",
        "qstat -u {user}",
        "qdel",
        r"\sF\s+\S+\s*$",
    ),
    "torque": Scheduler(
        "qsub -V -N dmpy -j oe -o {logs} -l nodes=1:ppn={cores},mem={mb}mb,walltime={clock}",
        "qstat -u {user}",
        "qdel",
        r"\sC\s+\S+\s*$",
    ),
    "lsf": Scheduler(
        "bsub -J dmpy -o {logs}/%J.log -n {cores} -W {minutes} -M {mb}MB "
        "-R span[hosts=1] -R rusage[mem={mb}MB]",
        "bjobs -u {user}",
        "bkill",
        r"\s(DONE|EXIT)\s",
    ),
}


def scheduler() -> Scheduler:
    name = os.environ.get("DMPY_SCHEDULER", "").lower()
    if not name and shutil.which("bsub"):
        name = "lsf"
    elif not name and "SGE_ROOT" in os.environ:
        name = "sge"
    if name not in SCHEDULERS:
        sys.exit(f"Say which scheduler this is: set DMPY_SCHEDULER to {', '.join(SCHEDULERS)}.")
    return SCHEDULERS[name]


def submit(cores: str, mb: str, minutes: str, script: str) -> str:
    """The job's ID."""
    logs = (LOGS / "cluster").absolute()
    logs.mkdir(parents=True, exist_ok=True)
    environment = os.environ.get("DMPY_SGE_PE", "smp")
    command = scheduler().submit.format(
        cores=cores,
        mb=mb,
        mb_per_core=-(-int(mb) // int(cores)),
        minutes=minutes,
        clock="{:02d}:{:02d}:00".format(*divmod(int(minutes), 60)),
        logs=shlex.quote(str(logs)),
        sge_memory=os.environ.get("DMPY_SGE_MEMORY", "mem_free"),
        sge_cores=f"-pe {environment} {cores}" if int(cores) > 1 else "",
    )
    own = os.environ.get("DMPY_SUBMIT_OPTIONS", "")
    done = subprocess.run(
        [*shlex.split(f"{command} {own}"), script], stdout=subprocess.PIPE, text=True
    )
    found = re.search(r"^(?:Job <)?(\d[\w.-]*)", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        sys.exit(f"`{command} {own}` did not give a job's number. {done.stdout}")
    return found[1]


def status(job: str) -> str:
    """A job that has left the queue is a "success": Snakemake then looks for its receipt."""
    system = scheduler()
    command = system.queue.format(user=shlex.quote(getpass.getuser()))
    done = subprocess.run(shlex.split(command), capture_output=True, text=True)
    if done.returncode and "No unfinished job" not in done.stderr + done.stdout:
        return "running"  # the scheduler did not answer
    line = re.search(rf"^\s*{re.escape(job.partition('.')[0])}\b.*$", done.stdout, re.MULTILINE)
    return "running" if line and not re.search(system.ended, line[0]) else "success"


def cancel(*jobs: str) -> str:
    return subprocess.run([scheduler().cancel, *jobs], stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    actions = {each.__name__: each for each in (submit, status, cancel)}
    print(actions[sys.argv[1]](*sys.argv[2:]))
