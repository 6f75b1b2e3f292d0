from dmpy_scripts import running, stored_models

from dmpy_core.study.steps.fitting import Fitter

with running(snakemake, "fit_hierarchy", "hierarchical", fatal=()) as job:
    model = stored_models(snakemake.input)[job.model]
    fitter = Fitter(job, model, "hierarchical", snakemake.threads)
    fitter.save_scored(lambda: fitter.fit_hierarchy(snakemake.input.get("chains", [])))
