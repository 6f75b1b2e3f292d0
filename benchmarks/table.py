"""From raw results to the Markdown table: a line per target, workload and size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from statistics import median

from benchmarks import agreement
from benchmarks.jobs import CORES, SAMPLERS
from benchmarks.plan import AT_LIMITS, FEW, LARGE, MEDIUM, SCALING_SIZES, TABLES
from benchmarks.workloads import EVERY_WORKLOAD, REAL_SUBJECTS, WORKLOADS

CONVERGED_ESS = 400
CONVERGED_R_HAT = 1.01
HEADER = ["Measure", "Workload", "Subjects", "dmpy-core", "Fastest peer", "Ratio", "Target", "Met"]
STEPS = {
    "mle": "`mle`, s",
    "loo": "LOO and WAIC, s",
    "trials": "Trial table, s",
    "simulate": "Simulation, s",
    "check": "`dmpy check`, s",
}
NOTES = f"""\
Medians over seeds. Peers' cold and per-subject times have their sampling scaled, up or down, to a
worst bulk ESS of {CONVERGED_ESS}; their ESS a second is that of a run at least so long.

† Extrapolated, in the peer's favour. Samplers: the measured cost of a gradient, times the leapfrog
steps that {MEDIUM} subjects took, with their ESS and compile time. SciPy: the time of the subjects
fitted on one core, scaled to all subjects and {CORES} cores."""


class Results:
    """Successful jobs, by side, task, workload and size."""

    def __init__(self, records: list[dict]):
        self.by_key = {
            identity(record["job"]): record["job"] | record["result"]
            for record in records
            if "error" not in record["result"]
        }

    def get(self, side: str, task: str, workload: str, subjects: int) -> dict | None:
        return self.by_key.get((side, task, workload, subjects))

    def peer_fit(self, side: str, workload: str, subjects: int) -> dict | None:
        """A measured hierarchical fit, or else a smaller one's steps at this size's gradient."""
        if measured := self.get(side, "hierarchical", workload, subjects):
            return measured
        gradient = self.get(side, "gradient", workload, subjects)
        smaller = self.get(side, "hierarchical", workload, MEDIUM)
        if not (subjects == LARGE and gradient and smaller):
            return None
        step_s = 1e-6 * gradient["gradient_us"] / CORES
        runs = [
            run | {f"{part}_s": run[f"{part}_steps"] * step_s for part in ("warmup", "sampling")}
            for run in smaller["runs"]
        ]
        return smaller | {"runs": runs, "extrapolated": True}


def identity(job: dict) -> tuple:
    return job["side"], job["task"], job["workload"], job["subjects"]


def until_converged(run: dict) -> float:
    return run["warmup_s"] + run["sampling_s"] * CONVERGED_ESS / run["ess"]


def peer_rate(result: dict) -> float:
    return median(
        run["ess"] / (run["warmup_s"] + run["sampling_s"])
        if run["ess"] >= CONVERGED_ESS
        else CONVERGED_ESS / until_converged(run)
        for run in result["runs"]
    )


def peer_converged(result: dict) -> float:
    return median(map(until_converged, result["runs"]))


def peer_cold(result: dict) -> float:
    return result["import_s"] + result["compile_s"] + peer_converged(result)


def peer_mle(result: dict) -> float:
    return result["seconds"] * result["subjects"] / result["timed_subjects"] / CORES


def our_rate(result: dict) -> float:
    return median(run["ess"] / run["seconds"] for run in result["runs"])


def our_median_rate(result: dict) -> float:
    return median(run["median_ess"] / run["seconds"] for run in result["runs"])


def our_time(result: dict) -> float:
    return median(run["seconds"] for run in result.get("runs", [result]))


def gradient_us(result: dict) -> float:
    return result["gradient_us"]


@dataclass(frozen=True)
class Target:
    row: str
    label: str
    ratio: float
    ours: Callable[[dict], float]
    peer: Callable[[dict], float]
    check: Callable[[dict, dict], agreement.Verdict] | None = None

    @property
    def our_task(self) -> str:
        return "hierarchical" if self.row == "warm" else self.row

    def peer_results(self, results: Results, workload: str, subjects: int) -> dict[str, dict]:
        if self.row in ("warm", "cold", "workflow"):
            found = {side: results.peer_fit(side, workload, subjects) for side in SAMPLERS}
        else:
            sides = (*SAMPLERS, "numba")
            found = {side: results.get(side, self.row, workload, subjects) for side in sides}
        return {side: result for side, result in found.items() if result}


TARGETS = (
    Target("gradient", "Gradient, µs", 10, gradient_us, gradient_us),
    Target("gradient", "Rough gradient, µs", 10, itemgetter("rough_us"), gradient_us),
    Target("warm", "Worst ESS a second", 20, our_rate, peer_rate, agreement.posteriors),
    Target("cold", "Cold start to convergence, s", 5, our_time, peer_cold),
    Target("compiling", "Compiling, s", 1, our_time, our_time),
    Target("individual", "`mcmc` per subject, s", 10, our_time, peer_converged, agreement.subjects),
    Target("individual", "`mcmc` per subject, median ESS a second", 10, our_median_rate, peer_rate),
    Target("mle", "`mle`, s", 10, our_time, peer_mle, agreement.maxima),
    Target("loo", "LOO and WAIC, s", 10, our_time, our_time, agreement.elpd),
    Target("simulate", "Simulation, s", 1, our_time, our_time, agreement.rewards),
    Target("workflow", "Whole workflow, s", 1, our_time, peer_cold),
)
OTHER_RATIOS = {("warm", "two_rates"): 50, ("gradient", "successor"): 3}
PEER_NAMES = {
    "stan": "Stan",
    "numpyro": "NumPyro",
    "pymc": "PyMC",
    "mle": "SciPy",
    "loo": "`az.loo`",
    "simulate": "Numba",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def unconverged(result: dict) -> list[agreement.Verdict]:
    runs = [run for run in result.get("runs", [result]) if "r_hat" in run]
    return [
        (False, f"ours stopped at ESS {run['ess']:.0f}, R-hat {run['r_hat']:.3f}")
        for run in runs
        if not (run["ess"] >= CONVERGED_ESS and run["r_hat"] <= CONVERGED_R_HAT)
    ][:1]


def compared(target: Target, results: Results, workload: str, subjects: int) -> list[str] | None:
    ours = results.get("ours", target.our_task, workload, subjects)
    peers = target.peer_results(results, workload, subjects)
    if not (ours or peers) or (target.row == "workflow" and workload != "two_rates"):
        return None
    wanted = OTHER_RATIOS.get((target.row, workload), target.ratio)
    higher_is_better = target.peer is peer_rate
    mine, theirs, ratio, met, verdicts = "", "", "", "", []
    if ours:
        mine, verdicts = number(target.ours(ours)), unconverged(ours)
    if peers:
        side = (max if higher_is_better else min)(peers, key=lambda s: target.peer(peers[s]))
        peer = peers[side]
        mark = "†" if peer.get("extrapolated") or target.row == "mle" else ""
        name = PEER_NAMES[target.row if side == "numba" else side]
        theirs = f"{number(target.peer(peer))}{mark} ({name})"
    if ours and peers:
        times = (target.peer(peer) / target.ours(ours)) ** (-1 if higher_is_better else 1)
        if target.check and not peer.get("extrapolated"):
            verdicts.append(target.check(ours, peer))
        if target.row == "gradient":
            slower = {PEER_NAMES[s]: target.peer(r) for s, r in peers.items() if s != side}
            verdicts += [(True, f"{other} {number(time)}") for other, time in slower.items()]
        ratio = f"{number(times)}x{mark}"
        met = "yes" if times >= wanted and all(passed for passed, _ in verdicts) else "no"
    seen = "; ".join(text if passed else f"**FAILED: {text}**" for passed, text in verdicts)
    return [
        target.label,
        workload,
        str(subjects),
        mine,
        theirs,
        ratio,
        f"{wanted}x",
        met,
        seen,
    ]


def limit(label: str, workload: str, subjects: int, value: float, most: float) -> list[str]:
    met = "yes" if value <= most else "no"
    return [label, workload, str(subjects), number(value), "", "", f"≤ {most}", met, ""]


def lines(results: Results, rows: list[str]) -> Iterator[list[str]]:
    for target in (target for target in TARGETS if target.row in rows):
        for name, workload in EVERY_WORKLOAD.items():
            for subjects in sorted({*workload.sizes, REAL_SUBJECTS}):
                if line := compared(target, results, name, subjects):
                    yield line
    for name, workload in WORKLOADS.items():
        for subjects in workload.sizes if "nuts" in rows else ():
            ours, nuts = (
                results.get("ours", task, name, subjects) for task in ("hierarchical", "nuts")
            )
            if ours and nuts:
                passed, seen = agreement.posteriors(ours, nuts)
                verdict = ["yes", seen] if passed else ["no", f"**FAILED: {seen}**"]
                yield [
                    'Agrees with `sampler="nuts"`',
                    name,
                    str(subjects),
                    "",
                    "",
                    "",
                    "",
                    *verdict,
                ]
    for name in WORKLOADS:
        if "workflow" in rows and (run := results.get("ours", "workflow", name, REAL_SUBJECTS)):
            yield limit("`dmpy check`, s", name, REAL_SUBJECTS, run["check_s"], 3)
            yield limit("A run with nothing to do, s", name, REAL_SUBJECTS, run["idle_s"], 3)
        small, large = (results.get("ours", "scaling", name, n) for n in SCALING_SIZES)
        if "scaling" in rows and small and large:
            growth = (large["seconds"] / large["ess"]) / (small["seconds"] / small["ess"])
            yield limit("500 trials: peak memory, GB", name, LARGE, large["peak_gb"], 2)
            yield limit("500 trials: time per ESS, over 100 subjects'", name, LARGE, growth, 12)
    for name, workload in WORKLOADS.items():
        run = results.get("ours", "steps", name, workload.sizes[-1])
        for step, label in STEPS.items() if run and "steps" in rows else ():
            yield [label, name, str(run["subjects"]), number(run[step]), *[""] * 5]
    for task, label, most in (("hierarchical", "time", 2), ("cold", "time from a cold cache", 3)):
        small, large = (results.get("ours", task, name, MEDIUM) for name in TABLES)
        if "size" in rows and small and large:
            ratio = our_time(large) / our_time(small)
            yield limit(f"900 numbers' {label}, over 12 numbers'", TABLES[1], MEDIUM, ratio, most)
    for name in AT_LIMITS if "size" in rows else ():
        if run := results.get("ours", "limit", name, FEW):
            yield ["`map` from a cold start, s", name, str(FEW), number(run["seconds"]), *[""] * 5]


def markdown(records: list[dict], rows: list[str]) -> str:
    header = [*HEADER, "Answers"]
    table = [header, ["---"] * len(header), *lines(Results(records), rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table) + f"\n\n{NOTES}"
