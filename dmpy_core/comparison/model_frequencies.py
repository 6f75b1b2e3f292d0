"""Random-effects model selection: subjects may differ in the model that they follow.

The variational scheme is Stephan et al.'s (2009), and the protection Rigoux et al.'s (2014).
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import digamma, entr, expit, gammainc, gammaincinv, gammaln, softmax

from dmpy_core.comparison.matching import Candidates, Lineup, line_up
from dmpy_core.comparison.settings import CompareSettings
from dmpy_core.inference.statistics.psis import log_mean_exp
from dmpy_core.support.status import Status

# Each is the probability of a subject's data with that subject's parameters integrated out.
_EVIDENCE = ("log_evidence", "elpd_subjects", "log_marginal")
_COLUMNS = (
    *("model", "level", "evidence", "log_evidence", "frequency", "frequency_sd", "exceedance"),
    *("protected_exceedance", "omnibus_risk", "n_subjects", "status", "message"),
)


class Selection(NamedTuple):
    """The posterior over how common each model is. `counts` and `exceedance` are by model."""

    counts: np.ndarray  # of the Dirichlet posterior over the models' frequencies
    exceedance: np.ndarray
    omnibus_risk: float  # the probability that all models are equally frequent

    @property
    def protected_exceedance(self) -> np.ndarray:
        """Each model's probability of being the commonest, allowing that all may be equal."""
        return (1 - self.omnibus_risk) * self.exceedance + self.omnibus_risk / len(self.counts)


def select(log_evidence: np.ndarray, prior_count: float | None = None) -> Selection:
    """Random-effects selection on `log_evidence` (subjects, models).

    `prior_count` is each model's count in the Dirichlet prior, by default 1 / models.
    """
    log_evidence = log_evidence - log_evidence.max(axis=1, keepdims=True)
    counts = prior = np.full(log_evidence.shape[1], float(prior_count or 1 / log_evidence.shape[1]))
    for _ in range(100_000):
        # The probability that each subject follows each model.
        attributions = softmax(log_evidence + digamma(counts), axis=1)
        before, counts = counts, prior + attributions.sum(axis=0)
        if np.abs(counts - before).max() < 1e-9:
            break
    # At the fixed point, the free energy's terms in the expected log frequencies cancel.
    free_energy = (attributions * log_evidence + entr(attributions)).sum()
    free_energy += _log_beta(counts) - _log_beta(prior)
    risk = expit(log_mean_exp(log_evidence).sum() - free_energy)
    return Selection(counts, _exceedance(counts), float(risk))


def _log_beta(counts: np.ndarray) -> float:
    return gammaln(counts).sum() - gammaln(counts.sum())


def _exceedance(counts: np.ndarray) -> np.ndarray:
    """A Dirichlet's largest share is that of the largest of independent gamma variables."""
    levels, weights = np.polynomial.legendre.leggauss(200)
    values = gammaincinv(counts[:, None], (levels + 1) / 2)
    below = gammainc(counts[:, None, None], values)
    below[np.diag_indices(len(counts))] = 1
    chances = below.prod(axis=0) @ weights
    return chances / chances.sum()


def random_effects(fits: Candidates, *, cores: int | None = None, **options: Any) -> pd.DataFrame:
    """How common each model is: a row per model and level, for the arguments of `compare`.

    `frequency` is the share of the population, and `protected_exceedance` the probability of being
    the commonest. A level takes part if its scores hold evidence: individual fits do, and
    hierarchical ones by `em` or with `holdout="subjects"`.
    """
    prior_count = CompareSettings.of(options).prior_count
    lineups = line_up(fits, cores, options, evidence=True)
    rows = [row for lineup in lineups for row in _rows(lineup, prior_count)]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"n_subjects": "Int64"})


def _rows(lineup: Lineup, prior_count: float | None) -> list[dict[str, Any]]:
    tables = [each.subjects for each in lineup.ranked.values()]
    column = next((name for name in _EVIDENCE if all(name in table for table in tables)), None)
    failures = lineup.failures
    if column is None:
        why = 'These scores hold no evidence. Use individual fits, or holdout="subjects".'
        failures = failures | dict.fromkeys(lineup.ranked, why)
    rows = [
        {"model": name, "level": lineup.level, "message": why}
        | {"status": Status.FAILED.value if name in lineup.failures else "skipped"}
        for name, why in failures.items()
    ]
    if column is None or not tables:
        return rows
    evidence = lineup.by_subject(column)
    result = select(evidence, prior_count)
    shares = result.counts / result.counts.sum()
    ranked = [
        {
            "model": name,
            "level": lineup.level,
            "evidence": column,
            "log_evidence": evidence[:, i].sum(),
            "frequency": shares[i],
            "frequency_sd": np.sqrt(shares[i] * (1 - shares[i]) / (result.counts.sum() + 1)),
            "exceedance": result.exceedance[i],
            "protected_exceedance": result.protected_exceedance[i],
            "omnibus_risk": result.omnibus_risk,
            "n_subjects": len(evidence),
            "status": each.status,
            "message": each.message,
        }
        for i, (name, each) in enumerate(lineup.ranked.items())
    ]
    return sorted(ranked, key=lambda row: -row["frequency"]) + rows
