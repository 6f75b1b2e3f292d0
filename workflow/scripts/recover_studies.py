from dmpy_scripts import by_name, grouped, running, steps

from dmpy_core.study.watching import watching

given, (model, part) = snakemake.input, snakemake.wildcards
with running(snakemake, "recover", may_fail=True) as job:
    recover, wanted = steps.recover, job.outline.recovery
    with watching(job.facts["opened"]):
        recover(
            [(model, *study) for study in wanted["studies"][model][part]],
            grouped(given.get("fits", [])),
            by_name(given.models),
            given.get("data"),
            job.outline.config["task"],
            wanted["settings"],
            job.output,
            cores=snakemake.threads,
            **wanted["options"],
        )
