from dmpy_scripts import level_of, running, steps


with running(snakemake, "score", level_of(snakemake.input.fit), may_fail=True) as job:
    steps.score(
        snakemake.input.fit, job.output.score, job.outline.config["compare"], snakemake.threads
    )
