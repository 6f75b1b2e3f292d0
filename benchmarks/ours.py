"""Run one job with dmpy-core: `python -m benchmarks.ours JOB`. `jobs.py` describes the results."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dmpy_core as dm
from benchmarks import models
from benchmarks.jobs import CORES, ROOT
from benchmarks.timing import seconds_per_call, timed
from benchmarks.workloads import ARM_REWARD_RATES, TRIALS, WORKLOADS

GROUP_TERMS = {"mean": "mean", "sd": "sd"}  # `fit.group`'s names, and the benchmark's


def inputs(job: dict) -> tuple[dm.Model, pd.DataFrame]:
    data = WORKLOADS[job["workload"]].data(job["subjects"], job.get("trials", TRIALS))
    return getattr(models, job["workload"]), data


def sample(model: dm.Model, data: pd.DataFrame, seed: int, hierarchical: bool = True):
    """A default fit, timed until its tables are there."""

    def call():
        fit = dm.fit(model, data, method="mcmc", hierarchical=hierarchical, seed=seed, cores=CORES)
        return fit, [fit.parameters, fit.group if hierarchical else None]

    (fit, _), seconds = timed(call)
    return fit, seconds


def warm_up(model: dm.Model, data: pd.DataFrame, hierarchical: bool = True) -> None:
    first = data[data["subject"].isin(data["subject"].unique()[:10])]
    sample(model, first, 0, hierarchical)


def describe(fit, seconds: float, hierarchical: bool = True) -> dict:
    table = fit.parameters.assign(label=fit.parameters["subject"])
    if hierarchical:
        group = fit.group[fit.group["term"].isin(GROUP_TERMS) & (fit.group["scale"] != "natural")]
        table = pd.concat([table, group.assign(label=group["term"].map(GROUP_TERMS))])
    rows = table[["estimate", "sd", "ess_bulk", "r_hat"]].to_numpy(float).tolist()
    return {
        "seconds": seconds,
        "ess": float(table["ess_bulk"].min()),
        "r_hat": float(table["r_hat"].max()),
        "posterior": dict(zip(table["parameter"] + "/" + table["label"], rows, strict=True)),
    }


def gradient(job: dict) -> dict:
    """The hierarchy's log density and gradient, on one core."""
    model, data = inputs(job)
    density = dm.pymc_model(model, data, hierarchical=True)
    function = density.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    position = np.concatenate([np.ravel(value) for value in density.initial_point().values()])
    return {"gradient_us": 1e6 * seconds_per_call(lambda: function(position))}


def hierarchical(job: dict, hierarchical: bool = True) -> dict:
    model, data = inputs(job)
    warm_up(model, data, hierarchical)
    fits = (sample(model, data, seed, hierarchical) for seed in job["seeds"])
    return {"runs": [describe(fit, seconds, hierarchical) for fit, seconds in fits]}


def individual(job: dict) -> dict:
    return hierarchical(job, hierarchical=False)


def cold(job: dict) -> dict:
    fit, _ = sample(*inputs(job), seed=1)
    result = describe(fit, time.time() - float(os.environ["BENCHMARK_STARTED"]))
    return {key: result[key] for key in ("seconds", "ess", "r_hat")}


def mle(job: dict) -> dict:
    model, data = inputs(job)
    options = {"method": "mle", "starts": job["starts"], "seed": 0, "cores": CORES}
    dm.fit(model, data.head(2 * TRIALS), **options)
    fit, seconds = timed(lambda: dm.fit(model, data, **options))
    best = fit.parameters.pivot(index="subject", columns="parameter", values="estimate")
    log_lik = dm.evaluate(model, data, best).groupby("subject")["log_lik"].sum()
    return {"seconds": seconds, "log_lik": log_lik.to_dict()}


def loo(job: dict) -> dict:
    """Includes WAIC and computing the pointwise log-likelihood, which `az.loo` is handed."""
    model, data = inputs(job)
    dm.compare({"warm-up": sample(model, data, seed=0)[0]})
    fit, _ = sample(model, data, seed=1)
    comparison, seconds = timed(lambda: dm.compare({"model": fit}))
    names = WORKLOADS[job["workload"]].parameters
    draws = np.stack([fit.idata["posterior"][name].to_numpy() for name in names], axis=-1)
    np.save(Path(os.environ["BENCHMARK_CACHE"]) / f"{job['workload']}_draws.npy", draws)
    return {"seconds": seconds, "elpd_loo": float(comparison["elpd_loo"].iloc[0])}


def simulate(job: dict) -> dict:
    model, data = inputs(job)
    parameters = WORKLOADS["bandit"].true_parameters(job["subjects"])
    design, task = data[["subject"]], dm.tasks.stationary_bandit(ARM_REWARD_RATES)

    def call():
        return dm.simulate(model, design, parameters, task=task, seed=0)

    return {"seconds": seconds_per_call(call), "reward_rate": call()["outcome"].mean()}


def workflow(job: dict) -> dict:
    """The ready ds002543 config in a fresh folder, from an empty cache."""
    study = Path(os.environ["DMPY_REFERENCE_DATA"]).resolve() / "data"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").symlink_to(study)
        (folder / "config").mkdir()
        for path in (ROOT / "config").iterdir():
            if path.name != "config.yaml":
                (folder / "config" / path.name).symlink_to(path)
        (folder / "config" / "config.yaml").symlink_to(ROOT / "config" / "ds002543.yaml")

        def dmpy(*arguments: str) -> float:
            command = [Path(sys.executable).with_name("dmpy"), *arguments]
            return timed(lambda: subprocess.run(command, cwd=folder, check=True))[1]

        run = "run", "--cores", str(CORES)
        return {"seconds": dmpy(*run), "idle_s": dmpy(*run), "check_s": dmpy("check")}


def scaling(job: dict) -> dict:
    model, data = inputs(job)
    warm_up(model, data)
    fit, seconds = sample(model, data, seed=1)
    seconds += timed(lambda: dm.compare({"model": fit}))[1]
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    unit = 1 if sys.platform == "darwin" else 1024
    peak_gb = max(usage.ru_maxrss for usage in usages) * unit / 1e9
    return {"seconds": seconds, "ess": describe(fit, seconds)["ess"], "peak_gb": peak_gb}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps(globals()[job["task"]](job)))
