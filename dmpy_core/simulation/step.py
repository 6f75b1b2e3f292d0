"""One simulated trial: each response is drawn from its prediction, and the task answers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from dmpy_core.engine.kernel import point_leaves
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.graph.functions import add_up, all_of, is_finite, is_present
from dmpy_core.graph.nodes import NAN, ONE, ZERO, Node, apply, leaf, leaves, substitute, where
from dmpy_core.language.inputs import data_leaf
from dmpy_core.language.responses import TracedResponse
from dmpy_core.language.traced_model import Carry, TracedModel, with_parameters
from dmpy_core.simulation.noise import WORDS, Noise
from dmpy_core.simulation.scenario import Scenario, names_read, not_supplied, prediction_nodes
from dmpy_core.simulation.task import Task

# The key of the result that numbers a trial's first problem from 1, or is 0.
PROBLEM = " problem"


@dataclass(frozen=True)
class Step:
    """Graphs over columns, carries and a point that holds the seed and then the parameters.

    Beside the model's kinds of column there are ("recorded", name), the design's values of a
    simulated column, and ("parameter", name), for one that varies by row.
    """

    # In time order. Each is read as a data column by all that comes after it.
    simulated: Mapping[str, Node]
    carries: Sequence[Carry]
    results: Mapping[str, Node]  # PROBLEM, and any of the trial table
    problems: Sequence[str]

    @property
    def roots(self) -> list[Node]:
        following = [carry.next for carry in self.carries]
        return [*self.simulated.values(), *self.results.values(), *following]

    def closed(self) -> tuple[dict[str, Node], list[Carry]]:
        """Every result and carry, with the simulated columns written into what reads them."""
        known: dict[Node, Node] = {}
        for name, value in self.simulated.items():
            known[data_leaf(name)] = substitute([value], known)[0]
        roots = [*map(data_leaf, self.simulated), *self.roots[len(self.simulated) :]]
        closed = iter(substitute(roots, known))
        results = {name: next(closed) for name in [*self.simulated, *self.results]}
        return results, [carry._replace(next=next(closed)) for carry in self.carries]


def trajectory_names(traced: TracedModel) -> list[str]:
    """The trial table's names. One that a fit or the true values need gets `model_` in front."""
    taken = {*traced.data_columns, *traced.parameters, traced.outcome, "subject", "scored"}
    return [f"model_{name}" if name in taken else name for name in traced.outputs]


def build_step(scenario: Scenario, by_row: Sequence[str], trajectories: bool) -> Step:
    traced, task, noise = scenario.traced, scenario.task, Noise()
    answered = _answered(traced, task) if isinstance(task, Task) else []
    simulated: dict[str, Node] = {}
    problems = {**traced.faults, **traced.checks}
    for response in traced.responses:
        simulated[response.name], impossible = _respond(response, scenario, noise)
        problems |= impossible
        if isinstance(task, Task) and response.name in answered:
            choices = [data_leaf(name) for name in answered[: answered.index(response.name) + 1]]
            is_answered = all_of(map(is_present, choices))
            for name, value in task.after(choices, noise, scenario.wanted).items():
                name = traced.outcome if name == "outcome" else name
                is_shown = is_answered & _is_shown(name, answered[: len(choices)], scenario)
                simulated[name] = where(is_shown, value, NAN)
            problems |= {text: x & is_answered for text, x in task.faults(choices).items()}
    if isinstance(task, Task) and (lacking := scenario.awaited - simulated.keys()):
        raise not_supplied(traced, scenario.trials, lacking, task)
    _check_order(traced, simulated)
    code = ZERO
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
    roots, carries = with_parameters(
        [*simulated.values(), *results.values()], [*traced.carries, *noise.carries(points)], meaning
    )
    following = iter(roots)
    simulated, results = ({name: next(following) for name in x} for x in (simulated, results))
    return Step(simulated, carries, results, list(problems))


