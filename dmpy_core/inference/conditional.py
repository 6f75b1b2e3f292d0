"""A subject's approximate posterior given the group, and gradients through it, in compiled code.

docs/sampler.md derives these. The group is Normal(m, R R'), with precision Q. With a subject's site
of precision P and shift h, the subject is normal with precision C C' = Q + P. So at standard
`scores` s its position is x = m + C'^-1 (b + s), where b = C^-1 (h - P m).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from dmpy_core.engine.codegen import linalg
from dmpy_core.engine.codegen.arrays import (
    Buffer,
    Variable,
    Vector,
    dot,
    empty,
    stored,
    summed,
    zeros,
)
from dmpy_core.engine.codegen.builder import as_real
from dmpy_core.engine.codegen.control import Index, loop, when
from dmpy_core.engine.compiler import built_once, compile_program
from dmpy_core.engine.program import Program, point_leaves
from dmpy_core.engine.routine import Function, Integers, Reals, Routine, Struct, call
from dmpy_core.graph.derivatives import gradient
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ONE, Node, Operand
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.sites import Sites


@dataclass(frozen=True)
class GroupModel(Struct):
    """A `Hierarchy`, as compiled code reads it."""

    # From the hypers and a weight for each entry: the log prior, `Hierarchy.entries`, and the
    # gradient of the log prior plus the weighted entries.
    entries: Annotated[Function, 2, "hypers"]
    places: Annotated[Integers, "hypers", 2]  # `Hierarchy.places`
    # For each row of R and Q, the range of columns that can be other than 0.
    columns: Annotated[Integers, "varying", 2]

    @classmethod
    @built_once
    def of(cls, hierarchy: Hierarchy) -> Self:
        """Only the priors and the links are compiled for each hierarchy."""
        count, varying = len(hierarchy.hypers), hierarchy.varying
        inputs = point_leaves(2 * count)
        hypers, weights = inputs[:count], inputs[count:]
        log_prior, entries = hierarchy.log_prior(hypers), hierarchy.entries_at(hypers)
        weighted = log_prior + add_up(map(Node.__mul__, weights, entries))
        program = Program(2 * count, [log_prior, *entries, *gradient(weighted, hypers)])
        is_full = any(each.role == "partial" for each in hierarchy.hypers)
        columns = [(0, varying) if is_full else (row, row + 1) for row in range(varying)]
        ranges = np.array(columns, dtype=np.int64).reshape(-1, 2)
        return cls(compile_program(program), hierarchy.places, ranges)


class Group:
    """The group distribution at given hypers. It also sums the gradient that subjects add to it."""

    def __init__(self, model: GroupModel, hypers: Vector) -> None:
        self._model, self.varying = model, model.columns.size
        self._inputs = zeros(2, hypers.size)
        self._inputs[0] = hypers
        self.log_prior, outputs = call(model.entries, self._inputs)
        self._entries, self.prior_gradient = outputs[0], outputs[1]
        self._root = self._matrix(lambda i, j: 0)
        for hyper, row, column in self._places_in_root():
            self._root[row, column] = self._entries[hyper]
        self._inverse = inverse = self._matrix(lambda i, j: 0)
        for i in loop(self.varying):
            for j in loop(model.columns[i, 0], i + 1):
                known = summed(self._root[i, k] * inverse[k, j] for k in loop(j, i))
                inverse[i, j] = (as_real(i.equals(j)) - known) / self._root[i, i]
        self.precision = self._product(inverse.T, inverse)
        self._log_volume = linalg.log_determinant(self._root)
        # The gradient so far: in the entries, twice that in Q, and how many subjects it is of.
        self._by_entry, self._count = zeros(hypers.size), Variable(0)
        self.twice_by_precision = self._matrix(lambda i, j: 0)

    def near(self, row: Index) -> Iterator[Index]:
        """A loop over the columns that can be other than 0. No others are read or written."""
        return loop(self._model.columns[row, 0], self._model.columns[row, 1])

    def _matrix(self, element: Callable[[Index, Index], Operand]) -> Buffer:
        matrix = empty(self.varying, self.varying)
        for i in loop(self.varying):
            for j in self.near(i):
                matrix[i, j] = element(i, j)
        return matrix

    def _product(self, a: Buffer, b: Buffer) -> Buffer:
        return self._matrix(lambda i, j: summed(a[i, k] * b[k, j] for k in self.near(i)))

    def _places_in_root(self) -> Iterator[tuple[Index, Index, Index]]:
        for hyper in loop(self._entries.size):
            column = self._model.places[hyper, 1]
            with when(column > -1):
                yield hyper, self._model.places[hyper, 0], column

    def mean(self, design: Buffer, size: Index) -> Buffer:
        """m, for a subject's row of `Hierarchy.design`."""
        mean = zeros(size)
        for hyper in loop(design.size):
            mean[self._model.places[hyper, 0]] += self._entries[hyper] * design[hyper]
        return mean

    def factor(self, added: Buffer | None = None) -> Buffer:
        """The Cholesky factor of Q, or of Q plus a matrix."""
        factor = empty(self.varying, self.varying)
        for i in loop(self.varying):
            factor[i, : i + 1] = 0 if added is None else added[i, : i + 1]
            for j in loop(self._model.columns[i, 0], i + 1):
                factor[i, j] += self.precision[i, j]
        linalg.factorise(factor)
        return factor

    def log_density(self, offsets: Buffer) -> tuple[Node, Buffer]:
        """Of a subject at x - m, without the normal's constant; and Q (x - m)."""

        def row(i: Index) -> Node:
            return summed(self.precision[i, j] * offsets[j] for j in self.near(i))

        scaled = stored(Vector(self.varying, row))
        return -0.5 * dot(offsets, scaled) - self._log_volume, scaled

    def add_subject(self, design: Buffer, offsets: Buffer, by_mean: Buffer, weight: Node) -> None:
        """Add a gradient in m, and that of `log_density` in R with the offsets held."""
        self._count.value += weight
        for hyper in loop(design.size):
            self._by_entry[hyper] += weight * design[hyper] * by_mean[self._model.places[hyper, 0]]
        for i in loop(self.varying):
            for j in self.near(i):
                self.twice_by_precision[i, j] -= weight * offsets[i] * offsets[j]

    def gradient(self, total: Callable[[Node], Node]) -> Buffer:
        """In the hypers: of the log prior, plus `total` of what was added in each lane."""
        by_root = self._product(
            self.precision, self._product(self.twice_by_precision, self._inverse.T)
        )
        for hyper, row, column in self._places_in_root():
            by_volume = as_real(row.equals(column)) * self._count.value / self._root[row, row]
            self._by_entry[hyper] = -by_root[row, column] - by_volume
        self._inputs[1] = Vector.map(total, self._by_entry)
        return call(self._model.entries, self._inputs)[1][1]


