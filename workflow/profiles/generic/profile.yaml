# dmpy run --profile generic
# For SGE, PBS, Torque and LSF. The Snakefile sets DMPY_PYTHON; docs/clusters.md has the settings.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  "$DMPY_PYTHON" -Pm dmpy_core.cli.schedulers submit {threads} {resources.mem_mb} {resources.runtime}
cluster-generic-status-cmd: >-
  "$DMPY_PYTHON" -Pm dmpy_core.cli.schedulers status
cluster-generic-cancel-cmd: cancel.sh
jobs: 100
local-cores: 2
retries: 2  # each asks for twice the memory and time
latency-wait: 60
max-status-checks-per-second: 2
