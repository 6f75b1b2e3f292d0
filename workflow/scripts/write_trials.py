from dmpy_scripts import grouped, running, steps


given = snakemake.input
with running(snakemake, "trials") as job:
    fits = grouped(given.fits)[snakemake.wildcards.model]
    steps.trial_table(fits, given.model, given.data, job.output, job.problems)
