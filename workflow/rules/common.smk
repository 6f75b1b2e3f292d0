# Paths, and the functions that rules use for their inputs, keys and resources.
import functools

from snakemake.io import flag
from snakemake.path_modifier import PATH_MODIFIER_FLAG

from dmpy_core.regressors.formats import FORMATS

CONFIG, MODELS, LEVELS = OUTLINE.config, list(OUTLINE.settings), OUTLINE.levels
RESULTS, STORE, LOGS = folders_for(CONFIG["results"]).values()
SUBJECTS = list(OUTLINE.runs)  # those who get regressors

DATA = f"{RESULTS}/data/trials.parquet" if CONFIG["data"] else []
DATA_TABLES = ["subjects", "codings", "notes", "exclusions"] if CONFIG["data"] else []
MODEL = f"{STORE}/models/{{model}}.json"
FIT = f"{STORE}/fits/{{model}}/{{part}}/fit.nc"
# A fit's job gives the usual scores. Any others are a job of their own.
SCORE = f"{STORE}/{'scores' if OUTLINE.of_rule('score') else 'fits'}/{{model}}/{{part}}/score.npz"
PARTS = {"individual": list(OUTLINE.batches), "hierarchical": ["hierarchical"]}
CHAINS = [f"chain{i}" for i in range(CONFIG["fit"]["chains"]) if CONFIG["fit"]["chains_as_jobs"]]
UNFITTED = set(OUTLINE.of_rule(*FIT_RULES)) - CURRENT

REGRESSOR_FILE = "|".join(
    rf"{name}/sub-[^/]+/(?:[^/]+/)*sub-[^/]+(?:{each.ending})" for name, each in FORMATS.items()
)
REGRESSOR_FILE += r"|regressors\.json"

COMPARISON = [f"{RESULTS}/comparison.tsv"] if CONFIG["data"] else []
SIMULATIONS = [f"{RESULTS}/checks/{model}.tsv" for model in MODELS if CONFIG["checks"]]
SIMULATIONS += [f"{RESULTS}/recovery/failures.tsv"] if CONFIG["recovery"] else []


wildcard_constraints:
    model="|".join(map(re.escape, MODELS)),
    level="|".join(LEVELS),
    batch=r"batch\d+",
    chain=r"chain\d+",
    part=r"batch\d+|hierarchical",
    studies=r"\d+x\d+\.\d+",


def by_level(pattern, model):
    """A model's stored fits or scores."""
    levels = LEVELS if CONFIG["data"] else []
    return {level: expand(pattern, model=model, part=PARTS[level]) for level in levels}


def fits_of(models, pattern=FIT):
    return [
        path for model in models for paths in by_level(pattern, model).values() for path in paths
    ]


def model_fits(wildcards):
    return fits_of([wildcards.model])


def level_fits(wildcards):
    return by_level(FIT, wildcards.model)[wildcards.level]


def rivals(wildcards):
    """The models that are fitted to the data which one model simulates."""
    return MODELS if CONFIG["recovery"]["models"] else [wildcards.model]


def recovered(table):
    """One of the two tables of every `recover` job."""
    jobs = [job.split(".", 2) for job in OUTLINE.studies]
    return [f"{STORE}/recovery/{model}/{studies}/{table}.parquet" for _, model, studies in jobs]


def recovery_tables():
    wanted, names = CONFIG["recovery"] or {}, []
    if wanted.get("parameters"):
        names += ["estimates", "parameters", "trade_offs"]
    if wanted.get("models") and len(MODELS) > 1:
        names += ["selections", "confusion"]
    return [f"{RESULTS}/recovery/{name}.tsv" for name in names]


def may_refit():
    """Whether this run may make any fit, so that what follows from it must look at its time."""
    if not workflow.is_main_process:
        return False
    asked = workflow.dag_settings
    return bool(asked.forceall or asked.forcerun or asked.forcetargets or UNFITTED)


def is_current(rule, wildcards):
    return job_name(rule, wildcards) in CURRENT


def made(rule, files):
    """Files from other jobs. For a job that is current, their times count only after a refit."""

    def paths(wildcards):
        found = files(wildcards) if callable(files) else files
        return ancient(found) if is_current(rule, wildcards) and not may_refit() else found

    return paths


