"""How each parameter enters a model, read from its graph."""

from typing import NamedTuple

from dmpy_core.graph.nodes import Node, leaves
from dmpy_core.language.traced_model import TracedModel


class ParameterRoles(NamedTuple):
    """The names of the free parameters that enter the likelihood in each way."""

    weights: set[str]  # they only ever multiply or divide something
    divisors: set[str]  # something is divided by them alone, as by a temperature
    logarithms: set[str]  # the model takes their exponential


def roles_of(traced: TracedModel) -> ParameterRoles:
    """Read the parameters' roles from the graph of the likelihood."""
    # The nodes that are a parameter, or a fixed multiple of one.
    multiples: dict[Node, set[str]] = {x: {x.key} for x in traced.parameter_leaves}
    added = {x.key for x in leaves([carry.start for carry in traced.carries], "parameter")}
    divisors, logarithms = set[str](), set[str]()
    for each in traced.likelihood_nodes:
        names = set[str]().union(*(multiples.get(arg, ()) for arg in each.args))
        is_scaling = each.op in ("multiply", "divide")
        if each.op == "divide":
            divisors |= multiples.get(each.args[1], set())
        if each.op == "exp":
            logarithms |= names
        is_multiple = is_scaling and any(arg.is_constant for arg in each.args)
        if is_multiple or each.op in ("negative", "where"):
            multiples[each] = names
        elif not is_scaling:
            added |= names
    return ParameterRoles(set(traced.parameters) - added, divisors, logarithms)


def fitted_powers(traced: TracedModel) -> dict[Node, list[Node]]:
    """The powers of data or states, by their exponent, where that is made of parameters alone."""
    found: dict[Node, list[Node]] = {}
    for each in traced.likelihood_nodes:
        if each.op != "power" or each.free:
            continue
        base, exponent = (leaves([arg]) for arg in each.args)
        has_unit = any(x.op == "carry" or (x.op == "column" and x.key[0] == "data") for x in base)
        if has_unit and exponent and all(x.op == "parameter" for x in exponent):
            found.setdefault(each.args[1], []).append(each)
    return found
