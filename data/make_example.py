"""Writes the simulated example study: python data/make_example.py [FOLDER]."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dmpy_core as dm

SEED = 1
SUBJECTS, RUNS, TRIALS = 24, 2, 80
MODEL = dm.models.delta_rule_two_rates.replace(reset_on=["run"])
TASK = dm.tasks.reversal_bandit([0.8, 0.2], every=20)
# Medians by group, and spreads between subjects on the logit scale (beta: the log scale).
MEDIANS = {
    "control": {"alpha_pos": 0.65, "alpha_neg": 0.12, "beta": 5.0},
    "patient": {"alpha_pos": 0.65, "alpha_neg": 0.30, "beta": 5.0},
}
SPREADS = {"alpha_pos": 0.4, "alpha_neg": 0.35, "beta": 0.25}
MISS_RATE = 0.025
RESPONSE_WINDOW = 2.0


def true_parameters(groups: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    table = pd.DataFrame([MEDIANS[group] for group in groups], index=groups.index)
    for name, spread in SPREADS.items():
        bounds = MODEL.parameters[name].bounds
        table[name] = bounds.to_natural(rng.normal(bounds.to_free(table[name]), spread))
    return table.round(3)


def timings(design: pd.DataFrame, is_missed: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Seconds from the start of each run, with jitter before and after the feedback."""
    rows = len(design)
    response_time = np.minimum(0.25 + rng.lognormal(-0.8, 0.4, rows), RESPONSE_WINDOW)
    to_feedback = RESPONSE_WINDOW + rng.uniform(1, 3, rows)
    length = pd.Series(to_feedback + 1 + rng.uniform(1, 4, rows))
    choice_onset = 6 + length.groupby([design["subject"], design["run"]]).cumsum() - length
    times = {
        "choice_onset": choice_onset,
        "response_time": np.where(is_missed, np.nan, response_time),
        "feedback_onset": choice_onset + to_feedback,
    }
    return pd.DataFrame(times).round(3)


def write_example(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    design = TASK.design(SUBJECTS, TRIALS, RUNS)
    subjects = pd.Index(design["subject"].unique(), name="subject")
    groups = pd.Series(np.resize(list(MEDIANS), SUBJECTS), subjects, name="group")
    parameters = true_parameters(groups, rng)
    for option in (0, 1):
        is_rewarded = rng.random(len(design)) < design[f"probability_{option}"]
        design[f"outcome_{option}"] = is_rewarded.astype(int)
    # Rows that have no choice in the design stay missed; the others are simulated.
    is_missed = rng.random(len(design)) < MISS_RATE
    design["choice"] = np.where(is_missed, np.nan, 0)
    data = dm.simulate(MODEL, design, parameters, seed=SEED)
    trials = pd.concat(
        [
            data[["subject", "run", "trial"]],
            timings(design, is_missed, rng),
            data[["choice", "outcome", "outcome_0", "outcome_1"]].astype("Int64"),
        ],
        axis=1,
    )
    tables = {
        "trials": trials,
        "participants": groups.rename_axis("participant_id").reset_index(),
        "true_parameters": parameters.reset_index(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        path = folder / f"{name}.tsv"
        table.to_csv(path, sep="\t", index=False, na_rep="n/a", lineterminator="\n")


if __name__ == "__main__":
    write_example(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "example")