def fitted_results(is_compared):
    return [f"{RESULTS}/{name}" for name in OUTLINE.fitted_results(is_compared).values()]


def is_design(path):
    return Path(path).match("regressors/*/regressors.tsv")


def known_results():
    """The results that need a fit, without those whose fit is known to have failed."""
    return fitted_results("compare" in CURRENT and (OUTLINE.results / "fits.tsv").exists())


@functools.cache
def hoped_for():
    is_chosen = CONFIG["regressors"]["model"] == "best"
    return [path for path in known_results() if not (is_chosen and is_design(path))]


def hoped_for_results(wildcards):
    """The results that need not wait for the comparison. The list holds for the whole run."""
    return hoped_for()


def possible_results(wildcards):
    """Of those, the ones whose fit has not failed; and the best model's regressors."""
    if CONFIG["data"]:
        checkpoints.compare.get()
    return fitted_results(is_compared=True)


def possible_tables(wildcards):
    return [path for path in possible_results(wildcards) if path.endswith(".tsv")]


def events_files(subject, model="best"):
    """A subject's nilearn files, a run each. For the input functions of an importing workflow."""
    if model == "best":
        checkpoints.compare.get()
        if (model := OUTLINE.best_model()) is None:
            raise WorkflowError(f"No model is best: see {OUTLINE.results}/comparison.tsv.")
    folder = OUTLINE.results / "regressors" / model / "nilearn"
    return [flag(f"{folder}/{run}_events.tsv", PATH_MODIFIER_FLAG) for run in OUTLINE.runs[subject]]


def listed_events(wildcards):
    """`--summary` lists each run's nilearn file. A run needs no job for each, so does not ask."""
    asked = {"--summary", "-S", "--detailed-summary", "-D"}.intersection(sys.argv)
    if not asked or "nilearn" not in CONFIG["regressors"]["formats"]:
        return []
    tables = [path for path in known_results() if is_design(path)]
    runs = [run for runs in OUTLINE.runs.values() for run in runs]
    return [f"{Path(table).parent}/nilearn/{run}_events.tsv" for table in tables for run in runs]


def job_name(rule, wildcards):
    """The job's name in the outline."""
    name = ".".join([rule, *(value for key, value in wildcards.items() if key != "file")])
    if name not in OUTLINE.keys:
        raise WorkflowError(f"The config does not ask for {name.replace('.', ' ')}.")
    return name


def verified(rule, files=f"{STORE}/outline.json", made_by=None):
    """An input that also has the job run if its manifest does not vouch for its outputs.

    Snakemake takes a file that is cut short or another study's for up to date, and so any file
    once its own records are lost.
    """

    def paths(wildcards):
        name = job_name(made_by or rule, wildcards)
        outputs, _ = getattr(rules, rule).rule.expand_output(dict(wildcards.items()))
        if name not in CURRENT:
            workflow.dag.forcefiles.update(outputs)
            return files
        if workflow.is_main_process and name.partition(".")[0] in FIT_RULES:
            # A fit that finished as Snakemake was killed would count as incomplete.
            known = workflow.persistence.params(outputs[0]) or []
            if repr(OUTLINE.keys[name]) not in known:
                for path in outputs:
                    workflow.persistence.cleanup_metadata(path)
        return ancient(files)

    return paths


def key(rule):
    """As a param, the key has Snakemake run a job again when what it depends on has changed."""
    return lambda wildcards: OUTLINE.keys[job_name(rule, wildcards)]


def request(rule, resource):
    """Each further try asks for twice as much."""
    return lambda wildcards, attempt: (
        getattr(OUTLINE.resources[job_name(rule, wildcards)], resource) * 2 ** (attempt - 1)
    )


def cores(rule):
    """On one machine, jobs side by side use cores better than threads within a job do."""
    count = max(1, len(OUTLINE.of_rule(rule)))

    def threads(wildcards):
        most = OUTLINE.resources[job_name(rule, wildcards)].threads
        if workflow.is_main_process and workflow.local_exec and workflow.resource_settings.cores:
            return min(most, -(-workflow.cores // count))
        return most

    return threads


def is_small(rule):
    """Whether its jobs take less time than a cluster's queue would."""
    jobs = [OUTLINE.resources[name] for name in OUTLINE.of_rule(rule)]
    return all(job.mem_mb <= 1300 and job.minutes <= 11 for job in jobs)
