"""Joins a model's functions into one trial, by the rules on names, time order and missed trials."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError, did_you_mean, listing
from dmpy_core.graph import arrays
from dmpy_core.graph.functions import add_up, all_of, is_present
from dmpy_core.graph.nodes import NAN, ONE, ZERO, Node, leaf, leaves, where
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.likelihoods.base import Likelihood
from dmpy_core.language.model import Model
from dmpy_core.language.options import MAX_OPTIONS
from dmpy_core.language.parameters import (
    MAX_PARAMETERS,
    Parameter,
    element_name,
    elements_of_vector,
)
from dmpy_core.language.resets import require_reset_rule
from dmpy_core.language.responses import Response
from dmpy_core.language.states import (
    StateBuilder,
    element_names,
    map_nodes,
    parameter_node,
    updated,
)
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.calls import (
    Argument,
    ArrayGraph,
    Call,
    Graphs,
    argument_nodes,
    elements_of,
    result_names,
    trace_call,
)
from dmpy_core.language.tracer.inspection import function_name
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.whole_loops import explaining_loops
from dmpy_core.language.validation.arguments import check_arguments, refuse_overridden_default
from dmpy_core.language.validation.probes import Probes
from dmpy_core.language.validation.returns import check_returns

# A larger state or output has no columns in the trial table.
_MOST_IN_TABLE = 1000


def _scalar(value: Node) -> np.ndarray:
    return np.array(value, dtype=object)


def _single_numbers(declared: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, with each element of a vector as one of its own."""
    single: dict[str, Any] = {}
    for name, each in declared.items():
        for position, one in np.ndenumerate(elements_of_vector(each)):
            if (own := element_name(name, position)) in single:
                raise ModelError(f"{own!r} is both a parameter and an element of one. Rename it.")
            single[own] = one if position else each
    return single


