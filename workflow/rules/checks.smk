rule check:
    """Compare a model's prior and posterior predictions with the behaviour."""
    input:
        needs("check"),
    output:
        receipt=receipt("check"),
    log:
        log_of("check"),
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("check"),
        runtime=minutes("check"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("check"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule recover:
    """Simulate studies from one model, and fit them."""
    input:
        needs("recover"),
    output:
        receipt=receipt("recover"),
    log:
        log_of("recover"),
    conda:
        "../envs/shell.yaml"
    threads: cores("recover")
    resources:
        mem_mb=memory("recover"),
        runtime=minutes("recover"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("recover"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule recovery:
    """Gather the simulated studies into tables of parameter and model recovery."""
    input:
        needs("recovery"),
    output:
        receipt=receipt("recovery"),
    log:
        log_of("recovery"),
    localrule: is_small("recovery")
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("recovery"),
        runtime=minutes("recovery"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("recovery"),
    message:
        "{params.title}"
    shell:
        RUN_JOB
