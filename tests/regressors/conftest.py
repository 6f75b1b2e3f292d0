import random

import pandas as pd
import pytest

from dmpy_core.regressors import RegressorSettings, write_regressors


@pytest.fixture(scope="session")
def study():
    """Makes a trial table of a two-armed bandit, with the delta rule in plain Python."""

    def make(subjects=("sub-01", "sub-02"), runs=(1, 2), trials=40, seed=0):
        rng, rows = random.Random(seed), []
        for subject in subjects:
            for run in runs:
                q, clock = [0.5, 0.5], 2.0
                for trial in range(trials):
                    row = {"subject": subject, "run": run, "onset": round(clock, 3)}
                    row |= {"q_0": q[0], "q_1": q[1], "feedback_onset": round(clock + 3, 3)}
                    clock += rng.uniform(6, 11)
                    # Only first runs have missed trials, so some conditions are empty.
                    if not (run == runs[0] and trial % 9 == 4):
                        choice = rng.randrange(2)
                        outcome = float(rng.random() < (0.3, 0.7)[choice])
                        pe = outcome - q[choice]
                        q[choice] += 0.3 * pe
                        row |= {"choice": choice, "outcome": outcome, "pe": pe}
                        row["rt"] = round(rng.uniform(0.4, 2), 3)
                    rows.append(row)
        return pd.DataFrame(rows)

    return make


@pytest.fixture
def write(tmp_path):
    """Writes a trial table's regressors under the test's own folder."""

    def run(trials, events, folder=tmp_path, responses=("choice",), **settings):
        return write_regressors(
            trials,
            RegressorSettings(events=events, **settings),
            folder,
            responses=responses,
            provenance={"model": "delta_rule", "fit": "hierarchical mcmc", "checksums": ["abc"]},
        )

    return run


@pytest.fixture
def events():
    return {
        "choice": {
            "onset": "onset",
            "duration": "rt",
            "modulators": [{"column": "q", "index": "choice"}],
        },
        "feedback": {
            "onset": "feedback_onset",
            "duration": 1,
            "modulators": ["pe", {"column": "pe", "transform": "absolute"}],
        },
    }


@pytest.fixture(scope="session")
def ds002543(reference):
    """The published events, whose `RPE` column holds the authors' prediction errors."""
    root = reference / "data" / "ds002543"
    table = pd.concat(
        pd.read_csv(file, sep="\t").assign(
            subject=file.name[:7],
            run=int(file.name.split("run-")[1][:2]),
            source_file=file.relative_to(root).as_posix(),
        )
        for file in sorted(root.glob("sub-*/func/*_events.tsv"))
    )
    return table.assign(choice=table["Choice"], outcome=table["Balance"].map({1: 1, -1: 0}))
