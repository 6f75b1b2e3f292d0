"""Time dmpy-core and its peers, one process at a time, and print the table.

Results are saved after each job. A job already in the results file is not run again, unless it
failed, its settings changed or its side is named by --again.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks.jobs import PEERS, SAMPLERS, run_job
from benchmarks.plan import ROWS, planned_jobs
from benchmarks.table import identity, markdown
from benchmarks.timing import timed
from benchmarks.workloads import SIZES, WORKLOADS

SIDES = ("ours", *SAMPLERS, "numba")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="only the fastest peer; 1,000 subjects extrapolated")
    add("--rows", nargs="+", choices=ROWS, default=ROWS)
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES, help="of hierarchical fits")
    add("--sides", nargs="+", choices=SIDES, help="numba stands for SciPy, ArviZ and Numba")
    add("--skip", nargs="+", choices=SIDES, default=[], help="sides to leave out")
    add("--again", nargs="+", choices=SIDES, default=[], help="sides to measure afresh")
    add("--seeds", type=int, default=3, help="how many; fits of 1,000 subjects use one")
    add("--results", type=Path, default=PEERS / "results.json")
    add("--table", action="store_true", help="print the saved results and run nothing")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    saved = json.loads(options.results.read_text()) if options.results.exists() else []
    records = {identity(record["job"]): record for record in saved}
    for name in options.workloads:
        if not WORKLOADS[name].available:
            print(f"Skipping {name}: DMPY_REFERENCE_DATA is not set.", file=sys.stderr)

    failed = False
    for job in [] if options.table else planned_jobs(options):
        old = records.get(identity(job))
        done = old and old["job"] == job and "error" not in old["result"]
        if job["side"] in options.skip or (done and job["side"] not in options.again):
            continue
        result, seconds = timed(lambda job=job: run_job(job))
        print(*identity(job), f"{seconds:.0f} s", result.get("error", ""), file=sys.stderr)
        failed |= "error" in result
        if job["side"] == "ours" and job["task"] == "loo":
            # ArviZ's answer was for the previous draws.
            records.pop(identity(job | {"side": "numba"}), None)
        record = {"job": job, "result": result, "wall_s": seconds, "load": os.getloadavg()[0]}
        records[identity(job)] = record
        unfinished = options.results.with_suffix(".part")
        unfinished.write_text(json.dumps(list(records.values())))
        unfinished.replace(options.results)

    table = markdown(list(records.values()), options.rows)
    print(table)
    return int(failed or "FAILED" in table)


if __name__ == "__main__":
    sys.exit(main())
