from dmpy_scripts import running, stored_models

from dmpy_core.study.job import NoFitError
from dmpy_core.study.steps.tables import trial_table

with running(snakemake, "trials", fatal=(NoFitError,)) as job:
    trial_table(job, stored_models(snakemake.input)[job.model])
