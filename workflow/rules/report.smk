rule report:
    """Write the page."""
    input:
        needs("report"),
    output:
        receipt=str(PLAN.receipt_path(only_job("report").id)),
        page=report(result("report.html"), caption="../report/page.rst", category="Report"),
    log:
        str(only_job("report").log),
    localrule: is_small("report")
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("report"),
        runtime=minutes("report"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("report"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule tidy:
    """Remove the working files that no job of this plan uses."""
    input:
        needs("tidy"),
    output:
        receipt=str(PLAN.receipt_path(only_job("tidy").id)),
    log:
        str(only_job("tidy").log),
    localrule: True
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("tidy"),
        runtime=minutes("tidy"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("tidy"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule verdict:
    """End the run with an error if a fit failed, once all else is done."""
    input:
        str(PLAN.receipt_path(only_job("tidy").id)),
    output:
        touch(VERDICT),
    log:
        f"{LOGS}/verdict.log",
    retries: 0
    localrule: True
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=100,
        runtime=1,
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
    shell:
        "{params.python:q} -Pm dmpy_core.study {params.plan:q} 2> {log:q}"
