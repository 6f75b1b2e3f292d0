from dmpy_scripts import running, stored_models

from dmpy_core.study.steps.report import report

with running(snakemake, "report") as job:
    report(job, stored_models(snakemake.input))
