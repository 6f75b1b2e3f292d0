from dmpy_scripts import running, stored_models

from dmpy_core.study.steps.simulations import check
from dmpy_core.study.watching import watching

with running(snakemake, "check", fatal=()) as job, watching(job.record.opened):
    check(job, stored_models(snakemake.input)[job.model])
