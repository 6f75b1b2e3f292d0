"""One simulated trial: each response is drawn from its prediction, and the task answers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dmpy_core.engine.program import point_leaves
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.graph.functions import all_of, is_present
from dmpy_core.graph.nodes import NAN, ONE, ZERO, Node, leaf, leaves, substitute, where
from dmpy_core.language.inputs import data_leaf, names_read
from dmpy_core.language.likelihoods.base import Likelihood, NumpyDraw
from dmpy_core.language.traced_model import Carry, TracedModel, with_next, with_parameters
from dmpy_core.simulation.noise import WORDS, Noise
from dmpy_core.simulation.scenario import Scenario, not_supplied
from dmpy_core.simulation.task_graphs import Task

# The key of the result that numbers a trial's first problem from 1, or is 0.
PROBLEM = " problem"


@dataclass(frozen=True)
class SimulationStep:
    """Graphs over columns, carries and a point that holds the seed and then the parameters.

    Beside the model's kinds of column there are ("recorded", name), the design's values of a
    simulated column, and ("parameter", name), for one that varies by row.
    """

    # In time order. Each is read as a data column by all that comes after it.
    simulated: Mapping[str, Node]
    carries: Sequence[Carry]
    results: Mapping[str, Node]  # PROBLEM, and any of the trial table
    problems: Sequence[str]
    # The draws that NumPy makes, by their columns. `simulated` reads each as its `drawn_leaf`.
    in_numpy: Mapping[tuple[str, ...], NumpyDraw]

    @property
    def roots(self) -> list[Node]:
        """Every graph that a trial computes."""
        arguments = [each for draw in self.in_numpy.values() for each in draw.arguments]
        following = [carry.next for carry in self.carries]
        return [*self.simulated.values(), *self.results.values(), *following, *arguments]

    def closed(self) -> tuple[dict[str, Node], list[Carry]]:
        """Every result and carry, with each simulated column replaced by its graph."""
        known: dict[Node, Node] = {}
        for name, value in self.simulated.items():
            known[data_leaf(name)] = substitute([value], known)[0]
        results = {name: known[data_leaf(name)] for name in self.simulated}
        results |= zip(self.results, substitute([*self.results.values()], known), strict=True)
        nexts = substitute([carry.next for carry in self.carries], known)
        return results, with_next(self.carries, nexts)


def drawn_leaf(name: str) -> Node:
    """Stands for a column's value in a draw that NumPy makes."""
    return leaf("drawn", name)


def trajectory_names(traced: TracedModel) -> list[str]:
    """The trial table's names, with `model_` before any that a column or parameter already has."""
    taken = {*traced.data_columns, *traced.parameters, traced.outcome, "subject", "scored"}
    return [f"model_{name}" if name in taken else name for name in traced.outputs]


def build_step(scenario: Scenario, by_row: Sequence[str], trajectories: bool) -> SimulationStep:
    """The graphs of one simulated trial. `by_row` names the parameters that vary by row."""
    traced, task, noise = scenario.traced, scenario.task, Noise()
    answered = _answered(traced, task) if isinstance(task, Task) else []
    simulated: dict[str, Node] = {}
    problems = {**traced.faults, **traced.checks}
    in_numpy: dict[tuple[str, ...], NumpyDraw] = {}
    for likelihood in traced.likelihoods:
        drawn = likelihood.draw(noise)
        if isinstance(drawn, NumpyDraw):
            in_numpy[tuple(likelihood.columns)] = drawn
            drawn = [drawn_leaf(name) for name in likelihood.columns]
        responses, impossible = _respond(likelihood, drawn, scenario)
        simulated |= responses
        problems |= impossible
        given = [name for name in answered if name in simulated]
        if isinstance(task, Task) and given and given[-1] in responses:
            choices = [data_leaf(name) for name in given]
            is_answered = all_of(map(is_present, choices))
            for name, value in task.after(choices, noise, scenario.wanted).items():
                name = traced.outcome if name == "outcome" else name
                is_shown = is_answered & _is_shown(name, given, scenario)
                simulated[name] = where(is_shown, value, NAN)
            problems |= {text: x & is_answered for text, x in task.faults(choices).items()}
    if isinstance(task, Task) and (lacking := scenario.awaited - simulated.keys()):
        raise not_supplied(traced, scenario.trials, lacking, task)
    _check_order(traced, simulated)
    code = ZERO  # the number of the first problem that holds
    for number, problem in reversed(list(enumerate(problems.values(), 1))):
        code = where(problem, number, code)
    results = {PROBLEM: code}
    if trajectories:
        table = [*traced.table.values(), where(traced.is_scored, traced.log_lik, NAN)]
        results |= zip(trajectory_names(traced), table, strict=True)
    points = point_leaves(WORDS + len(traced.parameters))
    meaning = {
        each: leaf("column", ("parameter", each.key)) if each.key in by_row else point
        for each, point in zip(traced.parameter_leaves, points[WORDS:], strict=True)
    }
    roots = [*simulated.values(), *results.values()]
    roots += [each for draw in in_numpy.values() for each in draw.arguments]
    roots, carries = with_parameters(roots, [*traced.carries, *noise.carries(points)], meaning)
    following = iter(roots)
    simulated = {name: next(following) for name in simulated}
    results = {name: next(following) for name in results}
    for columns, (function, arguments) in in_numpy.items():
        in_numpy[columns] = NumpyDraw(function, [next(following) for _ in arguments])
    return SimulationStep(simulated, carries, results, list(problems), in_numpy)


