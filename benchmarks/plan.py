"""Which jobs a run consists of.

`peers/pilots.json` holds what was measured of the peers beforehand, by workload and size: the
parameters best `centred`, the peers that were `fastest` by any measure, and the `evidence`.
"""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.jobs import SAMPLERS
from benchmarks.workloads import REAL_SUBJECTS, SIZES, WORKLOADS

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
    "compiling",
    "steps",
    "size",
)
PILOTS = json.loads((Path(__file__).parent / "peers" / "pilots.json").read_text())
FEW, MEDIUM = 10, 50
LARGE = 1000
TUNE = 400
DRAWS, LARGE_MODEL_DRAWS = 1000, 500
MLE_STARTS = 16
SCALING_SIZES = (100, LARGE)
SCALING_TRIALS = 500
COMPILED_SIZES = {name: workload.sizes[0] for name, workload in WORKLOADS.items()}
AT_LIMITS = ("table_99999", "regression_200")
WIDEST, TABLES = "regression_50", ("table_12", "table_900")


def workload_jobs(name: str, options: Namespace) -> Iterator[dict]:
    rows, quick = set(options.rows), options.quick
    workload, pilots = WORKLOADS[name], PILOTS[name]
    seeds = list(range(1, options.seeds + 1))
    sizes = [n for n in workload.sizes if n in options.sizes or n not in SIZES]

    def job(side: str, task: str, subjects: int, **settings) -> dict:
        return {"side": side, "task": task, "workload": name, "subjects": subjects, **settings}

    def peers(pilot: dict) -> list[str]:
        return pilot["fastest"] if quick else list(SAMPLERS)

    def seeds_for(n: int) -> list[int]:
        return seeds[:1] if n == LARGE else seeds

    def peer_fit(peer: str, n: int) -> dict:
        length = {"tune": TUNE, "draws": DRAWS, "seeds": seeds_for(n)}
        return job(peer, "hierarchical", n, centred=pilots[str(n)]["centred"], **length)

    if workload.is_large:
        for n in sizes:
            # The peer would need hours for all of a large model's subjects, or for several seeds.
            centred, has_peer = pilots[str(n)]["centred"], pilots[str(n)]["fastest"] or not quick
            if "gradient" in rows:
                yield from (
                    job("ours", "gradient", n),
                    job("numpyro", "gradient", n, centred=centred),
                )
            if "warm" in rows:
                yield job("ours", "hierarchical", n, seeds=seeds if has_peer else seeds[:1])
            if "warm" in rows and has_peer:
                length = {"tune": TUNE, "draws": LARGE_MODEL_DRAWS, "seeds": seeds[:1]}
                yield job("numpyro", "hierarchical", n, centred=centred, **length)
        if "steps" in rows:
            yield job("ours", "steps", sizes[-1], starts=MLE_STARTS)
        return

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


def size_jobs(options: Namespace) -> Iterator[dict]:
    """What compiling takes, and what a larger table costs."""
    if "compiling" in options.rows:
        sizes = {
            name: COMPILED_SIZES[name] for name in options.workloads if WORKLOADS[name].available
        }
        for name, n in (sizes | {WIDEST: MEDIUM}).items():
            job = {"task": "compiling", "workload": name, "subjects": n}
            yield from (job | {"side": "ours"}, job | {"side": "numpyro", "centred": []})
    if "size" in options.rows:
        for name in TABLES:
            job = {"side": "ours", "workload": name, "subjects": MEDIUM}
            yield job | {"task": "hierarchical", "seeds": list(range(1, options.seeds + 1))}
            yield job | {"task": "cold"}
        for name in AT_LIMITS:
            yield {"side": "ours", "task": "limit", "workload": name, "subjects": FEW}


def planned_jobs(options: Namespace) -> list[dict]:
    names = [name for name in options.workloads if WORKLOADS[name].available]
    jobs = [*(job for name in names for job in workload_jobs(name, options)), *size_jobs(options)]
    jobs = [job for job in jobs if not options.sides or job["side"] in options.sides]
    return [job for n, job in enumerate(jobs) if job not in jobs[:n]]
