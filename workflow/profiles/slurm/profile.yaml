# dmpy run --profile slurm
# For an account or a partition, copy this folder and fill in the last lines.
executor: slurm
jobs: 100
local-cores: 2
retries: 2  # each asks for twice the memory and time
latency-wait: 60
slurm-init-seconds-before-status-checks: 10
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
