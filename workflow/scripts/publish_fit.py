from dmpy_scripts import running, steps


given = snakemake.input
with running(snakemake, "fits") as job:
    steps.publish_fit(given.fits, given.model, given.data, job.output.fit, snakemake.params.key)
