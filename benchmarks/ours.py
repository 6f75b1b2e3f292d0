"""Run one job with dmpy-core: `python -m benchmarks.ours JOB`. `jobs.py` describes the results."""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dmpy_core as dm
from benchmarks import models
from benchmarks.jobs import CORES
from benchmarks.timing import seconds_per_call, timed
from benchmarks.workflow import real_study
from benchmarks.workloads import ARM_REWARD_RATES, TRIALS, WORKLOADS
from dmpy_core.engine.compiler import Tape
from dmpy_core.engine.program import aligned
from dmpy_core.graph.derivatives import gradient as slopes
from dmpy_core.inference.algebra import lane, shared, stage, total, vector
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.optimize.point_fits import individual_objective
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings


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
        group = fit.group[fit.group["scale"] != "natural"]
        table = pd.concat([table, group.assign(label=group["term"])])
    rows = table[["estimate", "sd", "ess_bulk", "r_hat"]].to_numpy(float).tolist()
    return {
        "seconds": seconds,
        "ess": float(table["ess_bulk"].min()),
        "median_ess": float(table.groupby("label")["ess_bulk"].min().median()),
        "r_hat": float(table["r_hat"].max()),
        "posterior": dict(zip(table["parameter"] + "/" + table["label"], rows, strict=True)),
    }


def gradient(job: dict) -> dict:
    """The hierarchy's log density and gradient, on one core, called as the sampler calls it."""
    space = prepare(*inputs(job), Settings(hierarchical=True))
    hierarchy, kernel, count = Hierarchy.of(space), space.kernel, len(space.subjects)
    hyper, point = shared("hyper", len(hierarchy.hypers)), lane("point", space.size)
    subject = hierarchy.log_density(point, *hierarchy.moments(hierarchy.natural(hyper), []))
    prior = hierarchy.log_prior(hyper)
    pulls = zip(slopes(subject, list(hyper)), slopes(prior, list(hyper)), strict=True)
    rest = stage(
        {"slope": lane("point_gradient", space.size) + vector(slopes(subject, list(point)))},
        {
            "density": total(subject + lane("point_log_lik")) + prior,
            "hyper_slope": [total(own) + common for own, common in pulls],
        },
    )
    blocks = kernel.blocks(np.arange(count))
    arrays = {
        name: aligned((space.size, blocks.lanes)) for name in ("point", "point_gradient", "slope")
    }
    arrays["point"][...] = np.array([prior.centre_and_width[0] for prior in space.priors])[:, None]
    arrays |= {name: np.zeros(len(hyper)) for name in ("hyper", "hyper_slope", "density")}
    arrays |= {"point_log_lik": aligned((blocks.lanes,)), "blocks": blocks}
    arrays["is_real"] = (np.arange(blocks.lanes) < count) * 1.0
    tape, repeats = Tape([(kernel.gradient, arrays), (rest, arrays)], blocks.lanes), 10
    seconds = seconds_per_call(lambda: tape.run(repeats)) / repeats
    assert np.isfinite(arrays["density"][0])
    return {"gradient_us": 1e6 * seconds}


def hierarchical(job: dict, hierarchical: bool = True) -> dict:
    model, data = inputs(job)
    warm_up(model, data, hierarchical)
    fits = (sample(model, data, seed, hierarchical) for seed in job["seeds"])
    return {"runs": [describe(fit, seconds, hierarchical) for fit, seconds in fits]}


def individual(job: dict) -> dict:
    result = hierarchical(job, hierarchical=False)
    space = prepare(*inputs(job), Settings())
    return result | ({"exact": quadrature(space)} if space.size <= 3 else {})


def quadrature(space) -> dict:
    """Each subject's posterior on a grid, to settle a disagreement between samplers."""
    axes = [np.linspace(*prior.quantile([1e-6, 1 - 1e-6]), 72) for prior in space.priors]
    grid = np.reshape(np.meshgrid(*axes), (space.size, -1))
    objective, natural, posterior = individual_objective(space, "mcmc"), space.natural(grid), {}
    for position, subject in enumerate(space.subjects):
        heights = objective.at(space.kernel.blocks(np.full(grid.shape[1], position)), grid)[0]
        weights = np.nan_to_num(np.exp(heights - np.nanmax(heights)))
        mean, square = (np.average(x, 1, weights) for x in (natural, natural**2))
        for name, m, sd in zip(
            space.traced.parameters, mean, (square - mean**2) ** 0.5, strict=True
        ):
            posterior[f"{name}/{subject}"] = [m, sd, 1e9, 1]
    return {"runs": [{"r_hat": 1, "posterior": posterior}]}


def nuts(job: dict) -> dict:
    """The same hierarchy by plain NUTS, for the default sampler to be checked against."""
    options = {"hierarchical": True, "sampler": "nuts", "chains": CORES, "max_sweeps": 8000}
    fit, seconds = timed(lambda: dm.fit(*inputs(job), seed=1, cores=CORES, **options))
    return {"runs": [describe(fit, seconds)]}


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
    _, seconds = timed(lambda: dm.compare({"model": fit}))
    # The time is the default's. Its remedy for high Pareto k departs from ArviZ on purpose.
    comparison = dm.compare({"model": fit}, remedy=False)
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
    """ds002543 with four models in a fresh folder, from an empty cache."""
    with tempfile.TemporaryDirectory() as name:
        times = real_study(Path(name), str(CORES), repeats=1)
    names = {"seconds": "whole_workflow_empty_cache", "idle_s": "nothing_to_do", "check_s": "check"}
    return {key: times[measure]["seconds"] for key, measure in names.items()}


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
