"""Which jobs a run consists of.

`peers/pilots.json` holds what was measured of the peers beforehand, by workload and size: the
parameters best `centred`, the peers that were `fastest` by any measure, and the `evidence`.
"""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.jobs import SAMPLERS
from benchmarks.workloads import REAL_SUBJECTS, WORKLOADS

ROWS = (
    "gradient",
    "warm",
    "nuts",
    "cold",
    "individual",
    "mle",
    "loo",
    "simulate",
    "workflow",
    "scaling",
)
PILOTS = json.loads((Path(__file__).parent / "peers" / "pilots.json").read_text())
MEDIUM = 50
LARGE = 1000
TUNE = 400
DRAWS = 1000
MLE_STARTS = 16
SCALING_SIZES = (100, LARGE)
SCALING_TRIALS = 500


def workload_jobs(name: str, options: Namespace) -> Iterator[dict]:
    rows, quick = set(options.rows), options.quick
    workload, pilots = WORKLOADS[name], PILOTS[name]
    seeds = list(range(1, options.seeds + 1))
    sizes = [n for n in workload.sizes if n in options.sizes or n == REAL_SUBJECTS]

    def job(side: str, task: str, subjects: int, **settings) -> dict:
        return {"side": side, "task": task, "workload": name, "subjects": subjects, **settings}

    def peers(pilot: dict) -> list[str]:
        return pilot["fastest"] if quick else list(SAMPLERS)

    def seeds_for(n: int) -> list[int]:
        return seeds[:1] if n == LARGE else seeds

    def peer_fit(peer: str, n: int) -> dict:
        length = {"tune": TUNE, "draws": DRAWS, "seeds": seeds_for(n)}
        return job(peer, "hierarchical", n, centred=pilots[str(n)]["centred"], **length)

    fitted = rows & {"warm", "cold"} or ("workflow" in rows and not workload.trials)
    for n in sizes:
        pilot = pilots[str(n)]
        extrapolated = quick and n == LARGE
        if "gradient" in rows:
            yield job("ours", "gradient", n)
        if "nuts" in rows and not extrapolated:
            yield job("ours", "nuts", n)
        if rows & {"warm", "nuts"}:
            yield job("ours", "hierarchical", n, seeds=seeds_for(n))
        if "cold" in rows:
            yield job("ours", "cold", n)
        if "gradient" in rows and n == REAL_SUBJECTS:
            yield from (job(peer, "gradient", n, centred=pilot["centred"]) for peer in SAMPLERS)
        for peer in peers(pilot):
            if "gradient" in rows or (fitted and extrapolated):
                yield job(peer, "gradient", n, centred=pilot["centred"])
            if fitted:
                yield peer_fit(peer, MEDIUM if extrapolated else n)

    if "individual" in rows:
        yield job("ours", "individual", REAL_SUBJECTS, seeds=seeds)
        for peer in peers(pilots["individual"]):
            length = {"tune": TUNE, "draws": DRAWS, "seeds": seeds[:1] if quick else seeds}
            yield job(peer, "individual", REAL_SUBJECTS, timed_subjects=REAL_SUBJECTS, **length)
    if "mle" in rows and workload.trials:
        yield job("ours", "mle", LARGE, starts=MLE_STARTS)
        yield job("numba", "mle", LARGE, starts=MLE_STARTS, timed_subjects=100 if quick else LARGE)
    if "loo" in rows:
        for side in ("ours", "numba"):
            yield job(side, "loo", MEDIUM if workload.trials else REAL_SUBJECTS)
    if "simulate" in rows and name == "bandit":
        for side in ("ours", "numba"):
            yield job(side, "simulate", LARGE)
    if "workflow" in rows and not workload.trials:
        yield job("ours", "workflow", REAL_SUBJECTS)
    if "scaling" in rows and workload.trials and (name == "bandit" or not quick):
        for n in SCALING_SIZES:
            yield job("ours", "scaling", n, trials=SCALING_TRIALS)


def planned_jobs(options: Namespace) -> list[dict]:
    jobs = [
        job
        for name in options.workloads
        if WORKLOADS[name].available
        for job in workload_jobs(name, options)
        if not options.sides or job["side"] in options.sides
    ]
    return [job for n, job in enumerate(jobs) if job not in jobs[:n]]
