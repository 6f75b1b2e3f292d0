from dmpy_scripts import fitter, running


chain = int(snakemake.wildcards.chain.removeprefix("chain"))
with running(snakemake, "fit_chain", f"chain {chain + 1}", may_fail=True) as job:
    fitter(snakemake, job, "hierarchical")(chain=chain).save(job.output.fit)
