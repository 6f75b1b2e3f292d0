rule prepare:
    """Record the data, config and models as understood, and remove results that are left over."""
    input:
        needs("prepare"),
    output:
        receipt=str(PLAN.receipt_path(only_job("prepare").id)),
    log:
        str(only_job("prepare").log),
    localrule: True
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("prepare"),
        runtime=minutes("prepare"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("prepare"),
    message:
        "{params.title}"
    shell:
        RUN_JOB
