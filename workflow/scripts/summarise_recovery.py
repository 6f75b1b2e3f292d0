from dmpy_scripts import running, steps


given = snakemake.input
with running(snakemake, "recovery", may_fail=True) as job:
    steps.summarise_recovery(
        given.estimates, given.selections, job.output.failures.parent, job.problems
    )
