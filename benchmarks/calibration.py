"""The long statistical checks of the samplers, printed as Markdown tables.

    python -m benchmarks.calibration --replicates 500 --studies 200

It ends with status 1 if any check fails.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binomtest, t

import dmpy_core as dm
from dmpy_core.checks.calibration import LEVEL
from dmpy_core.inference.fitting import FitWarning
from dmpy_core.support.parallel import generator

BANDIT, GO_NOGO = dm.tasks.reversal_bandit(), dm.tasks.go_nogo()
DELTA_RULE = dm.models.delta_rule.replace(reset_on=["run"])
SHARED = DELTA_RULE.replace(parameters={"beta": dm.Parameter(0, shared=True)})
SUBJECTS_PER_FIT = 50  # in individual fits, where each is a test of its own


class Case(NamedTuple):
    model: dm.Model
    task: Any
    trials: int  # per run
    runs: int = 1
    subjects: int = 0  # in the hierarchy; 0 for individual fits
    options: dict[str, Any] = {}  # noqa: RUF012


CASES = {
    "individual": Case(DELTA_RULE, BANDIT, 150),
    "individual-20-trials": Case(DELTA_RULE, BANDIT, 20),
    "individual-go-nogo": Case(dm.models.go_nogo_pavlovian, GO_NOGO, 120),
    "individual-effects": Case(DELTA_RULE, BANDIT, 40, 2, 0, {"effects": {"alpha": "drug"}}),
    "hierarchical": Case(DELTA_RULE, BANDIT, 100, 1, 16),
    "hierarchical-20-trials": Case(DELTA_RULE, BANDIT, 20, 1, 16),
    "hierarchical-go-nogo": Case(dm.models.go_nogo_pavlovian, GO_NOGO, 80, 1, 8),
    "correlated": Case(dm.models.delta_rule_two_rates, BANDIT, 60, 1, 16, {"correlated": True}),
    "shared": Case(SHARED, BANDIT, 60, 1, 16),
    "effects": Case(DELTA_RULE, BANDIT, 30, 2, 16, {"effects": {"alpha": "drug * group + age"}}),
}
# The true effect on the learning rate's logit: between groups, and of the drug within subjects.
EFFECTS = {"no-effect": (0.0, 0.0), "real-effects": (1.0, 0.8)}
TERMS = ("group[T.patient]", "drug")


def design_for(task: Any, subjects: int, trials: int, runs: int) -> pd.DataFrame:
    design = task.design(subjects, trials, runs)
    number = pd.factorize(design.subject)[0]
    return design.assign(
        group=np.where(number % 2, "patient", "control"),
        age=20 + 7 * number % 31,
        drug=(design.run + number // 2) % 2,
    )


def calibration_row(name: str, arguments: argparse.Namespace) -> tuple[list[Any], bool]:
    case, count = CASES[name], arguments.replicates
    subjects = case.subjects or SUBJECTS_PER_FIT
    result = dm.calibrate(
        case.model,
        design_for(case.task, subjects, case.trials, case.runs),
        case.task,
        replicates=count if case.subjects else -(-arguments.individuals // subjects),
        hierarchical=bool(case.subjects),
        seed=arguments.seed,
        cores=arguments.cores,
        sampler=arguments.sampler,
        draws=arguments.draws,
        **case.options,
    )
    worst = result.summary.sort_values("p").iloc[0]
    size = f"{case.subjects or 1} x {case.trials * case.runs}"
    cells = [name, size, worst.n, len(result.summary), worst.failed, worst.quantity]
    return [*cells, f"{worst.p_adjusted:.2g}"], result.passed


def effect_estimates(sizes: Sequence[float], study: int, arguments: argparse.Namespace) -> Any:
    """One study's estimates. Its true values are made by hand, apart from the library's."""
    rng, design = generator(arguments.seed, "effects", *sizes, study), design_for(BANDIT, 32, 60, 2)
    alpha, slope, beta = rng.standard_normal((3, 32))[:, pd.factorize(design.subject)[0]]
    is_patient = design.group == "patient"
    logit = -0.7 + 0.7 * alpha + sizes[0] * (is_patient - 0.5)
    logit += (sizes[1] + 0.3 * slope) * (design.drug - 0.5)
    true = {"alpha": expit(logit), "beta": pd.Series(np.exp(1.4 + 0.4 * beta))}
    seed = int(rng.integers(2**62))
    fit = dm.fit(
        DELTA_RULE,
        dm.simulate(DELTA_RULE, design, true, BANDIT, seed),
        hierarchical=True,
        seed=seed,
        effects={"alpha": "group + drug"},
        cores=arguments.cores,
        sampler=arguments.sampler,
        draws=arguments.draws,
        progress=False,
    )
    return fit.group.query("parameter == 'alpha' and scale == 'logit'")


def effect_rows(name: str, arguments: argparse.Namespace) -> Iterable[tuple[list[Any], bool]]:
    sizes, count = EFFECTS[name], arguments.studies
    table = pd.concat(effect_estimates(sizes, study, arguments) for study in range(count))
    for term, size in zip(TERMS, sizes, strict=True):
        rows = table[table.term == term]
        missed = int(((rows.lower > size) | (rows.upper < size)).sum())
        found = ((rows.lower > 0) | (rows.upper < 0)).sum()
        error = rows.estimate.sem()
        cells = [name, term, size, f"{rows.estimate.mean():.2f} ({error:.2f})"]
        cells += [f"{count - missed} of {count}", f"{found} of {count}"]
        # The prior draws an estimate a little towards 0.
        is_near = (
            abs(rows.estimate.mean() - size) <= t.isf(LEVEL / 2, count - 1) * error + 0.1 * size
        )
        passed = binomtest(missed, count, 0.05).pvalue >= LEVEL and is_near
        yield [*cells, (rows.status == "failed").sum()], passed


def print_table(
    head: Sequence[str], names: Sequence[str], rows: Callable[[str], Iterable[tuple[list, bool]]]
) -> bool:
    def line(cells: Iterable[object]) -> None:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    verdicts = []
    if names:
        print()
        line([*head, "Result", "CPU s"])
        line(["---"] * (len(head) + 2))
    for name in names:
        start = time.process_time()
        for cells, passed in rows(name):
            line([*cells, "pass" if passed else "FAIL", f"{time.process_time() - start:.0f}"])
            verdicts.append(passed)
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).partition("\n")[0])
    parser.add_argument("cases", nargs="*", choices=[*CASES, *EFFECTS], help="by default, all")
    parser.add_argument("--replicates", type=int, default=200, help="of each hierarchy")
    parser.add_argument("--individuals", type=int, default=1000, help="for individual fits")
    parser.add_argument("--studies", type=int, default=100, help="for each size of effect")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--sampler", default="auto", choices=["auto", "sweeps", "nuts"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cores", type=int)
    arguments = parser.parse_args()
    chosen = arguments.cases or [*CASES, *EFFECTS]
    warnings.simplefilter("ignore", FitWarning)  # the tables count failed fits
    head = ["Case", "Subjects x trials", "Ranks", "Quantities", "Failed fits", "Least uniform"]
    is_calibrated = print_table(
        [*head, "Adjusted p"],
        [name for name in chosen if name in CASES],
        lambda name: [calibration_row(name, arguments)],
    )
    head = ["Case", "Term", "True", "Mean estimate (SE)", "Interval covers", "Excludes 0"]
    finds_effects = print_table(
        [*head, "Failed fits"],
        [name for name in chosen if name in EFFECTS],
        lambda name: effect_rows(name, arguments),
    )
    sys.exit(not (is_calibrated and finds_effects))


if __name__ == "__main__":
    main()
