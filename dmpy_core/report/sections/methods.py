"""A methods text written from what ran, and the provenance of the results."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from dmpy_core.comparison.matching import BIC_LIKE
from dmpy_core.comparison.ranking import TIE
from dmpy_core.inference.hierarchy import LKJ_SHAPE
from dmpy_core.inference.statistics.convergence import FAILED_R_HAT, GOOD_ESS, GOOD_R_HAT
from dmpy_core.language.parameters import Parameter
from dmpy_core.plots.checks import replicated
from dmpy_core.plots.comparison import CRITERIA
from dmpy_core.regressors.settings import RegressorSettings
from dmpy_core.report.blocks import Block, Code, Fold, Heading, Text, counted, joined, number, table
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, rows_where
from dmpy_core.support.status import Status

_ALL = 1000
# A work is listed if the text cites it by this key.
_WORKS = {
    "Hoffman and Gelman, 2014": "The No-U-Turn sampler. Journal of Machine Learning Research 15.",
    "Huys et al., 2011": "Disentangling the roles of approach, activation and valence in "
    "instrumental and Pavlovian responding. PLoS Computational Biology 7, e1002028.",
    "Rigoux et al., 2014": "Bayesian model selection for group studies, revisited. NeuroImage 84.",
    "Stephan et al., 2009": "Bayesian model selection for group studies. NeuroImage 46.",
    "Vehtari et al., 2017": "Practical Bayesian model evaluation using leave-one-out "
    "cross-validation and WAIC. Statistics and Computing 27.",
    "Vehtari et al., 2021": "Rank-normalization, folding, and localization: an improved R-hat for "
    "assessing convergence of MCMC. Bayesian Analysis 16.",
    "Yao et al., 2018": "Using stacking to average Bayesian predictive distributions. Bayesian "
    "Analysis 13.",
}
_METHODS = {
    "mle": "maximum likelihood from several starting points",
    "map": "maximum a posteriori estimation from several starting points",
    "vi": "variational inference, with a normal approximation checked by importance sampling",
    "em": "empirical Bayes, with subjects' parameters integrated out (Huys et al., 2011)",
    "mcmc": "Markov chain Monte Carlo",
}
_SAMPLERS = {
    "sweeps": "Hamiltonian and independence Metropolis-Hastings moves for each subject",
    "nuts": "the No-U-Turn sampler (Hoffman and Gelman, 2014)",
}


def methods(results: Results, gallery: Gallery) -> Iterator[Block]:
    """Paragraphs to adapt for a paper, the table of priors, references and the models' code."""
    parts = [_study, _fitting, _comparison] if results.has_data else [_study]
    paragraphs = [" ".join(part(results)) for part in [*parts, _simulations, _regressors]]
    yield from map(Text, filter(None, paragraphs))
    yield _priors(results)
    cited = [f"{key}. {work}" for key, work in _WORKS.items() if key in " ".join(paragraphs)]
    users: dict[str, list[str]] = {}
    for name, model in results.models.items():
        users.setdefault(model["reference"], []).append(name)
    cited += [f"{work} For {joined(names, 4)}." for work, names in users.items() if work]
    if cited:
        yield Heading("References")
        yield from map(Text, sorted(cited))
    sources: list[Block] = []
    for name, model in results.models.items():
        sources += [Heading(name), Text(model["summary"] or ""), Code(model["source"][:20_000])]
    yield Fold("The models' code", sources)


def _study(results: Results) -> Iterator[str]:
    versions, models = results.provenance["versions"], results.models
    what = f"{counted(len(models), 'model')} ({joined(models, _ALL)})"
    tool = f"dmpy-core {versions['dmpy-core']} (Python {versions['python']}"
    tool += f", seed {results.provenance['seed']})"
    if results.has_data:
        subjects = results.table("data/subjects.tsv")
        size = f"{counted(subjects.trials.sum(), 'trial')} of {counted(len(subjects), 'subject')}"
        yield f"We fitted {what} to {size} with {tool}."
        if len(excluded := results.table("data/exclusions.tsv")):
            yield f"We first applied {counted(len(excluded), 'exclusion')}, listed under Data."
    else:
        yield f"We simulated studies from {what} with {tool}."
    kinds = dict.fromkeys(pair for model in models.values() for pair in model["responses"].items())
    likelihoods = joined((f"{kind} for {name}" for name, kind in kinds), _ALL)
    yield f"The likelihood was {likelihoods}."
    if results.has_data:
        yield "Missing responses were not scored."
    resets = {tuple(columns) for model in models.values() for columns in model["reset_on"].values()}
    if len(resets) > 1:
        yield "Resets differed between states or models, as models.json records."
    elif resets == {()}:
        yield "States were never reset within a subject."
    elif resets:
        yield f"States were reset at each new {joined(resets.pop(), _ALL)}."


