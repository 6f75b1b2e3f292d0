"""Submits, watches and cancels jobs on SGE, PBS, Torque and LSF, for Snakemake's generic executor.

python scheduler.py submit CORES MEGABYTES MINUTES SCRIPT | status JOB | cancel JOB...
"""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Scheduler(NamedTuple):
    """Command templates, and patterns for what they print."""

    submit: str
    queue: str  # lists the user's jobs, a line each, starting with the number
    ended: str  # the line of a job that is still listed, but will not run on
    history: str  # says how a job ended
    cancel: str


# Without -S, PBS runs the script in the login shell. Without the slash, -o names a file.
_PBS = "qsub -V -S /bin/bash -N dmpy -j oe -o {logs}/ -l walltime={clock} "
SCHEDULERS = {
    "sge": Scheduler(
        "qsub -terse -V -cwd -S /bin/bash -N dmpy -j y -o {logs} "
        "-l h_rt={clock},{sge_memory}={mb_per_core}M {sge_cores}",
        *("qstat -u {user}", r"\sE[a-zA-Z]*qw\s", "qacct -j {job}", "qdel"),
    ),
    "pbs": Scheduler(
        _PBS + "-l select=1:ncpus={cores}:mem={mb}mb",
        *("qstat -u {user}", r"\sF\s+\S+\s*$", "qstat -x -f {job}", "qdel"),
    ),
    "torque": Scheduler(
        _PBS + "-l nodes=1:ppn={cores},mem={mb}mb",
        *("qstat -u {user}", r"\sC\s+\S+\s*$", "qstat -f {job}", "qdel"),
    ),
    # Most sites reserve memory per core, and some per host. `/host` says which is meant.
    "lsf": Scheduler(
        "bsub -J dmpy -o {logs}/%J.log -n {cores} -W {minutes} -M {mb}MB "
        "-R span[hosts=1] -R rusage[mem={lsf_memory}]",
        *("bjobs -u {user}", r"\s(DONE|EXIT|ZOMBI)\s", "bjobs {job}", "bkill"),
    ),
}
_FAILED = re.compile(r"^\s*([Ee]xit_status|failed)[\s=]+-?[1-9]|\s(EXIT|ZOMBI)\s", re.MULTILINE)
# A PBS job that was moved to another server is missing from the queue, but answers to its ID.
_UNFINISHED = re.compile(r"^\s*job_state = [BEHQRSTUW]", re.MULTILINE)


def scheduler() -> Scheduler:
    """The one that DMPY_SCHEDULER names, or that this machine is seen to have."""
    name = os.environ.get("DMPY_SCHEDULER", "").lower()
    if not name and shutil.which("bsub"):
        name = "lsf"
    elif not name and "SGE_ROOT" in os.environ:
        name = "sge"
    if name not in SCHEDULERS:
        sys.exit(f"Say which scheduler this is: set DMPY_SCHEDULER to {', '.join(SCHEDULERS)}.")
    return SCHEDULERS[name]


def submit(cores: str, mb: str, minutes: str, script: str) -> str:
    """Submit a job's script with these requests, and give the job's ID."""
    logs = Path("logs/cluster").absolute()
    logs.mkdir(parents=True, exist_ok=True)
    environment = os.environ.get("DMPY_SGE_PE", "smp")
    per_core = -(-int(mb) // int(cores))
    lsf = {"": f"{mb}MB/host", "core": f"{per_core}MB", "job": f"{mb}MB"}
    if (lsf_memory := lsf.get(os.environ.get("DMPY_LSF_MEMORY", ""))) is None:
        sys.exit("Set DMPY_LSF_MEMORY to core or job, or leave it unset.")
    command = scheduler().submit.format(
        cores=cores,
        mb=mb,
        mb_per_core=per_core,
        lsf_memory=lsf_memory,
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
    """One of "running", "success" and "failed".

    A job that is gone without a trace is a "success": Snakemake then looks for its files.
    """
    system = scheduler()
    done = _ask(system.queue.format(user=shlex.quote(getpass.getuser())))
    if done.returncode and "No unfinished job" not in done.stderr + done.stdout:
        return "running"  # the scheduler did not answer
    line = re.search(rf"^\s*{re.escape(job.partition('.')[0])}\b.*$", done.stdout, re.MULTILINE)
    if line and not re.search(system.ended, line[0]):
        return "running"
    if line and system is SCHEDULERS["sge"]:
        cancel(job)  # in an error state, it would stay in the queue for good
        return "failed"
    try:
        history = _ask(system.history.format(job=shlex.quote(job))).stdout
    except FileNotFoundError:  # a site may not offer qacct
        history = ""
    # SGE gives a record for each start of the job, and for older jobs that had its number.
    latest = re.split(r"(?m)^=+$", history)[-1]
    if _UNFINISHED.search(latest):
        return "running"
    return "failed" if _FAILED.search(latest) else "success"


def _ask(command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(shlex.split(command), capture_output=True, text=True)


def cancel(*jobs: str) -> str:
    """Delete these jobs, and give what the scheduler said."""
    return subprocess.run([scheduler().cancel, *jobs], stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    actions = {each.__name__: each for each in (submit, status, cancel)}
    print(actions[sys.argv[1]](*sys.argv[2:]))
