import sys

from dmpy_scripts import running

survey = snakemake.params.survey
with running(snakemake, "tidy", outline=survey.outline) as job:
    job.record.remarks = survey.tidy()
    for path in job.record.remarks:
        print(f"Moved a result that may have been edited to {path}", file=sys.stderr)
