"""`python -m dmpy_core.study PLAN RECEIPT CORES` runs one job; PLAN alone gives the verdict."""

import gc
import os
import sys
import tempfile
from pathlib import Path

from dmpy_core.study.outcome import has_failed
from dmpy_core.study.plan import Plan
from dmpy_core.study.running import run_job

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR", "RAYON")


def main(folder: str, receipt: str = "", cores: str = "1") -> None:
    plan = Plan.load(folder)
    if not receipt:
        sys.exit(has_failed(plan))
    # Our own threads use the job's cores. A library's would exceed them, and reorder its sums.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in _THREAD_POOLS}, ARROW_IO_THREADS="1")
    with tempfile.TemporaryDirectory(prefix="dmpy-") as scratch:
        # PyTensor's cache is not made to be shared by unlike nodes. The kernel's own cache is.
        flags = [f"base_compiledir={scratch}", os.environ.get("PYTENSOR_FLAGS", "")]
        os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
        run_job(plan, f"{Path(receipt).parent.name}/{Path(receipt).stem}", int(cores))


if __name__ == "__main__":
    # Imports make many objects and little garbage, and a job is often as short as its imports.
    gc.set_threshold(100_000)
    main(*sys.argv[1:])
    gc.freeze()
