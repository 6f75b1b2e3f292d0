"""The peers that do not sample: SciPy's optimiser, ArviZ's LOO and a Numba simulation loop."""

import math
import os
from pathlib import Path

import numpy as np
from numba import njit

from benchmarks.peers import numba_likelihoods
from benchmarks.timing import seconds_per_call, timed
from benchmarks.workloads import ARM_REWARD_RATES, TRIALS, WORKLOADS

# Far outside any plausible value; L-BFGS-B's first step overflows without a box.
LARGEST = 100.0


def subject_columns(job: dict) -> dict[str, np.ndarray]:
    workload = WORKLOADS[job["workload"]]
    subjects = workload.data(job["subjects"]).groupby("subject", sort=False)
    return {name: np.ascontiguousarray(rows[list(workload.columns)]) for name, rows in subjects}


def pointwise(job: dict, draws: np.ndarray) -> np.ndarray:
    """(draw, trial) log-likelihoods from natural-scale draws (draw, subject, parameter)."""
    likelihood = getattr(numba_likelihoods, job["workload"])
    parts = []
    for subject, columns in enumerate(subject_columns(job).values()):
        parts.append(np.empty((len(draws), len(columns))))
        for p, out in zip(np.ascontiguousarray(draws[:, subject]), parts[-1], strict=True):
            likelihood(p, columns, out)
    return np.hstack(parts)


def log_likelihood(job: dict) -> dict:
    truth = WORKLOADS[job["workload"]].true_parameters(job["subjects"]).to_numpy()
    return {"log_lik": pointwise(job, truth[None]).sum()}


def mle(job: dict) -> dict:
    """L-BFGS-B on one core. Differences are taken inside Numba: SciPy's own cost far more."""
    from scipy.optimize import minimize

    likelihood = getattr(numba_likelihoods, job["workload"])
    parameters = WORKLOADS[job["workload"]].parameters.values()
    bounds = np.clip([p.bounds for p in parameters], -LARGEST, LARGEST)

    @njit
    def objective(p, columns):
        out, gradient = np.empty(len(columns)), np.empty(len(p))
        likelihood(p, columns, out)
        total = out.sum()
        for k in range(len(p)):
            step = 1e-8 if p[k] + 1e-8 < bounds[k, 1] else -1e-8
            moved = p.copy()
            moved[k] += step
            likelihood(moved, columns, out)
            gradient[k] = (total - out.sum()) / step
        return -total, gradient

    rng = np.random.default_rng(0)

    def best(columns):
        starts = np.column_stack([p.natural(rng.normal(size=job["starts"])) for p in parameters])
        options = {"method": "L-BFGS-B", "jac": True, "bounds": bounds}
        return -np.nanmin([minimize(objective, x, (columns,), **options).fun for x in starts])

    subjects = list(subject_columns(job).items())[: job["timed_subjects"]]
    best(subjects[0][1])
    log_lik, seconds = timed(lambda: {name: best(columns) for name, columns in subjects})
    return {"seconds": seconds, "log_lik": log_lik}


def loo(job: dict) -> dict:
    """`az.loo` alone, on the draws that dmpy-core left, or else on made-up ones, for time only."""
    import arviz as az

    path = Path(os.environ["BENCHMARK_CACHE"]) / f"{job['workload']}_draws.npy"
    if path.exists():
        draws = np.load(path)
    else:
        parameters = WORKLOADS[job["workload"]].parameters.values()
        rng, shape = np.random.default_rng(0), (2, 1000, job["subjects"])
        draws = np.stack([p.natural(rng.normal(p.truth[0], 0.2, shape)) for p in parameters], -1)
    log_lik = pointwise(job, np.concatenate(draws))
    # ArviZ refuses trials that no parameter bears on. Their elpd is their log-likelihood.
    constant = np.ptp(log_lik, axis=0) < 1e-9
    varying = log_lik[:, ~constant].reshape(*draws.shape[:2], -1)
    tree = az.from_dict({"posterior": {"p": draws}, "log_likelihood": {"choice": varying}})
    result, seconds = timed(lambda: az.loo(tree))
    elpd = float(result.elpd + log_lik[0, constant].sum())
    return {"seconds": seconds, "elpd_loo": elpd if path.exists() else None}


@njit
def play_bandit(rng, alpha, beta, trials):
    choices = np.empty((len(alpha), trials), np.int64)
    outcomes = np.empty((len(alpha), trials))
    for s in range(len(alpha)):
        q = np.full(2, 0.5)
        for t in range(trials):
            choice = int(rng.random() < 1 / (1 + math.exp(beta[s] * (q[0] - q[1]))))
            outcome = 1.0 if rng.random() < ARM_REWARD_RATES[choice] else 0.0
            q[choice] += alpha[s] * (outcome - q[choice])
            choices[s, t], outcomes[s, t] = choice, outcome
    return choices, outcomes


def simulate(job: dict) -> dict:
    """The loop alone, and with its result put in a table as `dm.simulate` returns it."""
    workload = WORKLOADS["bandit"]
    alpha, beta = workload.true_parameters(job["subjects"]).to_numpy().T.copy()
    design = workload.data(job["subjects"])[["subject"]]

    def loop():
        return play_bandit(np.random.default_rng(0), alpha, beta, TRIALS)

    def table():
        choices, outcomes = loop()
        return design.assign(choice=choices.ravel(), outcome=outcomes.ravel())

    return {
        "seconds": seconds_per_call(table),
        "loop_s": seconds_per_call(loop),
        "reward_rate": table()["outcome"].mean(),
    }
