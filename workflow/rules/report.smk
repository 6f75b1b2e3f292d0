rule report:
    """List every problem, and write the page."""
    input:
        made("report", possible_tables),
        made("report", COMPARISON + SIMULATIONS),
        fits=made("report", fits_of(MODELS)),
        data=ancient(DATA),
        models=ancient(expand(MODEL, model=MODELS)),
        outline=verified("report"),
    output:
        page=report(f"{RESULTS}/report.html", caption="../report/page.rst", category="Report"),
        problems=f"{RESULTS}/problems.tsv",
    log:
        f"{LOGS}/report.log",
    priority: 2
    localrule: is_small("report")
    conda:
        "../envs/dmpy.yaml"
    resources:
        mem_mb=request("report", "mem_mb"),
        runtime=request("report", "minutes"),
    params:
        key=key("report"),
    message:
        "Write the report"
    script:
        "../scripts/write_report.py"


rule verdict:
    """End the run with an error if anything failed, once all else is done."""
    input:
        problems=f"{RESULTS}/problems.tsv",
    output:
        touch(f"{STORE}/passed"),
    log:
        f"{LOGS}/verdict.log",
    retries: 0
    localrule: True
    conda:
        "../envs/dmpy.yaml"
    message:
        "See that nothing has failed"
    shell:
        "! cut -f 4 {input.problems:q} | grep -x failed > {log:q}"
