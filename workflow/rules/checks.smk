rule check:
    """Compare a model's prior and posterior predictions with the behaviour."""
    input:
        fits=made("check", model_fits),
        data=ancient(DATA),
        model=ancient(MODEL),
        outline=verified("check"),
    output:
        table=f"{RESULTS}/checks/{{model}}.tsv",
    log:
        f"{LOGS}/check/{{model}}.log",
    priority: 1
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("check", "mem_mb"),
        runtime=request("check", "minutes"),
    params:
        key=key("check"),
    message:
        "Check the predictions of {wildcards.model}"
    script:
        "../scripts/check_predictions.py"


rule recover:
    """Simulate studies from one model, and fit them."""
    input:
        fits=made("recover", lambda wildcards: fits_of(rivals(wildcards))),
        data=ancient(DATA),
        models=lambda wildcards: ancient(expand(MODEL, model=rivals(wildcards))),
        outline=verified("recover"),
    output:
        estimates=f"{STORE}/recovery/{{model}}/{{studies}}/estimates.parquet",
        selections=f"{STORE}/recovery/{{model}}/{{studies}}/selections.parquet",
    log:
        f"{LOGS}/recover/{{model}}.{{studies}}.log",
    conda:
        "../envs/dmpy.yaml"
    threads: cores("recover")
    resources:
        mem_mb=request("recover", "mem_mb"),
        runtime=request("recover", "minutes"),
    params:
        key=key("recover"),
    message:
        "Recover from {wildcards.model}, simulated studies {wildcards.studies}"
    script:
        "../scripts/recover_studies.py"


rule recovery:
    """Gather the simulated studies into tables of parameter and model recovery."""
    input:
        estimates=made("recovery", recovered("estimates")),
        selections=made("recovery", recovered("selections")),
        outline=verified("recovery"),
    output:
        recovery_tables(),
        failures=f"{RESULTS}/recovery/failures.tsv",
    log:
        f"{LOGS}/recovery.log",
    localrule: is_small("recovery")
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("recovery", "mem_mb"),
        runtime=request("recovery", "minutes"),
    params:
        key=key("recovery"),
    message:
        "Summarise the recovery"
    script:
        "../scripts/summarise_recovery.py"
