rule regressors:
    """Write a model's regressors for BIDS, nilearn, FSL, SPM and AFNI."""
    input:
        needs("regressors"),
    output:
        receipt=receipt("regressors"),
    log:
        log_of("regressors"),
    localrule: is_small("regressors")
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("regressors"),
        runtime=minutes("regressors"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("regressors"),
    message:
        "{params.title}"
    shell:
        RUN_JOB
