"""Run one peer job: `python -m benchmarks.peers.measure JOB`, JSON in and a JSON line out.

`benchmarks/jobs.py` describes jobs and their results.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers.sampler import Draws, Sampler
from benchmarks.timing import timed
from benchmarks.workloads import EVERY_WORKLOAD


def make_sampler(job: dict) -> Sampler:
    workload = EVERY_WORKLOAD[job["workload"]]
    return importlib.import_module(f"benchmarks.peers.{job['side']}_peer").Peer(
        workload,
        workload.data(job["subjects"]),
        job.get("centred"),
        job.get("tune", 1),
        job.get("draws", 1),
        Path(os.environ["BENCHMARK_CACHE"]),
    )


def summarise(draws: np.ndarray, labels: list[str]) -> dict[str, list[float]]:
    """Mean, SD, bulk ESS and R-hat of each quantity in (chain, draw, ...)."""
    from arviz_stats.base import array_stats

    flat = draws.reshape(*draws.shape[:2], -1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    columns = (
        flat.mean(axis=(0, 1)),
        flat.std(axis=(0, 1)),
        array_stats.ess(flat, method="bulk", **axes),
        array_stats.rhat(flat, **axes),
    )
    return dict(zip(labels, np.column_stack(columns).tolist(), strict=True))


def describe(draws: Draws, names: list[str], subjects: list[str]) -> dict:
    """Warm-up and sampling share the wall time in proportion to their leapfrog steps."""
    posterior = summarise(draws.subjects, [f"{name}/{s}" for name in names for s in subjects])
    for term, values in (("mean", draws.group_mean), ("sd", draws.group_sd)):
        if values is not None:
            posterior |= summarise(values, [f"{name}/{term}" for name in names])
    warmup_share = draws.warmup_steps / (draws.warmup_steps + draws.sampling_steps)
    return {
        "warmup_s": draws.seconds * warmup_share,
        "sampling_s": draws.seconds * (1 - warmup_share),
        "warmup_steps": draws.warmup_steps,
        "sampling_steps": draws.sampling_steps,
        "ess": min(row[2] for row in posterior.values()),
        "r_hat": max(row[3] for row in posterior.values()),
        "posterior": posterior,
    }


def gradient(job: dict) -> dict:
    sampler = make_sampler(job)
    if sampler.gradient_needs_compile:
        sampler.compile()
    return {"gradient_us": 1e6 * sampler.gradient_seconds()}


def hierarchical(job: dict) -> dict:
    sampler = make_sampler(job)
    result = {"import_s": time.time() - float(os.environ["BENCHMARK_STARTED"])}
    result["compile_s"] = timed(sampler.compile)[1]
    labels = list(sampler.workload.parameters), list(sampler.data["subject"].unique())
    result["runs"] = [describe(sampler.sample(s, sampler.data), *labels) for s in job["seeds"]]
    return result


def compiling(job: dict) -> dict:
    return {"seconds": timed(make_sampler(job).compile)[1]}


def individual(job: dict) -> dict:
    """Compile once, then loop over the first `timed_subjects`."""
    sampler = make_sampler(job)
    compile_s = timed(sampler.compile)[1]
    subjects = list(sampler.data.groupby("subject", sort=False))[: job["timed_subjects"]]
    names = list(sampler.workload.parameters)
    runs = []
    for seed in job["seeds"]:
        fits = [describe(sampler.sample(seed, rows), names, [name]) for name, rows in subjects]
        run = {key: sum(fit[key] for fit in fits) for key in ("warmup_s", "sampling_s")}
        run |= {key: float(np.median([fit[key] for fit in fits])) for key in ("ess", "r_hat")}
        runs.append(run | {"posterior": {k: v for f in fits for k, v in f["posterior"].items()}})
    return {"compile_s": compile_s, "runs": runs}


def log_likelihood(job: dict) -> dict:
    """At the true parameters, summed over subjects."""
    values = EVERY_WORKLOAD[job["workload"]].true_parameters(job["subjects"]).to_numpy().T
    return {"log_lik": make_sampler(job).log_likelihood(values)}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    module = "benchmarks.peers.numba_peers" if job["side"] == "numba" else __name__
    print(json.dumps(getattr(importlib.import_module(module), job["task"])(job)))
