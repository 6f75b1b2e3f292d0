#!/bin/sh
# Snakemake runs its cancel command without a shell, so it must be one executable.
exec "$DMPY_PYTHON" -Pm dmpy_core.cli.schedulers cancel "$@"