def _fitting(results: Results) -> Iterator[str]:
    fits, config = results.table("fits.tsv"), results.config["fit"]
    if config["individual"]:
        yield f"Each subject was fitted alone by {_METHODS[config['individual']]}."
    if config["hierarchical"]:
        spread = "independently normal"
        if config["correlated"]:
            spread = f"multivariate normal, with an LKJ({LKJ_SHAPE}) prior on their correlations,"
        yield (
            f"All subjects were fitted together by {_METHODS[config['hierarchical']]}, in a "
            f"hierarchy in which subjects' parameters were {spread} on a logit, log or "
            "natural scale."
        )
    effects: dict[str, list[str]] = {}
    for name in results.models:
        for parameter, formula in results.effects(name):
            effects.setdefault(f"{parameter} ~ {formula}", []).append(name)
    if effects:
        listed = "; ".join(f"{text} in {joined(names, _ALL)}" for text, names in effects.items())
        yield f"Effects were estimated within the fits: {listed}."
    if "mcmc" in (config["individual"], config["hierarchical"]):
        yield f"We kept {config['draws']:,} draws of each of {counted(config['chains'], 'chain')}."
        yield from _samplers(results, fits)
        yield (
            f"Fits were flagged above a rank-normalised R-hat of {GOOD_R_HAT} or under a bulk "
            f"effective sample size of {GOOD_ESS} (Vehtari et al., 2021), and discarded above an "
            f"R-hat of {FAILED_R_HAT}."
        )
    failed, flagged = (fits.status == Status.FAILED).sum(), (fits.status == Status.FLAGGED).sum()
    if failed or flagged:
        yield f"Of {counted(len(fits), 'fit')}, {failed} failed and {flagged} had doubts."
    else:
        yield "No fit failed or was flagged for convergence."
    yield "The table below gives the bounds and any priors."


def _samplers(results: Results, fits: pd.DataFrame) -> Iterator[str]:
    used = {name: rows for name in _SAMPLERS if len(rows := rows_where(fits, sampler=name))}
    for name, rows in used.items():
        how, versions = _SAMPLERS[name], results.provenance["versions"]
        if name == "nuts":
            how += f", in nutpie {versions['nutpie']} and PyMC {versions['pymc']}"
        elif (rows.level == "hierarchical").any():
            how += ", alternating in a hierarchy with Hamiltonian moves for the group"
        names = joined((f"{row.model} ({row.level})" for row in rows.itertuples()), _ALL)
        yield f"Sampling of {names} used {how}." if len(used) > 1 else f"Sampling used {how}."


def _comparison(results: Results) -> Iterator[str]:
    if not results.best:
        yield "No model could be ranked."
        return
    first, settings = results.deciding.iloc[0], results.config["compare"]
    how = {
        "elpd_loo": "the expected log predictive density (elpd) under leave-one-trial-out "
        "cross-validation, by Pareto-smoothed importance sampling (Vehtari et al., 2017), which "
        "drops a trial's likelihood term and is not a forecast",
        "elpd_future": f"the log predictive density of the last {settings['future_share']:.0%} of "
        "each subject's scored trials, after refitting to the earlier ones",
        "elpd_subjects": "the log predictive density of held-out subjects, with their parameters "
        "integrated out",
    }.get(first.criterion, f"the {CRITERIA[first.criterion]}")
    size = f"{counted(first.n_trials, 'scored trial')} of {counted(first.n_subjects, 'subject')}"
    yield f"We scored the {first.level} fits, on {size}, by {how}."
    if first.criterion == "elpd_loo" and (count := results.deciding.pareto_k_remedied.sum()):
        yield f"Terms with a high Pareto k ({count:,.0f} over all models) were computed afresh."
    if first.criterion == "elpd_loo" and (count := results.deciding.pareto_k_high.sum()):
        yield f"Pareto k stayed high for {counted(count, 'term')}."
    if unranked := [name for name in results.models if name not in set(results.deciding.model)]:
        yield f"The ranking leaves out {joined(unranked, _ALL)}, whose fit or scoring failed."
    if len(results.deciding) < 2:
        return
    yield (
        f"Standard errors and stacking weights (Yao et al., 2018) took "
        f"{'subjects' if first.n_subjects > 1 else 'trials'} as independent."
    )
    if results.is_at_chance:
        yield "No model predicted the data clearly better than chance, so we selected none."
    elif first.criterion in BIC_LIKE:
        yield f"We selected the first in rank, {results.best}."
    else:
        yield (
            f"We selected the first in rank, unless a model with fewer parameters was within {TIE} "
            f"of its elpd. That selected {results.best}."
        )
    frequencies = results.table("comparison/random_effects.tsv").frequency
    if first.n_subjects > 1 and frequencies.count() > 1:
        yield (
            "We also ran random-effects selection on subjects' log evidence (Stephan et al., "
            "2009), with protected exceedance probabilities (Rigoux et al., 2014)."
        )


