from dmpy_scripts import running

outline, files = snakemake.params.study
with running(snakemake, "prepare", outline=outline) as job:
    for name, content in files.items():
        (job.staging / name).parent.mkdir(parents=True, exist_ok=True)
        (job.staging / name).write_bytes(content)
