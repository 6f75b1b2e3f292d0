from dmpy_scripts import running


outline, files = snakemake.params.record
with running(snakemake, "prepare", outline=outline) as job:
    for name, content in files.items():
        (job.staging / name).write_bytes(content)
