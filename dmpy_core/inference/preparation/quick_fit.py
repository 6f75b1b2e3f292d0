"""Rough fits of a model of two options to some subjects, with the columns rearranged."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmpy_core.engine.kernel import Kernel
from dmpy_core.engine.program import point_leaves
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import compute, leaf, leaves, where
from dmpy_core.inference.optimize.bfgs import Objective, climb
from dmpy_core.inference.preparation.subsample import sample_of_subjects
from dmpy_core.inference.statistics.normals import stratified
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.parameters import Distribution
from dmpy_core.language.traced_model import TracedModel

# The response as it is scored, apart from the choice that the model learns from.
_SCORED = leaf("column", ("scored_choice",))
_MOST_SUBJECTS, _MOST_ROWS = 32, 20_000
_DRAWS, _STARTS = 64, 8


class ChoiceData(NamedTuple):
    """The choices that are scored, and the choices and outcomes from which the model learns.

    Each has a value for each row of `QuickFit.trials`.
    """

    scored: np.ndarray
    choice: np.ndarray
    outcome: np.ndarray  # all NaN if the model learns from none


class QuickFit:
    """Maximises the likelihood for each subject of `trials`, a sample of the study."""

    def __init__(self, traced: TracedModel, trials: Trials) -> None:
        self._response = traced.responses[0]
        term = self._response.family.log_density([_SCORED])
        self._traced = replace(
            traced, log_lik=where(self._response.family.is_scored, term, 0), faults={}
        )
        self.trials = sample_of_subjects(trials, _MOST_ROWS, most=_MOST_SUBJECTS)
        self._priors = [each.individual for each in traced.parameters.values()]
        levels = 0.02 + 0.96 * stratified(len(self._priors), _DRAWS, np.random.default_rng(0))
        draws = [prior.quantile(row) for prior, row in zip(self._priors, levels, strict=True)]
        self._draws = np.reshape(draws, (len(draws), _DRAWS))
        self._free = point_leaves(len(draws))
        nodes = self._traced.likelihood_nodes
        self._values = {
            each: self.trials.values(each.key, traced.labels)
            for each in nodes
            if each.op == "column" and each is not _SCORED
        }

    def _kernel(self, columns: ChoiceData) -> Kernel:
        given = {_SCORED: columns.scored, self._response.value: columns.choice}
        if not np.isnan(columns.outcome).all():
            given[data_leaf(self._traced.outcome)] = columns.outcome
        natural = [p.bounds.natural(x) for p, x in zip(self._priors, self._free, strict=True)]
        return Kernel(self._traced, self.trials, natural, extra=self._values | given)

    def gains(self, columns: ChoiceData, is_thorough: bool = True) -> tuple[np.ndarray, float]:
        """Each subject's best log-likelihood less that of a shared bias, and the trials scored.

        The best is that of some draws from the prior. A thorough search also climbs from them.
        """
        kernel, subjects = self._kernel(columns), np.arange(len(self.trials.counts))
        blocks = kernel.blocks(np.repeat(subjects, _DRAWS))
        values = kernel.log_lik(blocks, np.tile(self._draws, len(subjects)))
        values = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf).reshape(len(subjects), _DRAWS)
        best = values.max(axis=1)
        if is_thorough and self._priors:
            starts = self._draws[:, np.argsort(-values, axis=1)[:, :_STARTS]]
            penalty = add_up(map(Distribution.log_density, self._priors, self._free))
            widths = np.array([prior.centre_and_width[1] for prior in self._priors])
            found = climb(Objective(kernel, penalty, widths), subjects, [starts], 1e-3, 100)
            best = np.fmax(best, kernel.log_lik(kernel.blocks(subjects), found.points[..., 0]))
        counts = self._counts(columns, True)
        return best - _log_lik_of_bias(counts), counts.sum()

    def gains_of_habit(self, columns: ChoiceData) -> np.ndarray:
        """Each subject's gain, as in `gains`, for a model that knows only the response before."""
        follows_1 = np.roll(columns.scored, 1) == 1
        parts = [self._counts(columns, rows) for rows in (follows_1, ~follows_1)]
        return sum(map(_log_lik_of_shares, parts)) - _log_lik_of_bias(parts[0] + parts[1])

    def _counts(self, columns: ChoiceData, among: np.ndarray | bool) -> np.ndarray:
        """How often each option is scored, as (options, subjects)."""
        kernel, scored = self._kernel(columns), self._response.family.is_scored
        # A lag that may be missing counts as present; it is so on all but a few trials.
        inputs = {x: kernel.column(x) if x.op == "column" else 0.0 for x in leaves([scored])}
        rows = among & (compute([scored], inputs)[0] > 0)
        is_option = [rows & (columns.scored == option) for option in (0, 1)]
        return np.add.reduceat(is_option, self.trials.starts, axis=1, dtype=float)


def _log_lik_of_shares(counts: np.ndarray) -> np.ndarray:
    return (counts * np.log(np.maximum(counts, 1) / np.maximum(counts.sum(axis=0), 1))).sum(axis=0)


def _log_lik_of_bias(counts: np.ndarray) -> np.ndarray:
    totals = np.maximum(counts.sum(axis=1), 1)
    return np.log(totals / totals.sum()) @ counts
