from dmpy_scripts import by_name, grouped, running, steps

from dmpy_core.study.freshness import FIT_RULES
from dmpy_core.study.outcome import problems_of

given = snakemake.input
with running(snakemake, "compare") as job:
    fit_jobs = [name for rule in FIT_RULES for name in job.outline.of_rule(rule)]
    earlier = problems_of(job.outline, fit_jobs)
    fits, scores, models = grouped(given.fits), grouped(given.scores), by_name(given.models)
    steps.compare(fits, scores, models, given.data, earlier, job.output, job.problems)