def _simulations(results: Results) -> Iterator[str]:
    if len(results.checks) and len(rows := replicated(results.checks)):
        modes = joined(rows["mode"].unique()).replace("closed", "in closed")
        draws = results.config["checks"]["draws"]
        yield f"Predictive checks replicated the study {draws:,} times from the fits, {modes}."
    tables = {"Parameter": "estimates", "Model": "selections"}
    for kind, name in tables.items():
        if len(rows := results.table(f"recovery/{name}.tsv")):
            studies = rows[["model", "subjects", "trials", "replicate"]].drop_duplicates()
            count = counted(len(studies), "simulated study", "simulated studies")
            method = results.config["recovery"]["method"]
            how = f", fitted by {_METHODS[method]}" if method else ""
            yield f"{kind} recovery used {count}{how}."


def _regressors(results: Results) -> Iterator[str]:
    for model in results.regressor_models[:1]:
        record = results.json(f"regressors/{model}/regressors.json")
        settings, fit = RegressorSettings.model_validate(record["settings"]), record["provenance"]
        if settings.parameters == "group":
            source = "with the group's typical parameters"
        elif fit["method"] in ("mcmc", "vi"):
            source = "averaged over each subject's posterior"
        else:
            source = "at each subject's estimates"
        events = []
        for name, event in settings.events.items():
            modulators = joined((term.describe() for term in event.terms(name)), _ALL)
            events.append(f"{name} (modulated by {modulators})" if modulators else name)
        yield (
            f"Regressors for {joined(events, _ALL)} came from the {fit['level']} fit of {model}, "
            f"{source}."
        )
        if any(event.modulators for event in settings.events.values()):
            yield f"Modulators were {settings.describe_treatment()}."


# What models.json adds to a parameter's own fields.
_NOTES = ("scale", "prior_of", "defaults")


def _priors(results: Results) -> Block:
    config, rows = results.config["fit"], []
    for name, model in results.models.items():
        for key, given in model["parameters"].items():
            parameter = Parameter(**{k: v for k, v in given.items() if k not in _NOTES})
            ends = [number(end).replace("inf", "∞") for end in vars(parameter.bounds).values()]
            row: dict[str, Any] = {"model": name, "parameter": given["prior_of"]}
            row["bounds"] = " to ".join(ends)
            if config["individual"] not in (None, "mle") or not results.has_data:
                row["prior"] = parameter.prior
            if config["hierarchical"]:
                spread = "shared by all" if parameter.shared else parameter.group_sd
                row |= {"scale": given["scale"], "mean": parameter.group_mean, "sd": spread}
            if key in dict(results.effects(name)):
                row["effect"] = parameter.effect
            rows.append(row)
        for key, value in model["fixed"].items():
            rows.append({"model": name, "parameter": key, "bounds": f"fixed at {value:g}"})
    columns = {"model": "Model", "parameter": "Parameter", "bounds": "Bounds"}
    columns |= {"prior": "Fitted alone", "scale": "Group scale", "mean": "Group mean"}
    columns |= {"sd": "Group spread", "effect": "Effects"}
    caption = (
        "A subject fitted alone has a prior on the natural scale, cut to the bounds. The others "
        "are on the group scale; an effect's is per level, or per SD of a covariate."
    )
    return table("Parameters and priors", pd.DataFrame(rows), columns, caption, "models.json")


def provenance(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The seed, versions, input files' checksums and the full config."""
    record = results.provenance
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    yield Text(f"Seed {record['seed']}. Source hash `{record['source_hash']}`. {versions}.")
    if files := record["files"]:
        rows = pd.DataFrame(files.items(), columns=["path", "hash"])
        shown = table("Input", rows, {"path": "File", "hash": "SHA-256"}, "", "provenance.json")
        yield Fold(f"{counted(len(rows), 'input file')}, with checksums", [shown])
    yield Fold("The config, with every default filled in", [Code(results.config_text[:200_000])])
