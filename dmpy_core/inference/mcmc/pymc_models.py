"""The same models in PyMC, with the kernel as their likelihood."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from dmpy_core.engine.program import point_leaves
from dmpy_core.engine.pytensor_bridge import LogLikelihood, call_table, tensors
from dmpy_core.errors import ConfigError
from dmpy_core.graph.nodes import leaf, substitute
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import Distribution, by_element
from dmpy_core.language.traced_model import TracedModel

_X = leaf("parameter", "x")
# What is compiled from a PyMC model can outlive it, and still reads its trials and machine code.
_HANDED_OUT: list[Any] = []


class _OnlyHere:
    """Marks a table of addresses, which would crash any other process."""

    def __deepcopy__(self, memo: Any) -> "_OnlyHere":
        return self

    def __reduce__(self) -> Any:
        raise ConfigError(
            "This PyMC model cannot be saved or sent to another process. Sample it with nutpie or "
            "with cores=1, or call dm.pymc_model in each process."
        )


def pymc_model(
    model: Model | TracedModel,
    data: pd.DataFrame,
    hierarchical: bool = False,
    effects: Mapping[str, str] | None = None,
) -> Any:
    """The model as a `pymc.Model`, to sample or extend in this process."""
    settings = Settings(hierarchical=hierarchical, effects=by_element(effects or {}, model.vectors))
    space = prepare(model, data, settings)
    if hierarchical:
        built = hierarchical_model(space, Hierarchy.of(space), np.zeros(space.size, dtype=bool))
    else:
        built = individual_model(space)
    _HANDED_OUT.append(built.dmpy_memory)
    return built


def _variable(name: str, distribution: Distribution, **options: Any) -> Any:
    """A transform onto the bounds truncates the prior, up to a constant."""
    prior, bounds = distribution.prior, distribution.bounds
    arguments = {key: value for key, value in prior.arguments if math.isfinite(value)}
    ends = [end if math.isfinite(end) else None for end in (bounds.lower, bounds.upper)]
    transform = pm.distributions.transforms.Interval(*ends) if ends != [None, None] else None
    start = np.full(options.get("shape", ()), bounds.to_natural(distribution.centre_and_width[0]))
    return getattr(pm, prior.name)(
        name, **arguments, default_transform=transform, initval=start, **options
    )


def _add_likelihood(model: Any, space: ParameterSpace, rows: list[Any]) -> None:
    subjects = np.arange(len(space.subjects))
    # The table holds addresses, so the model has to keep what they point to.
    model.dmpy_memory = blocks, _ = space.kernel.blocks(subjects), space.kernel
    table = pytensor.shared(call_table(space.kernel, blocks), name="call_table")
    table.tag.only_here = _OnlyHere()
    points = pm.Deterministic("positions", pt.stack(rows))
    pm.Potential("log_lik", LogLikelihood()(points, table)[0].sum())


def _add_parameters(space: ParameterSpace, rows: list[Any], names: Iterable[str]) -> None:
    """Each subject's values on the natural scale, under the parameters' own names."""
    levels = {x: rows[space.rows(x.key)[0]] for x in space.traced.parameter_leaves}
    natural = {x: space.bounds(x.key).natural(x) for x in levels}
    for name in names:
        x = leaf("parameter", name)
        graphs = substitute([space.traced.converted(name)], natural)
        pm.Deterministic(name, tensors(graphs, levels, levels[x])[0])


def _name(space: ParameterSpace, row: int) -> str:
    name, slope, _ = space.coordinates[row]
    parts = [name, "scaled" if name in space.traced.powers else "", slope]
    return "_".join(filter(None, parts)).replace("/", "|").replace(":", "_")


def individual_model(space: ParameterSpace) -> Any:
    """A variable for each coordinate, with a value for each subject."""
    with pm.Model() as model:
        rows = []
        for row, prior in enumerate(space.priors):
            natural = _variable(_name(space, row), prior, shape=(len(space.subjects),))
            rows += tensors([prior.bounds.free(_X)], {_X: natural}, natural)
        _add_parameters(space, rows, space.traced.powers)
        _add_likelihood(model, space, rows)
    return model


def hierarchical_model(space: ParameterSpace, hierarchy: Hierarchy, is_centred: np.ndarray) -> Any:
    """The group's variables, then for each varying coordinate its values or standard scores."""
    count, design = len(space.subjects), hierarchy.design(covariate_matrix(space))
    unknowns = point_leaves(len(hierarchy.hypers))
    with pm.Model() as model:
        known = {}
        for x, (role, row, other, prior) in zip(unknowns, hierarchy.hypers, strict=True):
            number = f"_{other}" if role in ("effect", "partial") else ""
            known[x] = _variable(f"{_name(space, row)}_{role}{number}", prior)
        free = [h.prior.bounds.free(x) for h, x in zip(hierarchy.hypers, unknowns, strict=True)]
        pm.Deterministic("hypers", pt.stack(tensors(free, known, pt.zeros(()))))
        entries = tensors(hierarchy.entries(unknowns), known, pt.zeros(()))
        rows, root = [pt.zeros(count)] * space.size, {}
        for (row, column), entry, weights in zip(hierarchy.places, entries, design.T, strict=True):
            if column < 0:
                rows[row] = rows[row] + entry * weights
            else:
                root[row, column] = entry
        scores: list[Any] = []
        for row in range(hierarchy.varying):
            spread = root[row, row]
            centre = rows[row] + sum(
                root[row, j] * scores[j] for j in range(row) if (row, j) in root
            )
            if is_centred[row]:
                rows[row] = pm.Normal(f"{_name(space, row)}_free", centre, spread, shape=count)
                scores.append((rows[row] - centre) / spread)
            else:
                scores.append(pm.Normal(f"{_name(space, row)}_score", shape=count))
                rows[row] = centre + spread * scores[-1]
        _add_parameters(space, rows, space.traced.parameters)
        _add_likelihood(model, space, rows)
    return model
