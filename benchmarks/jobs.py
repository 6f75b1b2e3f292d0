"""Running one measurement in a process of its own.

A job is a dict with `side` ("ours", "stan", "numpyro", "pymc" or "numba"), `task`, `workload`,
`subjects` and the task's settings. The process prints its result as a last line of JSON:

    task          ours                                   peers
    gradient      gradient_us, rough_us                  gradient_us
    hierarchical  runs: [seconds, ess, r_hat,            import_s, compile_s, runs: [warmup_s,
                  posterior]                             sampling_s, warmup_steps, sampling_steps,
                                                         ess, r_hat, posterior]
    nuts          as hierarchical
    cold          seconds, ess, r_hat                    (read from hierarchical)
    individual    runs: [seconds, ess, r_hat,            runs: [warmup_s, sampling_s, ess, r_hat,
                  posterior]                             posterior], with the median subject's ess
    mle           seconds, log_lik: {subject: best}      the same
    loo           seconds, elpd_loo                      the same
    simulate      seconds, reward_rate                   the same, and loop_s
    workflow      seconds, check_s, idle_s
    scaling       seconds, ess, peak_gb
    compiling     seconds                                seconds
    limit         seconds
    steps         the seconds of each

`ess` is the worst bulk ESS and `r_hat` the worst R-hat. `posterior` maps "alpha/sub-0001" (natural
scale), "alpha/mean" and "alpha/sd" (unbounded scale) to [mean, SD, bulk ESS, R-hat].
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / ".peers"
CACHE = PEERS / "cache"
CORES = 2
SAMPLERS = ("numpyro", "pymc", "stan")
# Stops glibc returning large arrays to the system after each gradient, which halves PyMC's time at
# 1,000 subjects. dmpy-core runs without it, as its users do.
PEER_TUNING = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def starts_cold(job: dict) -> bool:
    if job["side"] == "ours":
        return job["task"] in ("cold", "workflow", "compiling", "limit")
    return job["task"] in ("hierarchical", "compiling")


def run_job(job: dict) -> dict:
    """The job's result, or `error` with the end of its output."""
    if job["side"] == "ours":
        command = [sys.executable, "-m", "benchmarks.ours"]
    else:
        command = [PEERS / "bin" / "python", "-m", "benchmarks.peers.measure"]
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as empty:
        cache = Path(empty) if starts_cold(job) else CACHE
        environment = os.environ | {
            "BENCHMARK_CACHE": str(cache),
            "BENCHMARK_STARTED": str(time.time()),
            "XDG_CACHE_HOME": str(cache),
            "DMPY_CACHE": str(cache / "dmpy"),
            "NUMBA_CACHE_DIR": str(cache / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
            "OPENBLAS_NUM_THREADS": "1",
        }
        if job["side"] != "ours":
            environment |= PEER_TUNING
        process = subprocess.run(
            [*command, json.dumps(job)], cwd=ROOT, env=environment, capture_output=True, text=True
        )
    if process.returncode:
        return {"error": f"exit status {process.returncode}\n{process.stderr[-3000:]}"}
    return json.loads(process.stdout.splitlines()[-1])
