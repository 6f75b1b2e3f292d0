# The data and the models are `ancient`: a fit's key says whether what it reads of them has changed.
# Priorities put long jobs first, and keep short ones to run beside the comparison and the report.


rule fit_subjects:
    """Fit one model to a batch of subjects, each alone, with LOO and WAIC."""
    input:
        data=ancient(DATA),
        model=ancient(MODEL),
        outline=verified("fit_subjects"),
    output:
        fit=f"{STORE}/fits/{{model}}/{{batch}}/fit.nc",
        score=f"{STORE}/fits/{{model}}/{{batch}}/score.npz",
    log:
        f"{LOGS}/fit_subjects/{{model}}.{{batch}}.log",
    priority: 3
    conda:
        "../envs/dmpy.yaml"
    threads: cores("fit_subjects")
    resources:
        mem_mb=request("fit_subjects", "mem_mb"),
        runtime=request("fit_subjects", "minutes"),
    params:
        key=key("fit_subjects"),
    message:
        "Fit {wildcards.model} to the subjects of {wildcards.batch}, each alone"
    script:
        "../scripts/fit_subjects.py"


rule fit_chain:
    """Run one chain of a hierarchy, for `chains_as_jobs`."""
    input:
        data=ancient(DATA),
        model=ancient(MODEL),
        outline=verified("fit_chain"),
    output:
        fit=f"{STORE}/fits/{{model}}/{{chain}}/fit.nc",
    log:
        f"{LOGS}/fit_chain/{{model}}.{{chain}}.log",
    priority: 4
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("fit_chain", "mem_mb"),
        runtime=request("fit_chain", "minutes"),
    params:
        key=key("fit_chain"),
    message:
        "Fit {wildcards.model} to the group, {wildcards.chain}"
    script:
        "../scripts/fit_chain.py"


rule fit_hierarchy:
    """Fit one model to all subjects together, with LOO and WAIC."""
    input:
        data=ancient(DATA),
        model=ancient(MODEL),
        chains=made("fit_hierarchy", expand(FIT, part=CHAINS, allow_missing=True)),
        outline=verified("fit_hierarchy"),
    output:
        fit=f"{STORE}/fits/{{model}}/hierarchical/fit.nc",
        score=f"{STORE}/fits/{{model}}/hierarchical/score.npz",
    log:
        f"{LOGS}/fit_hierarchy/{{model}}.log",
    priority: 4
    conda:
        "../envs/dmpy.yaml"
    threads: cores("fit_hierarchy")
    resources:
        mem_mb=request("fit_hierarchy", "mem_mb"),
        runtime=request("fit_hierarchy", "minutes"),
    params:
        key=key("fit_hierarchy"),
    message:
        "Fit {wildcards.model} to the group"
    script:
        "../scripts/fit_hierarchy.py"


rule fits:
    """Publish a model's fit at one level, for ArviZ and `dm.load`."""
    input:
        fits=made("fits", level_fits),
        data=ancient(DATA),
        model=ancient(MODEL),
        outline=verified("fits"),
    output:
        fit=f"{RESULTS}/fits/{{model}}/{{level}}.nc",
    log:
        f"{LOGS}/fits/{{model}}.{{level}}.log",
    localrule: is_small("fits")
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("fits", "mem_mb"),
        runtime=request("fits", "minutes"),
    params:
        key=key("fits"),
    message:
        "Write the {wildcards.level} fit of {wildcards.model}"
    script:
        "../scripts/publish_fit.py"


rule trials:
    """Write a model's trial table, from its hierarchy if that is usable."""
    input:
        fits=made("trials", model_fits),
        data=ancient(DATA),
        model=ancient(MODEL),
        outline=verified("trials"),
    output:
        table=f"{RESULTS}/trials/{{model}}.tsv",
        exact=f"{STORE}/trials/{{model}}.parquet",
    log:
        f"{LOGS}/trials/{{model}}.log",
    priority: 1
    localrule: is_small("trials")
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("trials", "mem_mb"),
        runtime=request("trials", "minutes"),
    params:
        key=key("trials"),
    message:
        "Write the trial table of {wildcards.model}"
    script:
        "../scripts/write_trials.py"
