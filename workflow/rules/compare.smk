rule score:
    """Score a fit again as `compare:` asks, for instance on held-out trials or subjects."""
    input:
        needs("score"),
    output:
        receipt=receipt("score"),
    log:
        log_of("score"),
    conda:
        "../envs/shell.yaml"
    threads: cores("score")
    resources:
        mem_mb=memory("score"),
        runtime=minutes("score"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("score"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


rule trials:
    """Publish a model's fits and its trial table."""
    input:
        needs("trials"),
    output:
        receipt=receipt("trials"),
    log:
        log_of("trials"),
    localrule: is_small("trials")
    conda:
        "../envs/shell.yaml"
    resources:
        mem_mb=memory("trials"),
        runtime=minutes("trials"),
    params:
        python=PYTHON,
        plan=PLAN_FOLDER,
        title=title("trials"),
    message:
        "{params.title}"
    shell:
        RUN_JOB


# A study that is only being sized has no data, and so no comparison.
if PLAN.of_rule("compare"):

    rule compare:
        """Gather the estimates, and rank the models."""
        input:
            needs("compare"),
        output:
            receipt=str(PLAN.receipt_path(only_job("compare").id)),
            parameters=report(
                result("parameters.tsv"), caption="../report/parameters.rst", category="Estimates"
            ),
            group=report(result("group.tsv"), caption="../report/group.rst", category="Estimates"),
            comparison=report(
                result("comparison.tsv"), caption="../report/comparison.rst", category="Comparison"
            ),
        log:
            str(only_job("compare").log),
        localrule: is_small("compare")
        conda:
            "../envs/shell.yaml"
        resources:
            mem_mb=memory("compare"),
            runtime=minutes("compare"),
        params:
            python=PYTHON,
            plan=PLAN_FOLDER,
            title=title("compare"),
        message:
            "{params.title}"
        shell:
            RUN_JOB
