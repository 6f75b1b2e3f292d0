"""What all moves have in common: a subject's state, and the Metropolis-Hastings test."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

from dmpy_core.engine.codegen.arrays import Buffer, Vector
from dmpy_core.engine.codegen.random import uniform
from dmpy_core.engine.routine import Reals, Struct
from dmpy_core.graph.functions import exp, is_finite, minimum
from dmpy_core.graph.nodes import Node, where

# A trajectory whose energy rises by more than this has diverged. It is Stan's limit.
DIVERGENCE = 1000


@dataclass(frozen=True)
class State(Struct):
    """A subject's coordinates on their unbounded scales, its log-likelihood and the gradient."""

    position: Annotated[Reals, "size"]
    log_lik: Reals
    gradient: Annotated[Reals, "size"]

    def replaced(self, condition: Node, other: Self) -> Self:
        """The other state in the lanes where the condition holds."""

        def choose(new: Node, old: Node) -> Node:
            return where(condition, new, old)

        return type(self)(
            Vector.map(choose, other.position, self.position),
            choose(other.log_lik, self.log_lik),
            Vector.map(choose, other.gradient, self.gradient),
        )


class Info(NamedTuple):
    """How a proposal fared, in each lane."""

    acceptance_probability: Node
    is_accepted: Node
    is_divergent: Node

    def add_to(self, counts: Buffer) -> None:
        """Count it among the proposals, those accepted and the divergences."""
        for i, amount in enumerate((1, self.is_accepted, self.is_divergent)):
            counts[i] += amount


def metropolis(generator: Buffer, log_ratio: Node) -> Info:
    """Accept with probability min(1, ratio). A ratio of NaN or infinity is never accepted."""
    probability = where(is_finite(log_ratio), exp(minimum(log_ratio, 0)), 0)
    return Info(probability, uniform(generator) < probability, ~(log_ratio > -DIVERGENCE))


def jittered(generator: Buffer, log_step_size: Node) -> Node:
    """A step near the size; or now and then as short as a fifth, to leave a narrow place."""
    draw = uniform(generator)
    cube = draw * draw * draw
    return exp(log_step_size) * (1.15 - 0.25 * draw - 0.7 * cube * cube * cube)
