rule score:
    """Score a fit again as `compare:` asks, for instance on held-out trials or subjects."""
    input:
        fit=made("score", FIT),
        outline=verified("score"),
    output:
        score=f"{STORE}/scores/{{model}}/{{part}}/score.npz",
    log:
        f"{LOGS}/score/{{model}}.{{part}}.log",
    priority: 3
    conda:
        "../envs/dmpy.yaml"
    threads: cores("score")
    resources:
        mem_mb=request("score", "mem_mb"),
        runtime=request("score", "minutes"),
    params:
        key=key("score"),
    message:
        "Score {wildcards.model}, {wildcards.part}"
    script:
        "../scripts/score_fit.py"


checkpoint compare:
    """Gather the estimates and rank the models. This settles which results can follow."""
    input:
        fits=made("compare", fits_of(MODELS)),
        scores=made("compare", fits_of(MODELS, SCORE)),
        data=ancient(DATA),
        models=ancient(expand(MODEL, model=MODELS)),
        outline=verified("compare"),
    output:
        comparison=report(
            f"{RESULTS}/comparison.tsv", caption="../report/comparison.rst", category="Comparison"
        ),
        subjects=f"{RESULTS}/comparison/subjects.tsv",
        random_effects=f"{RESULTS}/comparison/random_effects.tsv",
        best=f"{RESULTS}/best.json",
        parameters=report(
            f"{RESULTS}/parameters.tsv", caption="../report/parameters.rst", category="Estimates"
        ),
        group=report(f"{RESULTS}/group.tsv", caption="../report/group.rst", category="Estimates"),
        fits=f"{RESULTS}/fits.tsv",
    log:
        f"{LOGS}/compare.log",
    priority: 2
    localrule: is_small("compare")
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("compare", "mem_mb"),
        runtime=request("compare", "minutes"),
    params:
        key=key("compare"),
    message:
        "Compare the models"
    script:
        "../scripts/compare_models.py"
