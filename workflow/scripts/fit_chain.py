from dmpy_scripts import running, stored_models

from dmpy_core.study.steps.fitting import Fitter

chain = int(snakemake.wildcards.chain.removeprefix("chain"))
with running(snakemake, "fit_chain", f"chain {chain + 1}", fatal=()) as job:
    fitter = Fitter(job, stored_models(snakemake.input)[job.model], "hierarchical", 1)
    fitter.fit(chain=chain).save(job.output["fit"])
