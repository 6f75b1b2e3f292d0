"""A model at each level of fitting, and stored fits put back on the study as it is now."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmpy_core.inference.layout import Layout
from dmpy_core.inference.results import Fit
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced import TracedModel


def at_level(traced: TracedModel, level: str) -> TracedModel:
    """A subject who is fitted alone has nobody to share a parameter with."""
    if level == "hierarchical":
        return traced
    own = {name: replace(each, shared=False) for name, each in traced.parameters.items()}
    return replace(traced, parameters=own)


def on_current_study(parts: Sequence[Fit], traced: TracedModel, trials: Trials) -> Fit:
    """One fit in the study's order, with today's data and model around the stored draws.

    A stored fit stays valid when onsets, other columns or the model's outputs change, so its own
    copies of those must never reach a result.
    """
    first = parts[0]
    whole = Layout.of(
        at_level(traced, first.level), trials, first.settings.effects, first.layout.uses_priors
    )
    places = trials.subjects.get_indexer([name for part in parts for name in part.layout.subjects])
    layout = whole if len(places) == len(trials.subjects) else whole.select(np.sort(places))
    if first.settings.hierarchical:
        return replace(first, layout=layout)
    order = places.argsort()
    offsets = np.cumsum([0, *(len(part.layout.subjects) for part in parts)])
    moved = order.argsort()
    return replace(
        first,
        layout=layout,
        positions=np.concatenate([part.positions for part in parts], axis=1).take(order, axis=1),
        problems={
            int(moved[offset + subject]): problem
            for part, offset in zip(parts, offsets, strict=False)
            for subject, problem in part.problems.items()
        },
        extras={
            name: np.concatenate([part.extras[name] for part in parts])[order]
            for name in first.extras
            if all(name in part.extras for part in parts)
        },
    )
