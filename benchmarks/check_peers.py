"""Check that every peer computes the log-likelihood of the models in `models.py`."""

import math
import sys

import dmpy_core as dm
from benchmarks import models
from benchmarks.jobs import SAMPLERS, run_job
from benchmarks.workloads import WORKLOADS

SUBJECTS = 3


def main() -> int:
    failed = False
    for name, workload in WORKLOADS.items():
        if not workload.available:
            print(f"{name}: skipped, DMPY_REFERENCE_DATA is not set")
            continue
        data = workload.data(SUBJECTS)
        parameters = workload.true_parameters(SUBJECTS).set_axis(data["subject"].unique())
        expected = dm.evaluate(getattr(models, name), data, parameters)["log_lik"].sum()
        for side in ["numpyro"] if workload.is_large else [*SAMPLERS, "numba"]:
            job = {"side": side, "task": "log_likelihood", "workload": name, "subjects": SUBJECTS}
            result = run_job(job)
            difference = result.get("log_lik", math.nan) - expected
            failed |= not abs(difference) < 1e-8
            print(f"{name}, {side}: {difference:+.1e} on {expected:.4f}", result.get("error", ""))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