def _answered(traced: TracedModel, task: Task) -> list[str]:
    """The model's names for the choices that a ready task answers."""
    choices = {r.name: r.options for r in traced.responses if r.options}
    names = list(task.responses if choices.keys() >= set(task.responses) else choices)
    if len(names) != len(task.responses):
        raise ConfigError(
            f"The task ({task!r}) answers {listing(task.responses)}, but the model {traced.name} "
            f"gives {listing(r.name for r in traced.responses)}. Use a task made for this model, "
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
    """Feedback that the real study withheld, as in a test phase, stays withheld."""
    trials = scenario.trials
    if name != scenario.traced.outcome or not scenario.recorded.issuperset(choices):
        return ONE
    was_given = trials.has(name) and trials.column(name).notna().any()
    return is_present(_recorded(name)) if was_given and not trials.labels(name) else ONE


def _respond(response: TracedResponse, scenario: Scenario, noise: Noise) -> tuple[Node, dict]:
    """The response, and the problem of a prediction from which nothing can be drawn."""
    name, trials = response.name, scenario.trials
    recorded = _recorded(name) if trials.has(name) else NAN
    scored = leaf("column", ("scored",))
    seen = [each for each in leaves([response.is_predicted], "column") if each.key[0] == "seen"]
    is_kept = ~all_of(each > 0 for each in seen)
    if trials.has("scored") and trials.has(name):
        is_kept |= ~(scored > 0) & is_present(recorded)
    if name in scenario.recorded:
        is_kept |= ~is_present(recorded)
    is_drawn = ~is_kept & substitute([response.is_predicted], {scored: ONE})[0]
    drawn, is_possible, rule = _draw(response, noise)
    message = (
        f"No {name!r} can be drawn: {rule}. Change the parameter values or guard the expression; "
        "dm.model_check shows each step."
    )
    value = where(is_drawn & is_possible, drawn, where(is_kept, recorded, NAN))
    return value, {message: is_drawn & ~is_possible}


def _draw(response: TracedResponse, noise: Noise) -> tuple[Node, Node, str]:
    """A draw, whether the prediction allows one, and what it takes."""
    mean, spread = response.prediction[0], response.noise
    if response.options:
        shares = [1 - mean, mean] if response.likelihood == "bernoulli" else response.prediction
        *edges, total = accumulate(shares)
        level = noise.uniform() * total
        is_possible = all_of([abs(total - 1) <= 1e-6, *(share >= -1e-9 for share in shares)])
        rule = "its prediction is NaN, or is not probabilities from 0 to 1 that sum to 1"
        return add_up(level >= edge for edge in edges), is_possible, rule
    if response.likelihood == "normal":
        drawn = mean + spread * noise.normal()
        rule = "its prediction or SD is NaN or infinite, or the SD is negative"
        return drawn, is_finite(drawn) & (spread >= 0), rule
    a, b = response.beta_shapes()
    fraction = apply("betaincinv", a, b, noise.uniform())
    rule = "its prediction is NaN or off the scale, or its precision is not above 0"
    drawn = response.lower + (response.upper - response.lower) * fraction
    return drawn, is_finite(drawn) & (a > 0) & (b > 0), rule


def _check_order(traced: TracedModel, simulated: Mapping[str, Node]) -> None:
    names = list(simulated)
    for response in traced.responses:
        too_early = names_read(prediction_nodes(response)) & {*names[names.index(response.name) :]}
        for name in too_early:
            raise read_too_early(name)
    responses = {response.name for response in traced.responses}
    check_starts(traced, simulated.keys() - responses)


def read_too_early(name: str) -> DataError:
    return DataError(
        f"The task sets {name!r} after a response whose prediction has already read it. What the "
        "subject sees before responding must be in the design, or follow from an earlier response."
    )


def check_starts(traced: TracedModel, given: set[str]) -> None:
    for name in names_read([carry.next for carry in traced.carries], "first") & given:
        raise DataError(
            f"A state starts from the first {name!r}, which the task has yet to give. Start it "
            "from a number, a parameter or a column of the design."
        )
