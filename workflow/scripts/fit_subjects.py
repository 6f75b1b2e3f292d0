from dmpy_scripts import fitter, running, steps


with running(snakemake, "fit_subjects", "individual", may_fail=True) as job:
    fit, subjects = (
        fitter(snakemake, job, "individual"),
        job.outline.batches[snakemake.wildcards.batch],
    )
    steps.save_scored(
        lambda: steps.fit_subjects(fit, subjects, job.problems),
        fit,
        job.draft,
        job.output,
        job.problems,
    )
