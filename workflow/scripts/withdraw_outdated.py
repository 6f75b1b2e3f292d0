from dmpy_scripts import running

from dmpy_core.study.freshness import tidy

outline, outdated = snakemake.params.leftovers.outline, snakemake.params.leftovers.jobs
with running(snakemake, "tidy", outline=outline) as job:
    job.facts["set_aside"] = tidy(outline, outdated)
