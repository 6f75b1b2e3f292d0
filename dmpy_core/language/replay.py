"""The first trials of a model, with its functions run as plain Python."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dmpy_core.graph.nodes import Node, compute, leaf
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.calls import Call
from dmpy_core.language.tracer.plain_numbers import argument_nodes, with_tensor_methods


@dataclass(frozen=True)
class Replayed:
    """A call on one trial, with its arguments as numbers."""

    position: int
    role: str
    call: Call
    arguments: dict[str, Any]


def typical_values(traced: TracedModel) -> dict[str, float]:
    """Parameter values near their priors' medians, all different so that mix-ups show."""
    return {
        name: float(p.individual.bounds.to_natural(p.individual.quantile(0.35 + 0.3 / (2 + i))))
        for i, (name, p) in enumerate(traced.parameters.items())
    }


def replay(
    traced: TracedModel, trials: Trials, parameters: Mapping[str, float], count: int
) -> Iterator[Replayed]:
    """Each call of the user's functions on the first subject's first `count` trials."""
    roots = [part for carry in traced.carries for part in carry[1:]]
    for call, runs in traced.calls.values():
        roots += [runs, *(n for each in call.arguments.values() for n in argument_nodes(each))]
    columns = {each: trials.values(each.key, traced.labels) for each in traced.needs(roots)[1]}
    fixed: dict[Node, Any] = {leaf("parameter", name): x for name, x in parameters.items()}
    carried = compute([carry.start for carry in traced.carries], dict(fixed))
    for position in range(min(count, trials.counts[0])):
        values = fixed | {each: column[position] for each, column in columns.items()}
        values |= zip([carry.leaf for carry in traced.carries], carried, strict=True)
        for role, (call, runs) in traced.calls.items():
            if compute([runs], values)[0]:
                arguments = {
                    name: with_tensor_methods(each, compute(argument_nodes(each), values))
                    for name, each in call.arguments.items()
                }
                yield Replayed(position, role, call, arguments)
        carried = compute([carry.next for carry in traced.carries], values)
