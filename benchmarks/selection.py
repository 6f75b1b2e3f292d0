"""How often `best_model` names the model that made the data: python -m benchmarks.selection."""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import dmpy_core as dm
from dmpy_core.comparison import best_model, score
from dmpy_core.inference.fitting import FitWarning

SUBJECTS, TRIALS = 30, 120
TASK = dm.tasks.reversal_bandit([0.75, 0.25], every=25)
# The typical subject's rates. Subjects' logits have an SD of 0.7, and their log beta one of 0.4.
GENERATORS = {
    "delta_rule": {"alpha": 0.35},
    "delta_rule_two_rates": {"alpha_pos": 0.45, "alpha_neg": 0.25},
    "pearce_hall": {"alpha": 0.5, "eta": 0.3},
}
MARGINS = (0, 1, 2, 4)


def picks(job: tuple[str, int]) -> dict[str, str]:
    """The model that each rule picks in one simulated study."""
    generator, seed = job
    warnings.simplefilter("ignore", FitWarning)
    rng, design = np.random.default_rng([seed, 11]), TASK.design(SUBJECTS, TRIALS)
    true = pd.DataFrame(index=design.subject.unique())
    true["beta"] = 4 * np.exp(0.4 * rng.normal(size=SUBJECTS))
    for name, typical in GENERATORS[generator].items():
        true[name] = expit(logit(typical) + 0.7 * rng.normal(size=SUBJECTS))
    models = dm.models.catalogue()
    data = dm.simulate(models[generator], design, true, TASK, seed).drop(columns=list(true))
    scores = {}
    for name in GENERATORS:
        fit = dm.fit(models[name], data, hierarchical=True, cores=1, progress=False)
        scores[name] = score(fit, 1, progress=False)
    table = dm.compare(scores)
    ranked = table[table["rank"].notna()].sort_values(["n_parameters", "rank"])
    rules = {f"Simplest within {m}": ranked[ranked.elpd_diff >= -m] for m in MARGINS}
    picked = {rule: rows.model.iloc[0] for rule, rows in rules.items()}
    return picked | {"best_model": best_model(table)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100, help="for each generating model")
    parser.add_argument("--cores", type=int)
    arguments = parser.parse_args()
    jobs = list(product(GENERATORS, range(arguments.studies)))
    with ProcessPoolExecutor(arguments.cores) as pool:
        picked = pd.DataFrame(pool.map(picks, jobs))
    generators = pd.Series([generator for generator, _ in jobs])
    is_right = picked.eq(generators, axis=0)
    table = is_right.groupby(generators).mean().T.assign(all=is_right.mean())
    print((100 * table).round().astype(int).to_string())


if __name__ == "__main__":
    main()
