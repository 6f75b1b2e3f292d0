"""Priors for the parameters that declare none, in the units of the data."""

import math
from dataclasses import replace

import numpy as np

from dmpy_core.inference.scales import Ruler, Scale
from dmpy_core.language.graph import Node, compute, leaf, leaves, ordered
from dmpy_core.language.inputs import Trials
from dmpy_core.language.parameters import PRIOR_KINDS, DefaultPrior, Parameter
from dmpy_core.language.traced import Power, TracedModel

# Sizes are rounded to a tenth of a decade. That moves an estimate by far less than its error, and
# lets a study gain a subject without the priors of the others changing.
_STEPS_PER_DECADE = 10


def with_default_priors(traced: TracedModel, trials: Trials) -> TracedModel:
    """The model with every prior filled in. One that has them all stays as it is."""
    declared = traced.parameters
    if all(getattr(each, kind) for each in declared.values() for kind in PRIOR_KINDS):
        return traced
    scales, powers = _scales_and_powers(traced, trials)
    parameters = {}
    for name, parameter in declared.items():
        centre, size = scales.get(name, Scale(0, 1))
        size = _rounded(size)
        step = 10.0 ** math.floor(math.log10(size / 2))
        parameters[name] = parameter.with_defaults(size, round(centre / step) * step + 0.0)
    defaults = {
        name: [kind for kind in PRIOR_KINDS if isinstance(getattr(each, kind), DefaultPrior)]
        for name, each in parameters.items()
    }
    return replace(traced, parameters=parameters, default_priors=defaults, powers=powers)


def _rounded(size: float) -> float:
    return float(f"{10 ** (round(_STEPS_PER_DECADE * math.log10(size)) / _STEPS_PER_DECADE):.3g}")


def _scales_and_powers(
    traced: TracedModel, trials: Trials
) -> tuple[dict[str, Scale], dict[str, list[Power]]]:
    """In `beta * amount ** curvature`, beta's unit depends on the curvature. So its scale is
    measured at two exponents, and given for an exponent of 1, with the power that converts it."""
    declared, exponents = traced.parameters, _exponents(traced)
    in_exponents = {each.key for each in leaves(exponents)}
    names = [
        name
        for name, each in declared.items()
        if each.bounds.link != "logit"
        and name not in in_exponents
        and not (each.prior and each.group_mean and each.group_sd)
    ]
    if not names:
        return {}, {}
    is_open = {name: name in names and _is_undeclared(declared[name]) for name in declared}
    usual = {name: _quantile(each, 0.5) for name, each in declared.items() if not is_open[name]}
    ruler = Ruler(traced, trials)
    measured = ruler.scales(names, usual)
    scales, powers = dict(measured), dict[str, list[Power]]()
    can_convert = [
        name
        for name in names
        if is_open[name] and measured[name].centre == 0 and not declared[name].shared
    ]
    for exponent in exponents if can_convert else ():
        moved = leaves([exponent])[0].key
        other = usual | {moved: _quantile(declared[moved], 0.3)}
        first, second = (_value(exponent, values) for values in (usual, other))
        if first == second:
            continue
        again = ruler.scales(names, other)
        for name in can_convert:
            base = _rounded((again[name].size / measured[name].size) ** (1 / (first - second)))
            if base != 1:
                powers.setdefault(name, []).append(Power(base, exponent))
                scales[name] = Scale(0, scales[name].size / base ** (1 - first))
    return scales, powers


def _is_undeclared(parameter: Parameter) -> bool:
    return not (parameter.prior or parameter.group_mean)


def _quantile(parameter: Parameter, level: float) -> float:
    """Of its prior, on the natural scale."""
    if parameter.group_mean and not parameter.prior:
        return float(parameter.bounds.to_natural(parameter.mean_prior.quantile(level)))
    return float(parameter.individual.bounds.to_natural(parameter.individual.quantile(level)))


def _value(exponent: Node, values: dict[str, float]) -> float:
    return float(compute([exponent], {leaf("parameter", n): x for n, x in values.items()})[0])


def _exponents(traced: TracedModel) -> list[Node]:
    """The functions of parameters alone to which data, or states, are raised; one per parameter."""
    carries, _ = traced.needs([traced.log_lik])
    found: dict[str, Node] = {}
    for each in ordered([traced.log_lik, *(carry.next for carry in carries)]):
        if each.op != "power":
            continue
        base, exponent = (leaves([arg]) for arg in each.args)
        has_unit = any(x.op == "carry" or (x.op == "column" and x.key[0] == "data") for x in base)
        if has_unit and exponent and np.all([x.op == "parameter" for x in exponent]):
            found.setdefault(exponent[0].key, each.args[1])
    return list(found.values())
