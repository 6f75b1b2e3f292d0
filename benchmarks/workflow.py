"""Times the workflow as a user meets it, and prints JSON.

    DMPY_REFERENCE_DATA=... python -m benchmarks.workflow [--cores 2] [--only dry_run]

`seconds` is wall time and `cpu_seconds` that of all processes, each the median of the repeats.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.timing import timed

CONFIGS = Path(__file__).parents[1] / "config"
MORE_MODELS = {
    "greedy": {"base": "two_rates", "parameters": {"loss": 0}},
    "one_temperature": {"base": "two_rates", "parameters": {"beta": 5}},
}
BANDITS = [
    *("biased_random", "win_stay_lose_shift", "delta_rule", "delta_rule_two_rates"),
    *("delta_rule_forgetting", "delta_rule_choice_kernel", "delta_rule_lapse"),
    *("delta_rule_counterfactual", "pearce_hall", "experience_weighted_attraction"),
]


def measure(
    folder: Path, arguments: list[str], repeats: int, before: Callable[[], object] = tuple
) -> dict[str, float]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def once() -> tuple[float, float]:
        before()
        command, start = [sys.executable, "-m", "dmpy_core.cli", *arguments], cpu()
        done, seconds = timed(lambda: subprocess.run(command, cwd=folder, capture_output=True))
        if done.returncode:
            sys.exit(done.stderr.decode())
        return seconds, cpu() - start

    wall, used = (
        round(statistics.median(x), 2) for x in zip(*(once() for _ in range(repeats)), strict=True)
    )
    return {"seconds": wall, "cpu_seconds": used}


def write_config(folder: Path, config: dict) -> None:
    (folder / "config").mkdir(exist_ok=True)
    (folder / "config/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def real_study(folder: Path, cores: str, repeats: int) -> dict[str, dict[str, float]]:
    """ds002543 with four models, at both levels, with regressors and the report."""
    if "DMPY_REFERENCE_DATA" not in os.environ:
        sys.exit("Set DMPY_REFERENCE_DATA to a folder that holds data/ds002543.")
    shutil.copytree(CONFIGS / "ds002543", folder / "config/ds002543")
    config = yaml.safe_load((CONFIGS / "ds002543/config.yaml").read_text())
    config["data"]["path"] = str(
        Path(os.environ["DMPY_REFERENCE_DATA"]).resolve() / "data/ds002543"
    )
    config["models"] |= MORE_MODELS
    write_config(folder, config)
    run = ["run", "--cores", cores]

    def forget() -> None:
        for name in (".dmpy", ".snakemake", "results"):
            shutil.rmtree(folder / name, ignore_errors=True)

    return {
        "whole_workflow_empty_cache": measure(folder, run, 1),
        "whole_workflow": measure(folder, run, repeats, forget),
        "check": measure(folder, ["check"], repeats),
        "nothing_to_do": measure(folder, run, repeats),
    }


def large_study(folder: Path, cores: str, repeats: int) -> dict[str, dict[str, float]]:
    """A dry run for 2,000 subjects of 200 trials and 10 models."""
    import dmpy_core as dm

    task = dm.tasks.reversal_bandit()
    data = dm.simulate(
        dm.models.delta_rule, task.design(2000, 200), {"alpha": 0.3, "beta": 4}, task
    )
    data[["subject", "trial", "choice", "outcome"]].to_csv(folder / "trials.csv", index=False)
    write_config(folder, {"data": {"path": "trials.csv"}, "models": BANDITS})

    def forget() -> None:
        shutil.rmtree(folder / ".dmpy", ignore_errors=True)

    return {"dry_run_2000_by_10": measure(folder, ["run", "-n", "--cores", cores], repeats, forget)}


def main() -> None:
    parts = {"ds002543": real_study, "dry_run": large_study}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", default="2")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    given, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DMPY_CACHE"] = f"{scratch}/cache"
        for name in [given.only] if given.only else parts:
            (folder := Path(scratch, name)).mkdir()
            results |= parts[name](folder, given.cores, given.repeats)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
