rule fit_subjects:
    """Fit one model to a batch of subjects, each alone, with LOO and WAIC."""
    input:
        needs("fit_subjects"),
    output:
        receipt=receipt("fit_subjects"),
    log:
        log_of("fit_subjects"),
    priority: 1
    conda:
        "../envs/shell.yaml"
    threads: cores("fit_subjects")
    resources:
        mem_mb=memory("fit_subjects"),
        runtime=minutes("fit_subjects"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("fit_subjects"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule fit_chain:
    """Run one chain of a hierarchy, for `chains_as_jobs`."""
    input:
        needs("fit_chain"),
    output:
        receipt=receipt("fit_chain"),
    log:
        log_of("fit_chain"),
    priority: 2
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("fit_chain"),
        runtime=minutes("fit_chain"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("fit_chain"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule fit_hierarchy:
    """Fit one model to all subjects together, with LOO and WAIC."""
    input:
        needs("fit_hierarchy"),
    output:
        receipt=receipt("fit_hierarchy"),
    log:
        log_of("fit_hierarchy"),
    priority: 2
    conda:
        "../envs/shell.yaml"
    threads: cores("fit_hierarchy")
    resources:
        mem_mb=memory("fit_hierarchy"),
        runtime=minutes("fit_hierarchy"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("fit_hierarchy"),
    message:
        "{params.title}"
    shell:
        RUN_JOB
