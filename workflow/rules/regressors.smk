rule regressors:
    """Write a model's regressors for BIDS, nilearn, FSL, SPM and AFNI."""
    input:
        trials=made("regressors", f"{STORE}/trials/{{model}}.parquet"),
        fits=made("regressors", model_fits),
        data=ancient(DATA),
        model=ancient(MODEL),
        outline=verified("regressors"),
    output:
        table=f"{RESULTS}/regressors/{{model}}/regressors.tsv",
        collinearity=f"{RESULTS}/regressors/{{model}}/collinearity.tsv",
        runs=f"{RESULTS}/regressors/{{model}}/runs.tsv",
        notes=f"{RESULTS}/regressors/{{model}}/notes.tsv",
    log:
        f"{LOGS}/regressors/{{model}}.log",
    priority: 2
    localrule: is_small("regressors")
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("regressors", "mem_mb"),
        runtime=request("regressors", "minutes"),
    params:
        key=key("regressors"),
    message:
        "Write the regressors of {wildcards.model}"
    script:
        "../scripts/write_regressors.py"


rule regressor_file:
    """One run's file, as a target or an input. It is written with the design's table.

    Which runs have files depends on whose fit has failed, and a directory as output would be wiped
    with the user's own files.
    """
    input:
        table=made("regressors", f"{RESULTS}/regressors/{{model}}/regressors.tsv"),
        outline=verified("regressor_file", made_by="regressors"),
    output:
        f"{RESULTS}/regressors/{{model}}/{{file}}",
    wildcard_constraints:
        file=REGRESSOR_FILE,
    message:
        "Find {output}"
