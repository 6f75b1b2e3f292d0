"""The inputs on which a model's graph is held against its functions.

A situation gives a number to every leaf: a row of the data, states and parameter values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmpy_core.graph.nodes import Node, compute, leaves, ordered
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel

_LANES = 8
# Operations times trials spent on following subjects: about a tenth of a second.
_FOLLOWING_BUDGET = 40_000
_FEWEST_TRIALS = 12
_MOST_UNUSUAL_ROWS = 256
_MOST_TESTS = 100
# A column with no more values than this is a kind of trial.
_FEW_VALUES = 24


@dataclass(frozen=True)
class SampleInputs:
    """The first `followed` are subjects' trials in order, and the first `leading` one subject's."""

    values: dict[Node, np.ndarray]
    positions: np.ndarray  # of the rows, in grouped order
    leading: int
    followed: int


def sample_inputs(traced: TracedModel, trials: Trials, roots: Sequence[Node]) -> SampleInputs:
    """Whole subjects at several parameter values, then a row of every kind in the study."""
    carries, needed = traced.needs(roots)
    columns = {each: trials.values(each.key, traced.labels) for each in needed}
    subjects = np.linspace(0, len(trials.counts) - 1, _LANES).round().astype(int)
    nexts = [carry.next for carry in carries]
    length = max(_FOLLOWING_BUDGET // (len(ordered(nexts)) + 10), _FEWEST_TRIALS)
    counts = np.minimum(trials.counts[subjects], length)
    steps = np.arange(counts.max())
    rows = trials.starts[subjects] + np.minimum(steps[:, None], counts - 1)

    parameters = _parameter_values(traced)
    history = np.empty((len(carries), len(steps), _LANES))
    carried = compute([carry.start for carry in carries], dict(parameters))
    for step in steps if carries else ():
        values = parameters | {each: column[rows[step]] for each, column in columns.items()}
        for position, (carry, value) in enumerate(zip(carries, carried, strict=True)):
            values[carry.leaf] = history[position, step] = value
        carried = compute(nexts, values)

    lanes, followed = np.nonzero(steps < counts[:, None])
    unusual = _unusual_rows(roots, columns)
    # Any states will do to try a row, so these borrow those of the subjects followed.
    lenders = np.random.default_rng(0).integers(len(lanes), size=len(unusual))
    positions = np.append(rows[followed, lanes], unusual)
    lanes, followed = np.append(lanes, lanes[lenders]), np.append(followed, followed[lenders])
    found = {each: column[positions] for each, column in columns.items()}
    found |= {each: values[lanes] for each, values in parameters.items()}
    found |= {c.leaf: past[followed, lanes] for c, past in zip(carries, history, strict=True)}
    return SampleInputs(found, positions, int(counts[0]), int(counts.sum()))


def _parameter_values(traced: TracedModel) -> dict[Node, np.ndarray]:
    """Across the middle of each prior, and all different so that mix-ups show."""
    rng, found = np.random.default_rng(0), {}
    for each, parameter in zip(traced.parameter_leaves, traced.parameters.values(), strict=True):
        spread = rng.permutation(np.linspace(0.08, 0.92, _LANES - 1))
        levels = np.append(0.45, spread) + rng.uniform(-0.05, 0.05, _LANES)
        prior = parameter.individual
        found[each] = prior.bounds.to_natural(prior.quantile(levels))
    return found


def _unusual_rows(roots: Sequence[Node], columns: dict[Node, np.ndarray]) -> np.ndarray:
    """Each column's extremes, and a row for each way that the data can steer the functions."""
    kinds, extremes, varied = [], [], set()
    for each in leaves(roots, "column"):
        codes, distinct = pd.factorize(columns[each], use_na_sentinel=False)
        if len(distinct) <= _FEW_VALUES:
            kinds.append(codes)
        else:
            varied.add(each)
            extremes += [np.nanargmin(columns[each]), np.nanargmax(columns[each])]
    # A test of few-valued columns adds no kind of trial, and there can be thousands of them.
    from_data, tests = set(columns), []
    for each in ordered(roots):
        if each.args and all(arg.is_constant or arg in from_data for arg in each.args):
            from_data.add(each)
            if varied.intersection(each.args):
                varied.add(each)
                tests += [each] if each.is_truth else []
    kinds += [compute([each], dict(columns))[0] > 0 for each in tests[:_MOST_TESTS]]
    return np.append(extremes, one_of_each(kinds)[:_MOST_UNUSUAL_ROWS]).astype(int)


def one_of_each(features: Sequence[np.ndarray]) -> np.ndarray:
    """Positions that show each value of each feature, and then each mixture, the rarest first."""
    if not len(features):
        return np.empty(0, dtype=int)
    weights = np.random.default_rng(0).random(len(features))
    mixture = sum(weight * feature for weight, feature in zip(weights, features, strict=True))
    _, firsts, counts = np.unique(mixture, return_index=True, return_counts=True)
    firsts = firsts[np.argsort(counts, kind="stable")]
    singles = [firsts[np.unique(feature[firsts], return_index=True)[1]] for feature in features]
    return pd.unique(np.concatenate([*singles, firsts]))