def _answered(traced: TracedModel, task: Task) -> list[str]:
    """The model's names for the choices that a ready task answers."""
    choices = {r.name: r.options for r in traced.responses if r.options}
    names = list(task.responses if choices.keys() >= set(task.responses) else choices)
    if len(names) != len(task.responses):
        raise ConfigError(
            f"The task ({task!r}) answers {listing(task.responses)}, but the model {traced.name} "
            f"gives {listing(traced.response_columns)}. Use a task made for this model, "
            "or write a function task(row, responses, rng)."
        )
    for name in names:
        if choices[name] != task.options:
            raise ConfigError(
                f"The model {traced.name} has {choices[name]} options for {name!r}, but the task "
                f"({task!r}) has {task.options}. Give both the same number."
            )
    return names


def _recorded(name: str) -> Node:
    return leaf("column", ("recorded", name))


def _is_shown(name: str, choices: Sequence[str], scenario: Scenario) -> Node:
    """Where a task's column is given. Feedback that the real study withheld stays withheld."""
    trials = scenario.trials
    if name != scenario.traced.outcome or not scenario.recorded.issuperset(choices):
        return ONE
    was_given = trials.has(name) and trials.column(name).notna().any()
    return is_present(_recorded(name)) if was_given and not trials.labels(name) else ONE


def _respond(
    likelihood: Likelihood, drawn: Sequence[Node], scenario: Scenario
) -> tuple[dict[str, Node], dict[str, Node]]:
    """Each column's value, and by its message the problem of a prediction that allows no draw.

    The design's own value is kept where it starts a state, was forced (`scored` 0) or was missed.
    """
    trials, scored = scenario.trials, leaf("column", ("scored",))
    seen = [each for each in leaves([likelihood.is_predicted], "column") if each.key[0] == "seen"]
    is_kept = ~all_of(each > 0 for each in seen)
    for name in filter(trials.has, likelihood.columns):
        if trials.has("scored"):
            is_kept |= ~(scored > 0) & is_present(_recorded(name))
        if name in scenario.recorded:
            is_kept |= ~is_present(_recorded(name))
    is_drawn = ~is_kept & substitute([likelihood.is_predicted], {scored: ONE})[0]
    is_possible = likelihood.can_draw(drawn)
    values = {}
    for name, value in zip(likelihood.columns, drawn, strict=True):
        recorded = _recorded(name) if trials.has(name) else NAN
        values[name] = where(is_drawn & is_possible, value, where(is_kept, recorded, NAN))
    message = (
        f"No {likelihood.columns[0]!r} can be drawn: {likelihood.draw_failure}. Change the "
        "parameter values or guard the expression; dm.model_check shows each step."
    )
    return values, {message: is_drawn & ~is_possible}


def _check_order(traced: TracedModel, simulated: Mapping[str, Node]) -> None:
    names = list(simulated)
    for response in traced.responses:
        too_early = names_read(response.family.inputs) & {*names[names.index(response.name) :]}
        for name in too_early:
            raise read_too_early(name)
    check_starts(traced, simulated.keys() - set(traced.response_columns))


def read_too_early(name: str) -> DataError:
    """The error for a task that sets a column which a prediction has already read."""
    return DataError(
        f"The task sets {name!r} after a response whose prediction has already read it. What the "
        "subject sees before responding must be in the design, or follow from an earlier response."
    )


def check_starts(traced: TracedModel, given: set[str]) -> None:
    """Raise a DataError if a state starts from one of the columns `given` by the task."""
    for name in names_read([carry.next for carry in traced.carries], "first") & given:
        raise DataError(
            f"A state starts from the first {name!r}, which the task has yet to give. Start it "
            "from a number, a parameter or a column of the design."
        )
