from dmpy_scripts import fitter, running, steps


with running(snakemake, "fit_hierarchy", "hierarchical", may_fail=True) as job:
    fit, chains = fitter(snakemake, job, "hierarchical"), snakemake.input.get("chains", [])
    steps.save_scored(
        lambda: steps.fit_hierarchy(fit, chains), fit, job.draft, job.output, job.problems
    )
