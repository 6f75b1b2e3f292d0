"""A model traced into graphs: all that fitting, simulation and storage need of it."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.errors import listing
from dmpy_core.graph import arrays
from dmpy_core.graph.functions import add_up, any_of, exp
from dmpy_core.graph.nodes import (
    ONE,
    ZERO,
    Node,
    as_records,
    compute,
    from_records,
    leaf,
    leaves,
    ordered,
    substitute,
)
from dmpy_core.language.inputs import Trials, names_read
from dmpy_core.language.likelihoods import family_named
from dmpy_core.language.likelihoods.base import Likelihood
from dmpy_core.language.options import check_choices
from dmpy_core.language.parameters import PRIOR_KINDS, Parameter
from dmpy_core.language.responses import TracedResponse
from dmpy_core.language.tracer.branching import Faults
from dmpy_core.language.tracer.calls import Call


class Carry(NamedTuple):
    """A number or array passed from trial to trial: its leaf, its first value and its next.

    An array's first value may be one number, which fills it.
    """

    leaf: Node
    start: Node
    next: Node


class Power(NamedTuple):
    """Says that a parameter's priors are on its value divided by `base ** (1 - exponent)`.

    In `beta * amount ** curvature` the unit of beta depends on the curvature. With `base` a typical
    amount, the divided value does not, so one prior serves in any currency.
    """

    base: float
    exponent: Node  # a graph of parameters
    is_log: bool  # whether the parameter is the logarithm of what has that unit

    def __str__(self) -> str:
        names = ", ".join(each.key for each in leaves([self.exponent]))
        exponent = f"exponent({names})" if self.exponent.args else names
        power = f"{self.base:g}^(1 - {exponent})"
        return f"- log({power})" if self.is_log else f"/ {power}"


def with_next(carries: Sequence[Carry], following: Sequence[Node]) -> list[Carry]:
    """The carries, with these as their next values."""
    return [carry._replace(next=each) for carry, each in zip(carries, following, strict=True)]


def needed_by(roots: Iterable[Node], carries: Sequence[Carry]) -> tuple[list[Carry], list[Node]]:
    """Those of the carries, and the column leaves, on which `roots` depend now or later."""
    by_leaf = {carry.leaf: carry for carry in carries}
    found: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        new = ordered(pending, found)
        found |= dict.fromkeys(new)
        pending = [part for each in new if each in by_leaf for part in by_leaf[each][1:]]
    needed = [carry for carry in carries if carry.leaf in found]
    return needed, [each for each in found if each.op == "column"]


def moved_by(inputs: Iterable[Node], carries: Sequence[Carry], nodes: Sequence[Node]) -> set[Node]:
    """The inputs, and the `ordered` nodes and the carries that they reach, now or later."""
    moved, count = set(inputs), -1
    while len(moved) > count:
        count = len(moved)
        for each in nodes:
            if not moved.isdisjoint(each.args):
                moved.add(each)
        moved |= {carry.leaf for carry in carries if not moved.isdisjoint(carry[1:])}
    return moved


def with_parameters(
    roots: Sequence[Node], carries: Sequence[Carry], meaning: Mapping[Node, Node]
) -> tuple[list[Node], list[Carry]]:
    """`roots` and `carries`, with each parameter leaf replaced by its graph in `meaning`."""
    meaning, starts = dict(meaning), substitute([carry.start for carry in carries], meaning)
    is_first = leaf("column", ("reset",)) > 0
    for position, (carry, start) in enumerate(zip(carries, starts, strict=True)):
        # Starts are computed before the first row is read, so one that needs a row moves into it.
        if leaves([start], "column"):
            meaning[carry.leaf], starts[position] = arrays.reset(is_first, start, carry.leaf), ZERO
    parts = substitute([*roots, *(carry.next for carry in carries)], meaning)
    names = [carry.leaf for carry in carries]
    return parts[: len(roots)], list(map(Carry, names, starts, parts[len(roots) :]))


@dataclass(frozen=True, eq=False, repr=False)
class TracedModel:
    """One trial of a model, as graphs over "parameter", "column" and "carry" leaves.

    It holds no Python function, and stands in for its `Model` wherever one is taken. Facts of the
    task (the number of options, the size of outcomes) are those of the data that it was traced on.
    """

    name: str
    parameters: Mapping[str, Parameter]  # the free ones, with every prior filled in
    fixed: Mapping[str, float]
    carries: Sequence[Carry]
    likelihoods: Sequence[Likelihood]  # in time order
    log_lik: Node  # 0 where nothing is scored
    table: Mapping[str, Node]  # the trial table, but for log_lik
    labels: Mapping[str, Sequence[str]]  # of the text columns
    faults: Faults  # where plain Python would raise
    checks: Faults  # where a prediction is no probability
    source: str = ""
    description: str = ""
    outcome: str = "outcome"  # the column that the learning function takes first
    # By parameter: which of its priors are defaults, and the powers in its unit.
    default_priors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    powers: Mapping[str, Sequence[Power]] = field(default_factory=dict)
    # The shape of each vector parameter. `parameters` has its elements.
    vectors: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # The user's functions, with the condition under which each runs. Not stored.
    calls: Mapping[str, tuple[Call, Node]] = field(default_factory=dict)

    @property
    def outputs(self) -> list[str]:
        """The columns that the model adds to a trial table."""
        return [*self.table, "log_lik"]

    @cached_property
    def responses(self) -> list[TracedResponse]:
        """Each predicted column, in time order."""
        return [
            TracedResponse(name, role, each)
            for each in self.likelihoods
            for name, role in zip(each.columns, each.roles, strict=True)
        ]

    @property
    def response_columns(self) -> list[str]:
        """The names of `responses`."""
        return [response.name for response in self.responses]

    @cached_property
    def is_scored(self) -> Node:
        """True on a trial where any response counts towards the likelihood."""
        return any_of(each.is_scored for each in self.likelihoods)

    @property
    def parameter_leaves(self) -> list[Node]:
        """The leaf of each free parameter, in the order of `parameters`."""
        return [leaf("parameter", name) for name in self.parameters]

    def conversion(self, name: str) -> tuple[Node, Node]:
        """The graphs of `factor` and `shift` in: own value = prior's value * factor + shift.

        They are 1 and 0 unless the parameter has `powers`.
        """
        powers = self.powers.get(name, ())
        change = add_up(math.log(each.base) * (1 - each.exponent) for each in powers)
        return (ONE, change) if powers and powers[0].is_log else (exp(change), ZERO)

    def converted(self, name: str) -> Node:
        """A parameter's own value, as a graph of the values that the priors are on."""
        factor, shift = self.conversion(name)
        return leaf("parameter", name) * factor + shift

    def conversion_at(self, name: str, value_of: Callable[[str], Any]) -> list[Any]:
        """`conversion` as numbers, given a function from a parameter's name to its values."""
        graphs = self.conversion(name)
        return compute(graphs, {each: value_of(each.key) for each in leaves(graphs)})

    def convert(self, name: str, value_of: Callable[[str], Any]) -> Any:
        """`converted` as numbers, given a function from a parameter's name to its values."""
        factor, shift = self.conversion_at(name, value_of)
        return value_of(name) * factor + shift

    def label(self, name: str) -> str:
        """The quantity that a parameter's priors are on, as text: its name, with any `powers`."""
        return " ".join([name, *map(str, self.powers.get(name, ()))])

    @property
    def priors(self) -> pd.DataFrame:
        """A row per prior: its `parameter`, `kind`, `scale`, `distribution` and `default` flag."""
        rows = [
            (
                self.label(name),
                kind,
                "natural" if kind == "prior" else each.bounds.link,
                getattr(each, kind),
                kind in self.default_priors.get(name, ()),
            )
            for name, each in self.parameters.items()
            for kind in PRIOR_KINDS
        ]
        return pd.DataFrame(rows, columns=["parameter", "kind", "scale", "distribution", "default"])

    def needs(self, roots: Iterable[Node]) -> tuple[list[Carry], list[Node]]:
        """The carries and the column leaves on which `roots` depend, now or through past trials."""
        return needed_by(roots, self.carries)

    def updates(self, roots: Iterable[Node]) -> list[Node]:
        """The first and the next value of every carry on which `roots` depend."""
        return [part for carry in self.needs(roots)[0] for part in (carry.start, carry.next)]

    @cached_property
    def likelihood_nodes(self) -> list[Node]:
        """Every node that the likelihood needs, on this trial or earlier, after its arguments."""
        return ordered([self.log_lik, *self.updates([self.log_lik])])

    @cached_property
    def learns_from(self) -> set[str]:
        """The data's columns that affect the likelihood of later trials."""
        return names_read(self.updates([self.log_lik]))

    @property
    def reads_past_responses(self) -> bool:
        """Whether a response, once made, affects later predictions."""
        return not self.learns_from.isdisjoint(self.response_columns)

    @property
    def typical_values(self) -> dict[str, float]:
        """Parameter values near their priors' medians, all different so that mix-ups show."""
        return {
            name: float(each.individual.natural_quantile(0.35 + 0.3 / (2 + i)))
            for i, (name, each) in enumerate(self.parameters.items())
        }

    @cached_property
    def data_columns(self) -> list[str]:
        """The data's columns that the model reads, apart from `subject` and `scored`."""
        roots = [self.log_lik, *self.table.values(), *self.faults.values()]
        roots += [part for carry in self.carries for part in carry[1:]]
        return list(dict.fromkeys(name for c in leaves(roots, "column") for name in c.key[1:]))

    def check_responses(self, trials: Trials) -> None:
        """Raise a DataError for the first response that its likelihood cannot score."""
        for response in self.responses:
            if response.options is not None:
                check_choices(trials, response.name, response.options)
        for likelihood in self.likelihoods:
            likelihood.check_data(trials)
            if len(likelihood.columns) > 1:
                is_empty = np.isnan([trials.numbers(name) for name in likelihood.columns])
                # A column with no value at all is yet to be simulated.
                is_partial = is_empty[~is_empty.all(axis=1)].any(axis=0)
                for name, empty in zip(likelihood.columns, is_empty, strict=True):
                    advice = f"{listing(likelihood.columns)} are one response: give all or none."
                    trials.refuse(name, is_partial & ~empty, advice)

    def to_json(self) -> str:
        """The stored form, which holds everything but the user's functions."""
        return _dumps({f.name: getattr(self, f.name) for f in fields(self) if f.name != "calls"})

    @classmethod
    def from_json(cls, text: str) -> "TracedModel":
        """The model that `to_json` stored, in this or any earlier format."""
        nodes = from_records(json.loads(text)["nodes"])
        parts = json.loads(text, object_hook=lambda x: nodes[x["#"]] if "#" in x else x)["parts"]
        parts["parameters"] = {name: Parameter(**p) for name, p in parts["parameters"].items()}
        powers = parts.get("powers", {})
        parts["powers"] = {name: [Power(*each) for each in powers[name]] for name in powers}
        parts["carries"] = [Carry(*carry) for carry in parts["carries"]]
        stored = parts.pop("likelihoods", None) or map(_from_one_column, parts.pop("responses"))
        parts["likelihoods"] = [family_named(each.pop("family"))(**each) for each in stored]
        return cls(**parts)

    def fingerprint(self) -> str:
        """A hash of all that a fit depends on; comments, line numbers and outputs are not in it."""
        carries, _ = self.needs([self.log_lik, *self.faults.values()])
        parts = [self.parameters, carries, self.log_lik, self.labels, list(self.faults.values())]
        parts += [self.default_priors, self.powers]
        return hashlib.sha256(_dumps(parts).encode()).hexdigest()

    def __repr__(self) -> str:
        lines = [f"TracedModel {self.name}"]
        lines += [self.priors.to_string(index=False)] if self.parameters else []
        return "\n".join(lines + [f"{name} is fixed at {x:g}" for name, x in self.fixed.items()])


def _dumps(parts: Any) -> str:
    numbers: dict[Node, int] = {}

    def encode(part: Any) -> Any:
        if isinstance(part, Node):
            for each in ordered([part], numbers):
                numbers[each] = len(numbers)
            return {"#": numbers[part]}
        if isinstance(part, np.generic):
            return part.item()
        if isinstance(part, Likelihood):
            return {"family": part.name} | {f.name: getattr(part, f.name) for f in fields(part)}
        return asdict(part)

    encoded = json.loads(json.dumps(parts, default=encode))
    return json.dumps({"parts": encoded, "nodes": as_records(list(numbers))})


def _from_one_column(stored: dict[str, Any]) -> dict[str, Any]:
    """A response as format 1 stored it, in today's form."""
    family = family_named(stored["likelihood"])
    return {
        "family": family.name,
        "columns": [stored["name"]],
        "quantities": {key: stored[key] for key in family.default_quantities},
        "settings": {key: stored[key] for key in family.default_settings},
    } | {key: stored[key] for key in ("prediction", "is_predicted")}
