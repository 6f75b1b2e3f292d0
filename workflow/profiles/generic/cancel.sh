#!/bin/sh
# Snakemake runs its cancel command without a shell, so it must be one executable.
exec "$DMPY_PYTHON" "$DMPY_SCHEDULER_SCRIPT" cancel "$@"
