from dmpy_scripts import grouped, running, steps


given = snakemake.input
with running(snakemake, "regressors") as job:
    fits, settings = (
        grouped(given.fits)[snakemake.wildcards.model],
        job.outline.config["regressors"],
    )
    steps.regressors(given.trials, fits, given.model, given.data, settings, job.output.table.parent)
