"""Priors for the parameters that declare none, in the units of the data."""

import math
from dataclasses import replace

from dmpy_core.graph.nodes import Node, compute, leaf, leaves, substitute
from dmpy_core.inference.preparation.parameter_roles import fitted_powers
from dmpy_core.inference.preparation.scales import ParameterScale, ScaleEstimator
from dmpy_core.language.inputs import Trials
from dmpy_core.language.parameters import PRIOR_KINDS, Bounds, DefaultPrior, Parameter
from dmpy_core.language.traced_model import Power, TracedModel, with_next

# Sizes are rounded to a tenth of a decade. That moves an estimate by far less than its error, and
# lets a study gain a subject without the priors of the others changing.
_STEPS_PER_DECADE = 10
_WIDE = 2  # an upper bound above this is taken for a limit, and not for the parameter's scale
_MAGNIFICATION = 1000
_RESCALABLE = (Bounds(), Bounds(0), Bounds(upper=0))


def with_default_priors(traced: TracedModel, trials: Trials) -> TracedModel:
    """The model with every prior filled in, at scales measured on these trials."""
    declared = traced.parameters
    if all(getattr(each, kind) for each in declared.values() for kind in PRIOR_KINDS):
        return traced
    scales, powers = _scales_and_powers(traced, trials)
    parameters = {}
    for name, parameter in declared.items():
        centre, size = scales.get(name, ParameterScale(0, 1))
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
) -> tuple[dict[str, ParameterScale], dict[str, list[Power]]]:
    """The scale of each parameter that has a unit, and the `Power`s in that unit.

    In `beta * amount ** curvature`, beta's unit depends on the curvature. So its scale is given for
    an exponent of 1, with the power of a typical amount that converts it.
    """
    declared, raised = traced.parameters, fitted_powers(traced)
    in_exponents = {each.key for each in leaves(raised)}
    names = [n for n, each in declared.items() if n not in in_exponents and _has_unit(each)]
    if all(declared[name].bounds.link == "logit" for name in names):
        return {}, {}
    is_open = {name: name in names and _is_undeclared(declared[name]) for name in declared}
    usual = {name: _median(each) for name, each in declared.items() if not is_open[name]}
    estimator = ScaleEstimator(traced, trials)
    measured = estimator.scales(names, usual)
    scales, powers = dict(measured), dict[str, list[Power]]()
    can_convert = [
        name
        for name in names
        if is_open[name] and declared[name].bounds in _RESCALABLE and not declared[name].shared
    ]
    for exponent, nodes in raised.items() if can_convert else ():
        again = ScaleEstimator(_magnified(traced, nodes), trials).scales(names, usual)
        values = usual | {name: s.centre + s.size for name, s in measured.items() if is_open[name]}
        amount = estimator.typical_size([each.args[0] for each in nodes], values)
        for name in can_convert:
            is_log = name in estimator.roles.logarithms and declared[name].bounds == Bounds()
            degree = _degree(measured[name], again[name], is_log)
            if (base := _rounded(amount**degree)) == 1:
                continue
            powers.setdefault(name, []).append(Power(base, exponent, is_log))
            (centre, size), factor = scales[name], base ** (1 - _value(exponent, usual))
            if is_log:
                scales[name] = ParameterScale(centre - math.log(factor), size)
            else:
                scales[name] = ParameterScale(centre / factor, size / factor)
    return scales, powers


def _has_unit(parameter: Parameter) -> bool:
    """Whether a parameter's scale must be measured.

    One between wide bounds, such as 0 to 10, keeps its uniform prior. It is measured so that it can
    be held at a realistic value while the others are.
    """
    bounds = parameter.bounds
    if bounds.link == "logit":
        return bounds.lower >= 0 and bounds.upper > _WIDE and _is_undeclared(parameter)
    return not (parameter.prior and parameter.group_mean and parameter.group_sd)


def _magnified(traced: TracedModel, nodes: list[Node]) -> TracedModel:
    """The likelihood with these nodes multiplied, as another unit of the amounts would."""
    parts = [traced.log_lik, *(carry.next for carry in traced.carries)]
    log_lik, *nexts = substitute(parts, {each: _MAGNIFICATION * each for each in nodes})
    carries = with_next(traced.carries, nexts)
    return replace(traced, log_lik=log_lik, carries=carries)


def _degree(plain: ParameterScale, magnified: ParameterScale, is_log: bool) -> float:
    """How many times a parameter divides by the power's unit: 1 for beta, 0 for loss aversion."""
    change = plain.centre - magnified.centre if is_log else math.log(plain.size / magnified.size)
    return round(2 * change / math.log(_MAGNIFICATION)) / 2


def _is_undeclared(parameter: Parameter) -> bool:
    return not (parameter.prior or parameter.group_mean)


def _median(parameter: Parameter) -> float:
    """The median of a parameter's prior, on the natural scale."""
    if parameter.group_mean and not parameter.prior:
        return float(parameter.bounds.to_natural(parameter.mean_prior.quantile(0.5)))
    return float(parameter.individual.natural_quantile(0.5))


def _value(exponent: Node, values: dict[str, float]) -> float:
    return float(compute([exponent], {leaf("parameter", n): x for n, x in values.items()})[0])