class Conditional:
    """One subject's normal approximation, given the group."""

    def __init__(self, group: Group, design: Buffer, site: Sites) -> None:
        self._group, self._design, self._site = group, design, site
        self.mean, self.factor = group.mean(design, site.shift.size), group.factor(site.precision)
        slope = Vector(group.varying, lambda i: site.shift[i] - dot(site.precision[i], self.mean))
        self._shift = linalg.solve_lower(self.factor, slope)

    def scores(self, position: Buffer) -> Vector:
        """s, for a position."""
        varying = self._group.varying
        return (
            linalg.transposed_times(self.factor, position[:varying] - self.mean[:varying])
            - self._shift
        )

    def offsets(self, scores: Vector | float) -> Buffer:
        """x - m, in the coordinates that vary."""
        return linalg.solve_transposed(self.factor, self._shift + scores)

    def position(self, offsets: Buffer) -> Buffer:
        """x, with the shared coordinates."""
        position = stored(self.mean)
        position[: offsets.size] += offsets
        return position

    def log_density(self, offsets: Buffer) -> tuple[Node, Buffer]:
        """As `Group.log_density`, times the Jacobian from the scores."""
        value, scaled = self._group.log_density(offsets)
        return value - linalg.log_determinant(self.factor), scaled

    def add_gradient(
        self, scores: Vector, offsets: Buffer, scaled: Buffer, lik_gradient: Buffer, weight: Node
    ) -> None:
        """Add to the group the gradient of `log_density` + lik_gradient @ x, with the scores held.

        `scaled` comes from `log_density`, and `lik_gradient` is the likelihood's gradient at x.
        """
        group, factor, varying = self._group, self.factor, offsets.size
        by_scores = linalg.solve_lower(factor, lik_gradient[:varying] - scaled)
        by_slope = linalg.solve_transposed(factor, by_scores)
        by_mean = Vector(
            lik_gradient.size,
            lambda j: lik_gradient[j] - dot(self._site.precision[:varying, j], by_slope),
        )
        group.add_subject(self._design, offsets, stored(by_mean), weight)
        # Back through the Cholesky factor (Murray 2016), the gradient in Q is -Z' F Z. Z is C^-1,
        # and F the lower triangle of two outer products plus I, with its diagonal halved.
        z, fz = empty(varying, varying), empty(varying, varying)
        for j in loop(varying):
            first, second = Variable(0), Variable(0)
            for i in loop(j, varying):
                known = summed(factor[i, k] * z[j, k] for k in loop(j, i))
                z[j, i] = own = (as_real(i.equals(j)) - known) / factor[i, i]
                shift, shifted, by_score = self._shift[i], self._shift[i] + scores[i], by_scores[i]
                diagonal = 0.5 * ((shifted + shift) * by_score + 1)
                fz[j, i] = shifted * first.value + by_score * second.value + diagonal * own
                first.value += by_score * own
                second.value += shift * own
        for i in loop(varying):
            for j in group.near(i):
                below = loop(i.clip(j, varying), varying)
                both = summed(z[i, k] * fz[j, k] + z[j, k] * fz[i, k] for k in below)
                group.twice_by_precision[i, j] -= weight * both


@Routine
def at_scores(
    model: GroupModel,
    hypers: Annotated[Reals, "hypers", "lanes"],
    design: Annotated[Reals, "subjects", "hypers"],
    sites: Annotated[Sites, "subjects"],
    scores: Annotated[Reals, "subjects", "varying", "lanes"],
    lik_gradients: Annotated[Reals, "with gradients", "size", "lanes"],
    positions: Annotated[Reals, "subjects", "size", "lanes"],
    log_densities: Annotated[Reals, "subjects", "lanes"],
    gradients: Annotated[Reals, "hypers", "lanes"],
) -> None:
    """Fill in the last three, with a draw in each lane.

    `gradients` is summed over the subjects that have `lik_gradients`, and leaves out the prior.
    """
    for block in loop(hypers.shape[1]):
        group = Group(model, hypers[:, block])
        for i in loop(design.size):
            given = Conditional(group, design[i], sites[i])
            offsets = given.offsets(scores[i, :, block])
            positions[i, :, block] = given.position(offsets)
            log_densities[i, block], scaled = given.log_density(offsets)
            with when(i < lik_gradients.size):
                given.add_gradient(
                    scores[i, :, block], offsets, scaled, lik_gradients[i, :, block], ONE
                )
        with when(lik_gradients.size):
            gradients[:, block] = group.gradient(lambda each: each) - group.prior_gradient
