rule tidy:
    """Withdraw every result that is out of date, so that old and new are never mixed."""
    input:
        verified("tidy", []),
    output:
        f"{STORE}/tidied",
    log:
        f"{LOGS}/tidy.log",
    localrule: True
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("tidy", "mem_mb"),
        runtime=request("tidy", "minutes"),
    params:
        key=key("tidy"),
        survey=SURVEY,  # Snakemake compares no param that is an object
    message:
        "Clear away what is out of date"
    script:
        "../scripts/withdraw_outdated.py"


# A checkpoint, so that Snakemake looks at the other jobs again: while a job is due to run, it
# overlooks the reasons to run of all that follow it through `ancient` inputs.
checkpoint prepare:
    """Record the data, the config and the models as they were understood."""
    input:
        verified("prepare", f"{STORE}/tidied"),
    output:
        DATA,
        expand(f"{RESULTS}/data/{{table}}.tsv", table=DATA_TABLES),
        f"{RESULTS}/config.yaml",
        f"{RESULTS}/models.json",
        f"{RESULTS}/provenance.json",
        expand(MODEL, model=MODELS),
        f"{STORE}/outline.json",
    log:
        f"{LOGS}/prepare.log",
    localrule: True
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("prepare", "mem_mb"),
        runtime=request("prepare", "minutes"),
    params:
        key=key("prepare"),
        study=STUDY,
    message:
        "Record the study"
    script:
        "../scripts/record_study.py"
