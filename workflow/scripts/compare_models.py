from dmpy_scripts import grouped, running, stored_models

from dmpy_core.study.steps.comparison import compare

with running(snakemake, "compare") as job:
    compare(job, stored_models(snakemake.input), grouped(snakemake.input.scores))
