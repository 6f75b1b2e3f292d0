# dmpy run --profile generic
# For SGE, PBS, Torque and LSF. docs/clusters.md has the settings.
# The Snakefile sets DMPY_PYTHON, and DMPY_SCHEDULER_SCRIPT to the path of scheduler.py.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  "$DMPY_PYTHON" "$DMPY_SCHEDULER_SCRIPT" submit {threads} {resources.mem_mb} {resources.runtime}
cluster-generic-status-cmd: >-
  "$DMPY_PYTHON" "$DMPY_SCHEDULER_SCRIPT" status
cluster-generic-cancel-cmd: cancel.sh
jobs: 100
local-cores: 2
retries: 2  # each asks for twice the memory and time
latency-wait: 60
max-status-checks-per-second: 2
