from dmpy_scripts import level_of, running

from dmpy_core.study.steps.fitting import score

with running(snakemake, "score", level_of(snakemake.input.fit), fatal=()) as job:
    score(job, snakemake.input.fit, snakemake.threads)
