from dmpy_scripts import grouped, running, steps

from dmpy_core.study.watching import watching

given = snakemake.input
with running(snakemake, "check", may_fail=True) as job:
    check, fits = steps.check, grouped(given.fits)[snakemake.wildcards.model]
    with watching(job.facts["opened"]):
        check(fits, given.model, given.data, job.outline.config, job.output.table)
