from dmpy_scripts import grouped, running, steps


with running(snakemake, "report") as job:
    fits = grouped(snakemake.input.get("fits", []))
    job.facts["warnings"] = steps.report(job.outline, fits, job.output, job.problems)
