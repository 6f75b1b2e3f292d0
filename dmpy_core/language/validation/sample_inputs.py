"""The inputs on which a model's graph is compared with its functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmpy_core.graph.arrays import operation_count
from dmpy_core.graph.nodes import Node, compute, leaves, ordered
from dmpy_core.language.inputs import Trials
from dmpy_core.language.replay import replay
from dmpy_core.language.traced_model import TracedModel

_LANES = 8
# The most graph operations, summed over trials, spent on running subjects: about 0.1 s.
_FOLLOWING_BUDGET = 40_000
_FEWEST_TRIALS = 12
_MOST_UNUSUAL_ROWS = 256
_ELEMENTS_PER_CALL = 100  # of a loop, which NumPy does in the time of one call
_MOST_TESTS = 100
# A column with no more values than this is a kind of trial.
_FEW_VALUES = 24


@dataclass(frozen=True)
class SampleInputs:
    """`values` has an array for every leaf. Each sample is a row, with states and parameters."""

    values: dict[Node, np.ndarray]
    positions: np.ndarray  # of the rows, in grouped order
    first_subject: int  # this many come first, and are the first subject's trials
    in_order: int  # this many, those included, are subjects' trials in order


def cost(roots: Sequence[Node]) -> int:
    """Of computing graphs with NumPy, in operations on single numbers."""
    nodes = ordered(roots)
    elements = operation_count(roots) + sum(math.prod(each.shape) for each in nodes)
    return 1 + len(nodes) + elements // _ELEMENTS_PER_CALL


def sample_inputs(traced: TracedModel, trials: Trials, roots: Sequence[Node]) -> SampleInputs:
    """Samples of all that `roots` read: some subjects' trials, then every kind of row."""
    carries, needed = traced.needs(roots)
    columns = {each: trials.values(each.key, traced.labels) for each in needed}
    subjects = np.linspace(0, len(trials.counts) - 1, _LANES).round().astype(int)
    nexts = [carry.next for carry in carries]
    length = max(_FOLLOWING_BUDGET // (cost(nexts) + 10), _FEWEST_TRIALS)
    counts = np.minimum(trials.counts[subjects], length)
    steps = np.arange(counts.max())
    rows = trials.starts[subjects] + np.minimum(steps[:, None], counts - 1)

    parameters = _parameter_values(traced)
    history = [np.empty((len(steps), _LANES, *carry.leaf.shape)) for carry in carries]
    by_trial = ({each: column[at] for each, column in columns.items()} for at in rows)
    for step, values in enumerate(replay(carries, parameters, by_trial) if carries else ()):
        for past, carry in zip(history, carries, strict=True):
            past[step] = values[carry.leaf]

    lanes, followed = np.nonzero(steps < counts[:, None])
    unusual = _unusual_rows(roots, columns)[
        : max(_FEWEST_TRIALS, 10 * _FOLLOWING_BUDGET // cost(roots))
    ]
    # An unusual row needs some plausible states, and borrows those of a trial that was run.
    lenders = np.random.default_rng(0).integers(len(lanes), size=len(unusual))
    positions = np.append(rows[followed, lanes], unusual)
    lanes, followed = np.append(lanes, lanes[lenders]), np.append(followed, followed[lenders])
    found = {each: column[positions] for each, column in columns.items()}
    found |= {each: values[lanes] for each, values in parameters.items()}
    found |= {c.leaf: past[followed, lanes] for c, past in zip(carries, history, strict=True)}
    return SampleInputs(found, positions, int(counts[0]), int(counts.sum()))


def _parameter_values(traced: TracedModel) -> dict[Node, np.ndarray]:
    """A value of each parameter for each lane, all different so that mix-ups show."""
    rng, found = np.random.default_rng(0), {}
    for each, parameter in zip(traced.parameter_leaves, traced.parameters.values(), strict=True):
        spread = rng.permutation(np.linspace(0.08, 0.92, _LANES - 1))
        levels = np.append(0.45, spread) + rng.uniform(-0.05, 0.05, _LANES)
        found[each] = parameter.individual.natural_quantile(levels)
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
    """Positions that show each value of each feature, then each combination, rarest first.

    `features` are arrays of one length.
    """
    if not len(features):
        return np.empty(0, dtype=int)
    weights = np.random.default_rng(0).random(len(features))
    mixture = sum(weight * feature for weight, feature in zip(weights, features, strict=True))
    _, firsts, counts = np.unique(mixture, return_index=True, return_counts=True)
    firsts = firsts[np.argsort(counts, kind="stable")]
    singles = [firsts[np.unique(feature[firsts], return_index=True)[1]] for feature in features]
    return pd.unique(np.concatenate([*singles, firsts]))
