"""Priors for the parameters that declare none."""

from dataclasses import replace

from dmpy_core.language.graph import ONE, leaves
from dmpy_core.language.inputs import Trials
from dmpy_core.language.parameters import Parameter
from dmpy_core.language.scales import order_of_magnitude, solve_magnitudes
from dmpy_core.language.traced import TracedModel


def with_default_priors(traced: TracedModel, trials: Trials) -> TracedModel:
    if all(p.prior and p.group_mean and p.group_sd for p in traced.parameters.values()):
        return traced
    return replace(traced, parameters=_with_default_priors(traced, trials))


def _with_default_priors(traced: TracedModel, trials: Trials) -> dict[str, Parameter]:
    alike = [(carry.leaf, part) for carry in traced.carries for part in (carry.next, carry.start)]
    for response in traced.responses:
        parts = [*response.prediction, *[response.noise] * (response.likelihood == "normal")]
        alike += [(part, ONE if response.options else response.value) for part in parts]
    known = {
        column: order_of_magnitude(trials.values(column.key, traced.labels))
        for column in leaves([term for pair in alike for term in pair], "column")
        if column.key[0] in ("data", "first")
    }
    by_leaf = dict(zip(traced.parameter_leaves, traced.parameters.values(), strict=True))
    known |= {x: 0 for x, p in by_leaf.items() if p.bounds.lower >= -1 and p.bounds.upper <= 1}
    unknown = [each for each in [*by_leaf, *(c.leaf for c in traced.carries)] if each not in known]
    powers = known | solve_magnitudes(known, unknown, alike)
    return {x.key: parameter.with_defaults(10.0 ** powers[x]) for x, parameter in by_leaf.items()}
