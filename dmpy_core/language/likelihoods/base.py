"""What every likelihood family provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dmpy_core.graph.functions import all_of, is_finite, is_present
from dmpy_core.graph.nodes import Node
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.parameters import Parameter


class OtherQuantity(NamedTuple):
    """A number that a family needs beside the prediction, such as an SD.

    The model's parameter, state, lag or observation output called `name` gives it, with
    `{column}` standing for the response's first column. A model that has none gains `default`:
    a free parameter or a fixed number. With a default of None, the model must have it.
    """

    name: str
    default: Parameter | float | None


class RandomNumbers(Protocol):
    """What a draw is made from. Each call gives a new, independent number, as a graph."""

    def uniform(self) -> Node:
        """Uniform between 0 and 1."""

    def normal(self) -> Node:
        """Standard normal."""


class NumpyDraw(NamedTuple):
    """A draw that graphs cannot express, such as a SciPy quantile or a rejection sampler.

    `function` gets an array for each of the graphs in `arguments`, all of one shape, and returns a
    list with an array of that shape for each column. It must give NaN, and neither raise nor loop
    for ever, where an argument is NaN or out of range. One that needs an unknown number of random
    numbers takes a `random.uniform()` as the seed of each element's own.
    """

    function: Callable[..., Sequence[np.ndarray]]
    arguments: Sequence[Node]

    def run(self, arguments: Sequence[Any]) -> Sequence[np.ndarray]:
        """The drawn columns, for values of the arguments that broadcast together."""
        with np.errstate(all="ignore"):
            return self.function(*np.broadcast_arrays(*arguments))


type Draw = Sequence[Node] | NumpyDraw
# Gives one subject's predictions as (elements, scored trials, a few sets of parameter values).
type Predictions = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Likelihood(ABC):
    """A subclass is a family of distributions. An instance is its use in one traced model.

    Attributes
    ----------
    name
        What users write in `responses`, and what stored fits hold.
    roles
        A word for each column that the family spans. A "choice" holds options numbered from 0.
    is_discrete
        True if `log_density` is the logarithm of a probability of whole numbers, False if of a
        density, and None if that is unknown. The two kinds are never ranked together.
    predicts_vector
        Whether the prediction has an element for each option, or is one number.
    predicts_probabilities
        Whether the prediction is the probability of each option, or of option 1.
    default_quantities, default_settings
        The keys of `quantities` and of `settings`, with their defaults.
    draw_failure
        Why nothing can be drawn, to complete the message "No 'column' can be drawn: ...".
    columns
        The data's columns, in the order of `roles`.
    prediction
        What the observation function returns for this response: a graph for each element.
    quantities
        A graph for each of `default_quantities`.
    settings
        The keywords of `dm.Response`, such as the ends of a scale: numbers that JSON can hold.
    is_predicted
        True on a trial that may be scored and has every column that the prediction reads.
    """

    name: ClassVar[str]
    roles: ClassVar[tuple[str, ...]] = ("value",)
    is_discrete: ClassVar[bool | None] = False
    predicts_vector: ClassVar[bool] = False
    predicts_probabilities: ClassVar[bool] = False
    is_drawable: ClassVar[bool] = True
    default_quantities: ClassVar[Mapping[str, OtherQuantity]] = {}
    default_settings: ClassVar[Mapping[str, Any]] = {}
    draw_failure: ClassVar[str] = (
        "its prediction, or another of its numbers, is NaN or out of range"
    )

    columns: Sequence[str]
    prediction: Sequence[Node]
    quantities: Mapping[str, Node]
    settings: Mapping[str, Any]
    is_predicted: Node

    @abstractmethod
    def log_density(self, values: Sequence[Node]) -> Node:
        """One trial's log density, constants included, given a graph for each column.

        It must be NaN or -inf where the prediction or a quantity is out of range.
        """

    @abstractmethod
    def draw(self, random: RandomNumbers) -> Draw:
        """One trial's random response: a graph for each column, or a `NumpyDraw`."""

    @abstractmethod
    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        """The summed log-likelihood of a subject who ignores the task, or NaN if there is none.

        `values` is one subject's scored responses, as (columns, trials), with at least one trial.
        Subtract 1 for each number fitted to them, which is what it gains by luck on average.
        """

    def check_data(self, trials: Trials) -> None:  # noqa: B027
        """Refuse values that the family cannot score, with `trials.refuse`. NaN is a miss."""

    def can_draw(self, drawn: Sequence[Node]) -> Node:
        """Where a draw, given as a graph for each column, is valid. Elsewhere it is an error."""
        return all_of(map(is_finite, drawn))

    def prediction_faults(self) -> dict[str, Node]:
        """By message, the conditions on the prediction that stop a fit, as the model's mistake."""
        return {}

    def expected(self) -> Mapping[str, Sequence[Node]]:
        """For a family of several columns, what to plot against each, by column.

        That is its mean, or for a choice the probability of option 1 or of each option. It becomes
        `prediction_<column>` in trial tables.
        """
        return {}

    @classmethod  # noqa: B027
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        """Raise a ModelError if the keywords of a `dm.Response` make no sense."""

    @classmethod
    def example(cls, settings: Mapping[str, Any]) -> list[float]:
        """A value for each column that passes `check_data`, to trace a model before simulating."""
        return [0 if role == "choice" else 1 for role in cls.roles]

    @property
    def options(self) -> int:
        """How many options its "choice" column has."""
        return len(self.prediction) if self.predicts_vector else 2

    @property
    def values(self) -> list[Node]:
        """The leaf of each column."""
        return [data_leaf(column) for column in self.columns]

    @property
    def inputs(self) -> list[Node]:
        """All that the response's distribution depends on: the prediction, then the quantities."""
        return [*self.prediction, *self.quantities.values()]

    @property
    def is_scored(self) -> Node:
        """True on a trial whose response counts towards the likelihood."""
        return self.is_predicted & all_of(map(is_present, self.values))