class TrialTracer:
    """Traces a model's functions and likelihoods into the graphs of one trial. Use it once."""

    def __init__(self, model: Model, trials: Trials) -> None:
        self.model, self.trials = model, trials
        self.parameters = _single_numbers({**model.parameters, **model.likelihood_defaults})
        self.builder = StateBuilder(model, trials, self.parameters)
        self.trial = _scalar(leaf("column", ("trial", *self.builder.any_reset)))
        self.declared: dict[str, Graphs] = {"t": self.trial, **self.builder.lags}
        self.declared |= {n: _scalar(parameter_node(n, p)) for n, p in self.parameters.items()}
        for name in model.vectors.keys() & model.parameters.keys():
            names = element_names(name, model.vectors[name])
            self.declared[name] = map_nodes(
                lambda each: parameter_node(each, self.parameters[each]), names
            )
        self.declared |= self.builder.states
        self.labels: dict[str, list[str]] = {}
        self.calls: dict[str, tuple[Call, Node]] = {}
        self.returned: dict[str, Graphs] = {}
        self.predictions: list[np.ndarray] = []
        self.following: list[Graphs] = []  # each state's value on the next trial
        self.outcome = model.outcome
        # For each name under which the learning function returns a state, that state.
        self.learned_names: dict[str, str] = {}
        # The observation function's first argument, if it has no known name and so is taken to be
        # the first state.
        self.by_position: str | None = None
        # The lags that can be missing, having no start or fill: each one's value, by its leaf.
        self.may_miss = {
            found: self.builder.lags[name].item()
            for name, lag in model.lags.items()
            if lag.fill is None and lag.source not in model.states
            for found in leaves([self.builder.lags[name].item()], "carry")
        }

    def traced(self) -> TracedModel:
        """The traced model, once its arguments and returns have been checked for mix-ups."""
        model = self.model
        with explaining_loops((model.learning, model.observation), bool(model.states)):
            traced = self._joined()
        probes = Probes(traced, self.trials, self.builder.states)
        check_arguments(model, probes, self.by_position, self.learned_names)
        check_returns(probes)
        return traced

    def _joined(self) -> TracedModel:
        model = self.model
        states = model.state_order
        learned = result_names(model.learning, len(states)) if model.learning else []
        wanted = [*model.arguments(model.observation).values()]
        reads_learning = any(n in learned[len(states) :] and not self._is_known(n) for n in wanted)
        self.learned_names = {n: states[i] for i, n in enumerate(learned[: len(states)]) if n}
        if reads_learning:
            self._trace_learning()
        self._trace_observation()
        if not reads_learning:
            self._trace_learning()
        declared = zip(model.declared_responses.items(), self.predictions, strict=True)
        likelihoods = [self._likelihood(*each, prediction) for each, prediction in declared]
        table = self._table(likelihoods)
        for name, lag in model.lags.items():
            if lag.source in table and lag.source not in model.states:
                source: Argument = _scalar(table[lag.source])
            else:
                source = self._find(lag.source, f"The lag {name!r}")
            if isinstance(source, Label):
                raise ModelError(f"The lag {name!r} is of a column of text. Recode it to numbers.")
            self.builder.close_lag(name, elements_of(source))
        log_lik = add_up(where(x.is_scored, x.log_density(x.values), 0) for x in likelihoods)
        if self.builder.carries or self.trial.item() in leaves([log_lik]):
            require_reset_rule(model, self.trials)
        free = {n: p for n, p in self.parameters.items() if isinstance(p, Parameter)}
        if len(free) > MAX_PARAMETERS:
            raise ModelError(
                f"{len(free)} parameters are free, over the limit of {MAX_PARAMETERS}."
            )
        faults = {
            message: fault & runs & self._inputs_present([fault], role)
            for role, (call, runs) in self.calls.items()
            for message, fault in call.faults.items()
        }
        return TracedModel(
            name=model.name,
            parameters=free,
            fixed={n: float(p) for n, p in self.parameters.items() if not isinstance(p, Parameter)},
            carries=self.builder.carries,
            likelihoods=likelihoods,
            log_lik=log_lik,
            table=table,
            labels=self.labels,
            faults={message: fault for message, fault in faults.items() if fault is not ZERO},
            checks={
                m: c & x.is_scored for x in likelihoods for m, c in x.prediction_faults().items()
            },
            source=_source(call.function for call, _ in self.calls.values()),
            description=model.description,
            outcome=self.outcome,
            vectors=model.vectors,
            calls=self.calls,
        )

    def _is_known(self, name: str) -> bool:
        return name in self.declared or name in self.returned or self.trials.has(name)

    def _find(self, name: str, asker: str) -> Argument:
        """What a name stands for: something declared, something returned, or else a column."""
        if name in self.declared or name in self.returned:
            return (self.returned | self.declared)[name]
        if not self.trials.has(name):
            raise ModelError(
                f"{asker} needs {name!r}, which is not a declared state or parameter, nor a column "
                f"of the data ({listing(self.trials.names, 30)})."
                f"{did_you_mean(name, [*self.declared, *self.trials.names])} Declare it in "
                "`parameters` or `states`, or add the column."
            )
        return self._column(name)

    def _column(self, name: str) -> Argument:
        if name not in self.model.response_columns and (labels := self.trials.labels(name)):
            self.labels[name] = labels
            return Label(data_leaf(name), name, labels)
        is_flag = self.trials.column(name).dtype == bool
        if is_flag and name != self.outcome and name not in self.model.response_columns:
            return _scalar(data_leaf(name) > 0)
        return _scalar(data_leaf(name))

    def _arguments(self, function: Callable[..., Any], given: Mapping[int, Argument]) -> dict:
        """The graph of each argument of a function. Those in `given` go by position."""
        declared = inspect.signature(function).parameters
        found = {}
        for position, (argument, name) in enumerate(self.model.arguments(function).items()):
            if position in given:
                found[argument] = given[position]
            elif argument in getattr(function, "keywords", ()) and name not in self.declared:
                continue  # set by functools.partial, so a column of that name is not meant
            elif self._is_known(name) or declared[argument].default is inspect.Parameter.empty:
                found[argument] = self._find(name, function_name(function))
                if name not in self.declared and name not in self.returned:
                    refuse_overridden_default(self.model, function, argument, self.trials)
        return found

    def _inputs_present(self, roots: Iterable[Node], role: str = "observation") -> Node:
        """Whether every input that `roots` read on this trial is there."""
        optional = set(self.model.allow_missing)
        if role != "learning":
            optional -= self.model.arguments(self.model.learning).keys()
        function = self.model.learning if role == "learning" else self.model.observation
        bound = {**self.model.bind, **self.model.bound(function)}
        optional |= {bound.get(name, name) for name in optional}
        if next(iter(self.model.arguments(self.model.learning)), None) in optional:
            optional.add(self.outcome)
        excused = {data_leaf(name) for name in optional}
        excused |= {self.builder.lags[n].flat[0] for n in optional if n in self.builder.lags}
        inputs = [
            self.may_miss.get(each, each)
            for each in leaves(roots)
            if each in self.may_miss or (each.op == "column" and each.key[0] in ("data", "first"))
        ]
        return all_of(is_present(each) for each in inputs if each not in excused)

    def _trace_observation(self) -> None:
        model, states = self.model, self.builder.states
        if model.observation is None:
            self.predictions = [elements_of(next(iter(states.values())))]
        else:
            given = {}
            for position, name in enumerate(model.arguments(model.observation).values()):
                if self._is_known(name):
                    continue
                if name in self.learned_names:
                    given[position] = states[self.learned_names[name]]
                elif position == 0 and states:
                    given[position] = next(iter(states.values()))
                    self.by_position = next(iter(model.arguments(model.observation)))
            count = len(model.responses)
            arguments = self._arguments(model.observation, given)
            call = trace_call(model.observation, arguments, count, is_vector=count == 1)
            self.calls["observation"] = call, ONE
            self.predictions = list(map(elements_of, call.results[:count]))
            self._note_results(call, 0)
        self.returned |= dict(zip(self.model.prediction_names, self.predictions, strict=True))

    def _note_results(self, call: Call, start: int) -> None:
        for name, result in list(zip(call.names, call.results, strict=False))[start:]:
            if name is not None:
                self.returned.setdefault(name, result)

    def _trace_learning(self) -> None:
        function, states = self.model.learning, self.builder.states
        if function is None:
            return
        arguments = self._arguments(function, {0: self._column(self.outcome), 1: self.trial})
        is_vector = len(states) == 1 and next(iter(states.values())).ndim > 0
        call = trace_call(function, arguments, len(states), is_vector)
        read = [each for argument in arguments.values() for each in argument_nodes(argument)]
        learns = self._inputs_present(read, "learning")
        self.calls["learning"] = call, learns
        for (state, old), new in zip(states.items(), call.results, strict=False):
            if new.shape != old.shape:
                raise ModelError(
                    f"The state {state!r} has shape {old.shape}, but {function_name(function)} "
                    f"returns shape {new.shape} in its place. Return the states first, whole, in "
                    f"this order: {listing(states)}."
                )
            self.following.append(updated(learns, new, old))
            self.builder.close(state, self.following[-1])
        self._note_results(call, len(states))

    def _likelihood(
        self, columns: tuple[str, ...], declared: Response, prediction: np.ndarray
    ) -> Likelihood:
        family, density = declared.family(prediction.ndim > 0), None
        quantities = {}
        for key, (name, _) in declared.quantities(columns).items():
            found = self._find(name, f"The response {columns[0]!r}")
            if not isinstance(found, np.ndarray) or found.size != 1:
                raise ModelError(f"{name!r} must be one number, to score {columns[0]!r} with.")
            quantities[key] = found.item()
        reads = [*prediction.flat, *quantities.values()]
        if callable(declared.likelihood):
            value = data_leaf(columns[0])
            arguments = self._arguments(declared.likelihood, {0: _scalar(value), 1: prediction})
            density = trace_call(declared.likelihood, arguments, 1, is_vector=False)
            quantities["log_density"] = elements_of(density.results[0]).item()
            reads += [each for each in leaves(density.results[0].flat) if each is not value]
        elif prediction.ndim != int(family.predicts_vector) or prediction.size > MAX_OPTIONS:
            wanted = f"a vector of at most {MAX_OPTIONS}" if family.predicts_vector else "a number"
            raise ModelError(
                f"The prediction of {columns[0]!r} has shape {prediction.shape}, but a "
                f"{family.name} response needs {wanted}. Change the observation function or "
                "`responses`."
            )
        is_predicted = self._inputs_present(reads) & self._may_be_scored(columns[0], reads)
        scored = family(columns, list(prediction.flat), quantities, declared.settings, is_predicted)
        if density is not None:
            self.calls[f"likelihood of {columns[0]}"] = density, scored.is_scored
        return scored

    def _may_be_scored(self, response: str, reads: list[Node]) -> Node:
        """Where a response may count. Raises if its prediction reads what only comes after it."""
        columns = self.model.response_columns
        not_yet_known = [*columns[columns.index(response) :], self.outcome]
        read = [each.key[1].lower() for each in leaves(reads, "column") if each.key[0] == "data"]
        for name in not_yet_known:
            if name.lower() in read:
                raise ModelError(
                    f"The prediction of {response!r} depends on this trial's {name!r}, which the "
                    "subject did not know yet. Return the probability of every option, and reach "
                    "earlier trials through a state or a dm.Lag."
                )
        # The row that gives a state its start would otherwise predict itself.
        seen = [each for name in not_yet_known for each in self.builder.seen.get(name, [])]
        return all_of([leaf("column", ("scored",)) > 0, *seen])

    def _table(self, likelihoods: Iterable[Likelihood]) -> dict[str, Node]:
        """The trial table's columns. A name used for two different values gains its role."""
        table: dict[str, Node] = {}
        unmasked: dict[str, Node] = {"log_lik": NAN}

        def add(name: str, role: str, values: Graphs, is_known: Node | None = None) -> None:
            if values.size > _MOST_IN_TABLE:
                return
            known = self._inputs_present(values.flat) if is_known is None else is_known
            if isinstance(values, ArrayGraph):
                own = arrays.indices(values.shape)
                masked = where(known, arrays.element(values.node, own), NAN)
                whole = values.node if known is ONE else arrays.tabulated(masked, values.shape)
                values, known = arrays.elements(whole), ONE
            for position, value in np.ndenumerate(values):
                column = element_name(name, position)
                if unmasked.setdefault(column, value) is not value:
                    column = element_name(f"{name}_{role}", position)
                table.setdefault(column, where(known, value, NAN))

        for name, prediction in zip(self.model.prediction_names, self.predictions, strict=True):
            add(name, "observation", prediction)
        for likelihood in likelihoods:
            for column, nodes in likelihood.expected().items():
                add(f"prediction_{column}", "likelihood", np.array(nodes, dtype=object).squeeze())
        predictions = dict(table)
        states = self.builder.states
        for name, state in states.items():
            add(name, "state", state, ONE)
        for role in ("learning", "observation"):
            if role not in self.calls:
                continue
            call, runs = self.calls[role]
            for i, (named, result) in enumerate(zip(call.names, call.results, strict=False)):
                if role == "learning" and i < len(states):
                    own = list(states)[i]
                    name = f"{own}_next" if named in (None, own) else str(named)
                    add(name, role, self.following[i], ONE)
                elif named is not None or i >= call.leading:
                    is_known = runs if role == "learning" else None
                    add(named or f"{role}_output_{i + 1 - call.leading}", role, result, is_known)
        return {name: table[name] for name in table if name not in predictions} | predictions


def _source(functions: Iterable[Callable[..., Any]]) -> str:
    texts = []
    for function in functions:
        with contextlib.suppress(OSError, TypeError):
            texts.append(inspect.getsource(function))
    return "\n\n".join(texts)
