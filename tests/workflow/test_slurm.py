"""The Slurm profile on a real one-node Slurm, and the generic profile on stand-in commands."""

import ipaddress
import os
import runpy
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

CONF = Path("/etc/slurm/slurm.conf")  # a job's srun looks nowhere else
ROOT = Path(__file__).parents[2]
ALLOWED = ROOT / ".tools/slurm-allowed"
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def until(find, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "Slurm did not get there"
        time.sleep(0.1)
    return found


@pytest.fixture
def slurm(tmp_path_factory):
    host = socket.gethostname().partition(".")[0]
    if not ALLOWED.exists() or os.geteuid() != 0:
        pytest.skip("needs root, and .ci/install-slurm to have been run")
    if CONF.exists():
        pytest.skip(f"{CONF} exists, and is not this test's to replace")
    if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
        pytest.skip(f"{host} is not a loopback address, and this Slurm has no authentication")
    folder, daemons = tmp_path_factory.mktemp("slurm"), []
    with CONF.open("x") as file:
        file.write(SETTINGS.format(host=host, folder=folder))
    try:
        with (folder / "daemons.log").open("w") as log:
            for name in ("slurmctld", "slurmd"):
                daemons.append(subprocess.Popen([f"/usr/sbin/{name}", "-D"], stderr=log))
        until(lambda: ask("sinfo", "-h", "-o", "%T") == "idle", 60)
        yield
    finally:
        for job in ask("squeue", "-h", "-o", "%i").split():
            ask("scancel", job)
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()
        CONF.unlink()


def test_slurm_gives_the_local_numbers_and_retries_a_cancelled_job(study, slurm):
    study.config["models"].pop("two")
    study.config["fit"] = {"individual": "mcmc", "hierarchical": "mcmc"}
    study.config["results"] = "from slurm"
    study.with_regressors()
    options = ["--slurm-no-account", "--slurm-status-command=squeue"]
    options += ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
    with (study.folder / "run.log").open("w") as log:
        process = study.start("dmpy", "run", "--profile", "slurm", "-c1", *options, stdout=log)
    cancelled = until(lambda: ask("squeue", "-h", "-t", "running", "-o", "%i") or process.poll())
    ask("scancel", str(cancelled).split()[0])
    assert process.wait(600) == 0, (study.folder / "run.log").read_text()
    listed = ask("squeue", "-h", "-t", "all", "-S", "i", "-o", "%T %k %m %l").splitlines()
    jobs = [line.split() for line in listed]
    assert len(jobs) == 3  # two fits and the retry; the small rules ran locally
    ((_, rule, memory, limit),) = (job for job in jobs if job[0] == "CANCELLED")
    ((_, _, more_memory, more_time),) = (job for job in jobs if job[:2] == ["COMPLETED", rule])
    assert int(more_memory.rstrip("M")) == 2 * int(memory.rstrip("M"))
    assert int(more_time.partition(":")[0]) == 2 * int(limit.partition(":")[0])
    assert study.tables("from slurm") == study.afresh()


STAND_INS = {
    "sge": ("qsub", "4711", "qstat", "   4711 0.5 dmpy me r 01/02/2027 09:00:00 all.q 1"),
    "pbs": ("qsub", "4711.head", "qstat", "4711.head me workq dmpy 1 1 4 2gb 02:05 R 00:01"),
    "torque": ("qsub", "4711.head", "qstat", "4711.head me batch dmpy 1 1 4 2gb 02:05 Q --"),
    "lsf": ("bsub", "Job <4711> is submitted to queue <q>.", "bjobs", "4711 me RUN q a b dmpy"),
}
REQUESTS = {
    "sge": "-l h_rt=02:05:00,mem_free=500M -pe smp 4 -q long job.sh",
    "pbs": "cluster/ -l walltime=02:05:00 -l select=1:ncpus=4:mem=2000mb -q long job.sh",
    "torque": "cluster/ -l walltime=02:05:00 -l nodes=1:ppn=4,mem=2000mb -q long job.sh",
    "lsf": "-n 4 -W 125 -M 2000MB -R span[hosts=1] -R rusage[mem=2000MB/host] -q long job.sh",
}
# The command that says how a job ended, the test for its arguments, and its two answers.
HISTORIES = {
    "sge": ("qacct", "-j", "failed       0\nexit_status  0", "failed       100\nexit_status  137"),
    "pbs": ("qstat", "-x", "    Exit_status = 0", "    Exit_status = -29"),
    "torque": ("qstat", "-f", "    exit_status = 0", "    exit_status = 271"),
    "lsf": ("bjobs", "4711", "4711 me DONE q a b dmpy", "4711 me EXIT q a b dmpy"),
}


def stand_in(folder, name, script):
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize("name", STAND_INS)
def test_each_schedulers_commands(name, tmp_path, monkeypatch):
    schedulers = SimpleNamespace(**runpy.run_path(ROOT / "workflow/profiles/generic/scheduler.py"))
    submit, reply, queue, line = STAND_INS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DMPY_SCHEDULER", name)
    monkeypatch.setenv("DMPY_SUBMIT_OPTIONS", "-q long")
    stand_in(tmp_path, submit, f'echo "$@" > asked; echo "{reply}"')
    job = schedulers.submit("4", "2000", "125", "job.sh")
    assert job.startswith("4711") and REQUESTS[name] in (tmp_path / "asked").read_text()
    answers = {f'echo "{line}"': "running", "exit 1": "running", "echo 47110 R": "success"}
    for script, expected in answers.items():
        stand_in(tmp_path, queue, script)
        assert schedulers.status(job) == expected
    history, first, *replies = HISTORIES[name]
    for text, expected in zip(replies, ["success", "failed"], strict=True):
        stand_in(tmp_path, history, f'if [ "$1" = {first} ]; then echo "{text}"; fi')
        assert schedulers.status(job) == expected
    if name == "pbs":
        stand_in(tmp_path, history, 'if [ "$1" = -x ]; then echo "    job_state = R"; fi')
        assert schedulers.status(job) == "running"  # on another server
    if name == "sge":
        stand_in(tmp_path, history, f'echo "=====\n{replies[1]}\n=====\n{replies[0]}"')
        assert schedulers.status(job) == "success"  # at its second start
        stand_in(tmp_path, queue, f'echo "{line.replace(" r ", " Eqw ")}"')
        stand_in(tmp_path, "qdel", 'echo "$@" > deleted')
        assert schedulers.status(job) == "failed" and Path("deleted").read_text() == "4711\n"
    if name == "lsf":
        monkeypatch.setenv("DMPY_LSF_MEMORY", "core")
        schedulers.submit("4", "2000", "125", "job.sh")
        assert "-M 2000MB -R span[hosts=1] -R rusage[mem=500MB]" in Path("asked").read_text()


def test_the_generic_profile_runs_a_study_and_retries_a_lost_job(new_study, tmp_path):
    study = new_study("study")
    study.config["models"].pop("two")
    first_is_lost = '[ -e asked ] && bash "${@: -1}" >&2; echo "$@" >> asked; echo 1.head'
    stand_in(tmp_path, "qsub", first_is_lost)
    stand_in(tmp_path, "qstat", "true")
    study.environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DMPY_SCHEDULER": "pbs"}
    options = ["--latency-wait=1", "--seconds-between-status-checks=1"]
    study.run("dmpy", "run", "--profile", "generic", *options)
    first, second = (study.folder / "asked").read_text().splitlines()
    assert "mem=1300mb" in first and "mem=2600mb" in second
    assert study.tables() == study.afresh()


def test_every_step_can_run_on_a_node_while_the_study_is_edited(new_study, tmp_path):
    study = new_study("study")
    study.config["models"].pop("two")
    study.config["fit"]["draws"] = 50_000  # which `map` ignores, but no rule is small any more
    study.with_regressors()
    edit = "echo 'not: [valid' > config/config.yaml; rm -f trials.csv"
    stand_in(tmp_path, "qsub", f'{edit}; bash "${{@: -1}}" >&2; echo >> asked; echo 1.head')
    stand_in(tmp_path, "qstat", "true")
    study.environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DMPY_SCHEDULER": "pbs"}
    options = ["--latency-wait=1", "--seconds-between-status-checks=1"]
    output = study.run("dmpy", "run", "--profile", "generic", *options)
    assert (study.folder / "asked").read_text().count("\n") == 6 and "Best model: one." in output
    assert study.tables() == study.afresh()


def test_the_fit_from_before_is_not_taken_for_that_of_a_lost_job(new_study, tmp_path):
    study = new_study("study")
    study.config["models"].pop("two")
    study.work("results/trials/one.tsv")
    study.edit("helpers.py", "outcome - value", "2 * outcome - value")
    stand_in(tmp_path, "qsub", "echo 1.head")
    stand_in(tmp_path, "qstat", "true")
    study.environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DMPY_SCHEDULER": "pbs"}
    options = ["--profile", "generic", "--retries=0", "--seconds-between-status-checks=1"]
    output = study.run("dmpy", "run", "results/trials/one.tsv", *options, fails=True)
    assert "its fit is out of date" in output and not list(study.folder.glob("results/trials/*"))
    assert "fit_subjects one batch1" in study.work("results/trials/one.tsv")
