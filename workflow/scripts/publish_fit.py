import shutil

from dmpy_scripts import holds_todays_study, running, stored_models

stored = snakemake.input.fits
with running(snakemake, "fits") as job:
    # Copying takes a fraction of the time that importing the array libraries would.
    if len(stored) == 1 and holds_todays_study(job, stored[0]):
        shutil.copyfile(stored[0], job.output["fit"])
    else:
        from dmpy_core.study.steps.tables import publish_fit

        publish_fit(job, stored_models(snakemake.input)[job.model], snakemake.wildcards.level)
