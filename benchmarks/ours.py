"""Run one job with dmpy-core: `python -m benchmarks.ours JOB`. `jobs.py` describes the results."""

import json
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd

import dmpy_core as dm
from benchmarks import models
from benchmarks.jobs import CORES, ROOT
from benchmarks.timing import seconds_per_call, timed
from benchmarks.workflow import measure, real_study, write_config
from benchmarks.workloads import ARM_REWARD_RATES, EVERY_WORKLOAD, TRIALS, WORKLOADS
from dmpy_core.engine.codegen.arrays import Variable, stored, zeros
from dmpy_core.engine.codegen.builder import as_real, lane_numbers, sum_of_lanes
from dmpy_core.engine.codegen.control import loop
from dmpy_core.engine.kernel import Likelihood
from dmpy_core.engine.routine import Integers, Reals, Routine
from dmpy_core.graph.nodes import where
from dmpy_core.inference.conditional import Group, GroupModel
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.optimize.search import individual_objective, prior_moments
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings

SHORT = {"draws": 20, "tune": 10, "max_sweeps": 20, "sampler": "sweeps", "cores": CORES}


def inputs(job: dict) -> tuple[dm.Model, pd.DataFrame]:
    data = EVERY_WORKLOAD[job["workload"]].data(job["subjects"], job.get("trials"))
    return getattr(models, job["workload"]), data


def sample(model: dm.Model, data: pd.DataFrame, seed: int, hierarchical: bool = True):
    """A default fit, timed until its tables are there."""

    def call():
        fit = dm.fit(model, data, method="mcmc", hierarchical=hierarchical, seed=seed, cores=CORES)
        return fit, [fit.parameters, fit.group if hierarchical else None]

    (fit, _), seconds = timed(call)
    return fit, seconds


def warm_up(model: dm.Model, data: pd.DataFrame, hierarchical: bool = True) -> None:
    """A short fit, after which all is compiled and imported."""
    first = data[data["subject"].isin(data["subject"].unique()[:10])]
    dm.fit(model, first, "mcmc", hierarchical, **SHORT).parameters  # noqa: B018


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


@Routine
def density_and_gradient(
    model: GroupModel,
    likelihood: Likelihood,
    design: Annotated[Reals, "lanes", "hypers"],
    subjects: Integers,
    repeats: Integers,
    hypers: Annotated[Reals, 2, "hypers"],
    positions: Annotated[Reals, 2, "lanes", "size"],
    density: Annotated[Reals, 1],
):
    """Of a hierarchy in which every coordinate varies. The second rows take the gradients."""
    (_, blocks, size), varying = positions.shape, model.columns.size
    for _ in loop(repeats):
        group, total, by_mean = Group(model, hypers[0]), Variable(0), zeros(size)
        for block in loop(blocks):
            position, weight = (
                positions[0, block],
                where(lane_numbers(block) < as_real(subjects), 1, 0),
            )
            offsets = stored(position[:varying] - group.mean(design[block], size)[:varying])
            log_lik, by_data = likelihood.at(block, position)
            log_prior, by_mean[:varying] = group.log_density(offsets)
            group.add_subject(design[block], offsets, by_mean, weight)
            positions[1, block] = by_data - by_mean
            total.value += weight * (log_lik + log_prior)
        density[0] = group.log_prior + sum_of_lanes(total.value)
        hypers[1] = group.gradient(sum_of_lanes)


def gradient(job: dict) -> dict:
    """The hierarchy's log density and gradient, on one core, called as the sampler calls it.

    `rough_us` is with the gradient in single precision, as inside the sampler's trajectories.
    """
    space = prepare(*inputs(job), Settings(hierarchical=True))
    hierarchy, count = Hierarchy.of(space), len(space.subjects)
    exact = space.kernel.likelihood(np.arange(count))
    rough = replace(exact, function=space.kernel.rough_gradient(exact.blocks))
    design = hierarchy.design(covariate_matrix(space))
    repeats = 100 if WORKLOADS[job["workload"]].is_large else max(100_000 // count, 100)
    positions, density = np.tile(prior_moments(space.priors)[0], (2, count, 1)), np.zeros(1)
    arrays = np.zeros((2, len(hierarchy.hypers))), positions, density

    def microseconds(likelihood: Likelihood) -> float:
        given = GroupModel.of(hierarchy), likelihood, design, count, repeats, *arrays
        seconds = seconds_per_call(lambda: density_and_gradient(*given))
        assert np.isfinite(density[0])
        return 1e6 * seconds / repeats

    return {"gradient_us": microseconds(exact), "rough_us": microseconds(rough)}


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


def compiling(job: dict) -> dict:
    """How much longer a very short fit takes from an empty cache than the next time."""
    model, data = inputs(job)
    first, second = (timed(lambda: dm.fit(model, data, "mcmc", True, **SHORT))[1] for _ in range(2))
    return {"seconds": first - second}


def limit(job: dict) -> dict:
    """A default `map` fit of a model at one of the limits, from a cold start."""
    dm.fit(*inputs(job), "map", cores=CORES)
    return {"seconds": time.time() - float(os.environ["BENCHMARK_STARTED"])}


def steps(job: dict) -> dict:
    """What else a user does with a large model. LOO and the trial table have 4,000 draws."""
    model, data = inputs(job)
    fit = dm.fit(model, data, "vi", True, cores=CORES)
    task = dm.tasks.stationary_bandit(np.linspace(0.2, 0.8, data["choice"].nunique()))
    design = data.drop(columns=["choice", "outcome"])
    if job["workload"] == "grid":  # whose outcomes do not depend on its choices
        task, design = None, data.drop(columns="choice")
    values = fit.parameters.pivot(index="subject", columns="parameter", values="estimate")
    calls = {
        "mle": lambda: dm.fit(model, data, "mle", starts=job["starts"], cores=CORES),
        "loo": lambda: dm.compare({"model": fit}),
        "trials": fit.trials,
        "simulate": lambda: dm.simulate(model, design, values, task),
    }
    with tempfile.TemporaryDirectory() as name:
        data.to_csv(Path(name, "trials.csv"), index=False)
        config = {
            "data": {"path": "trials.csv"},
            "models": {"model": f"{models.__file__}:{job['workload']}"},
        }
        write_config(Path(name), config)
        os.environ["PYTHONPATH"] = str(ROOT)
        check = measure(Path(name), ["check"], 1)["seconds"]
    return {step: timed(call)[1] for step, call in calls.items()} | {"check": check}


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
