from dmpy_scripts import running, stored_models

from dmpy_core.study.steps.simulations import recover
from dmpy_core.study.watching import watching

with running(snakemake, "recover", fatal=()) as job, watching(job.record.opened):
    recover(job, stored_models(snakemake.input), snakemake.threads)
