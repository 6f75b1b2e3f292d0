from dmpy_scripts import running

from dmpy_core.study.steps.simulations import summarise_recovery

with running(snakemake, "recovery", fatal=()) as job:
    summarise_recovery(job, snakemake.input.estimates, snakemake.input.selections)
