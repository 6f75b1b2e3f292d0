from dmpy_scripts import running, stored_models

from dmpy_core.study.job import NoFitError
from dmpy_core.study.steps.tables import regressors

with running(snakemake, "regressors", fatal=(NoFitError,)) as job:
    regressors(job, stored_models(snakemake.input)[job.model], snakemake.input.trials)
