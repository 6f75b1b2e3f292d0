"""From the config's `models` to traced models, each with the settings of its fits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dmpy_core import models as built_in
from dmpy_core.errors import ConfigError, DataError, DmpyError, did_you_mean, listing
from dmpy_core.graph.nodes import ordered
from dmpy_core.inference.formulas import variables_in
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import FromOutcomes, Parameter
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.config import Coding, Config, ModelEntry, ParameterChange, Span
from dmpy_core.study.stored_fits import at_level
from dmpy_core.support.user_code import load_object


@dataclass(frozen=True)
class Candidate:
    """A model that has passed every check against the data, with how each level is fitted."""

    traced: TracedModel
    settings: Mapping[str, Settings]
    spaces: Mapping[str, ParameterSpace]

    @property
    def trials(self) -> Trials:
        return next(iter(self.spaces.values())).trials

    @property
    def effects(self) -> dict[str, str]:
        """Those of the highest level, which has them all."""
        return next(iter(self.settings.values())).effects

    @cached_property
    def columns(self) -> list[str]:
        """The data's columns that a fit may read, as the table spells them."""
        trials = self.trials
        names = ["subject", "scored", *self.traced.data_columns]
        names += [each.name for each in self.traced.responses]
        for formula in self.effects.values():
            names += sorted(variables_in(formula))
        return list(dict.fromkeys(str(trials.column(n).name) for n in names if trials.has(n)))

    @cached_property
    def operations(self) -> int:
        """In one trial of the likelihood."""
        return len(ordered([self.traced.log_lik, *(each.next for each in self.traced.carries)]))


@contextmanager
def blaming(key: str, more: str = "") -> Iterator[None]:
    """Put the config's key in front of an error."""
    try:
        yield
    except DmpyError as error:
        raise type(error)(f"`{key}`{more}: {error}") from error


def declare_models(config: Config) -> dict[str, Model]:
    """Each entry of `models`, under its name in the config."""
    declared = {}
    for name in config.models:
        with blaming(f"models.{name}"):
            model = _resolve(config, name)
            if model.reset_on is None and config.reset_on is not None and model.states:
                model = model.replace(reset_on=config.reset_on)
            options = model.options or config.options
            declared[name] = model.replace(name=name, options=options)
    return declared


def _admits(model: Model, name: str, coding: list[float] | Span) -> bool:
    """The study's coding may narrow a model's own, but not widen it."""
    own = model.coding.get(name)
    ends = [coding.lower, coding.upper] if isinstance(coding, Span) else coding
    return own is None or min(own) <= min(ends) <= max(ends) <= max(own)


def _with_coding(model: Model, coding: Coding) -> Model:
    given = {
        name: (each.lower, each.upper) if isinstance(each, Span) else set(each)
        for name, each in coding.items()
    }
    return model.replace(coding={**model.coding, **given})


def check_candidates(
    config: Config,
    models: Mapping[str, Model],
    meet_data: Callable[[Model], tuple[TracedModel, Trials]],
) -> dict[str, Candidate]:
    """Trace each model on the whole study, and make every check that needs no fitting."""
    traced, trials = {}, {}
    for name, model in models.items():
        with blaming(f"models.{name}"):
            traced[name], trials[name] = meet_data(model)
    free = dict.fromkeys(parameter for each in traced.values() for parameter in each.parameters)
    for parameter in config.effects.keys() - free.keys():
        raise ConfigError(
            f"`effects` names {parameter!r}, which is free in no model."
            f"{did_you_mean(parameter, free)} The free parameters are: {listing(free, 40)}."
        )
    candidates = {}
    for name, each in traced.items():
        with blaming(f"models.{name}"):
            candidates[name] = _candidate(config, each, trials[name])
    _check_comparable(candidates)
    return candidates


def _check_comparable(candidates: Mapping[str, Candidate]) -> None:
    (first, one), *others = (
        (n, next(iter(each.spaces.values()))) for n, each in candidates.items()
    )
    for name, other in others:
        ours, theirs = (sorted(r.name.lower() for r in x.traced.responses) for x in (one, other))
        if ours != theirs:
            raise ConfigError(
                f"`models`: {first} predicts {listing(ours)}, but {name} predicts "
                f"{listing(theirs)}. Models are compared only on the same responses: give both "
                "the same `responses`, or a config each."
            )
        for at in np.flatnonzero(one.scored_counts != other.scored_counts):
            raise DataError(
                f"`models`: of subject {one.subjects[at]}'s trials, {first} can score "
                f"{one.scored_counts[at]:g} and {name} {other.scored_counts[at]:g}, since a column "
                "that one reads is missing on some. Models are compared only on the same trials: "
                "fill in the column, or set `scored` to 0 on those rows."
            )


def _candidate(config: Config, traced: TracedModel, trials: Trials) -> Candidate:
    formulas = {name: text for name, text in config.effects.items() if name in traced.parameters}
    formulas |= _own_effects(config, traced.name)
    effects = {name: text for name, text in formulas.items() if text is not None}
    # Without a hierarchy, this refuses shared parameters and effects between subjects.
    highest = config.fit.levels[-1]
    settings = {highest: config.fit.settings(highest, config.seed, effects)}
    spaces = {highest: prepare(traced, trials.frame, settings[highest])}
    if len(config.fit.levels) > 1:
        within = {name: effects[name] for name in effects if spaces[highest].effects[name].within}
        alone = settings["individual"] = config.fit.settings("individual", config.seed, within)
        spaces["individual"] = ParameterSpace.of(
            at_level(traced, "individual"), trials, within, alone.method != "mle"
        )
    return Candidate(traced, settings, spaces)


def _parent(config: Config, name: str) -> str | None:
    """The other entry that this one builds on. A bare name means a built-in model first."""
    entry = config.models[name]
    if isinstance(entry, str):
        base = None if entry in built_in.catalogue() else entry
    else:
        base = entry.base
    return base if base != name and base in config.models else None


def _own_effects(config: Config, name: str) -> dict[str, Any]:
    entry, parent = config.models[name], _parent(config, name)
    inherited = _own_effects(config, parent) if parent else {}
    if isinstance(entry, str):
        return inherited
    fixed = {key for key, change in entry.parameters.items() if isinstance(change, float)}
    return {key: text for key, text in inherited.items() if key not in fixed} | entry.effects


def _resolve(config: Config, name: str, children: tuple[str, ...] = ()) -> Model:
    if name in children:
        raise ConfigError(f"{listing(children)} build on each other. Give one a model as `base`.")
    entry = config.models[name]
    if parent := _parent(config, name):
        model = _resolve(config, parent, (*children, name))
    else:
        model = _load(entry if isinstance(entry, str) else entry.base)
        shared = {n: each for n, each in config.coding.items() if _admits(model, n, each)}
        model = _with_coding(model, shared)
    return model if isinstance(entry, str) else _with_coding(_variant(model, entry), entry.coding)


def _load(reference: str) -> Model:
    catalogue = built_in.catalogue()
    if reference in catalogue:
        return catalogue[reference]
    if ":" not in reference and not reference.endswith(".py"):
        raise ConfigError(
            f"{reference!r} is no built-in model.{did_you_mean(reference, catalogue)} "
            "`dmpy models` lists them. For your own write file.py:name, and for a variant `base`."
        )
    model = load_object(reference)
    if not isinstance(model, Model):
        raise ConfigError(
            f"{reference} is a {type(model).__name__}, not a model. Name a variable that holds "
            "dm.Model(learning, observation, states=..., parameters=...)."
        )
    return model


def _variant(model: Model, entry: ModelEntry) -> Model:
    known = {**model.likelihood_defaults, **model.parameters}
    changed = {}
    for name, change in entry.parameters.items():
        # A parameter may be new if `bind` puts it in an argument's place.
        if name not in known and name not in entry.bind.values():
            raise ConfigError(
                f"{entry.base} has no parameter {name!r}.{did_you_mean(name, known)} "
                f"It has: {listing(known, 50)}."
            )
        changed[name] = _changed(name, known.get(name), change)
    given = entry.model_dump(include={"options", "reset_on", "as_written"}, exclude_none=True)
    bind = {**model.bind, **entry.bind}
    # Binding alpha_neg to alpha_pos leaves no use for alpha_neg.
    unused = {model.bind.get(argument, argument) for argument in entry.bind} - set(bind.values())
    kept = {name: each for name, each in model.parameters.items() if name not in unused}
    return replace(model, parameters=kept | changed, bind=bind, **given)


def _changed(
    name: str, old: Parameter | FromOutcomes | float | None, change: float | str | ParameterChange
) -> Parameter | float:
    if isinstance(change, float):
        if isinstance(old, Parameter) and not old.bounds.lower <= change <= old.bounds.upper:
            raise ConfigError(
                f"{name!r} is fixed at {change:g}, outside its bounds, {old.bounds.lower:g} to "
                f"{old.bounds.upper:g}. Correct it, or build on a variant with wider bounds."
            )
        return change
    given: dict[str, Any]
    if isinstance(change, str):
        given = {"shared": change == "shared"}
    else:
        given = change.model_dump(exclude_unset=True)
    if isinstance(old, Parameter):
        return replace(old, **given)
    if not given.keys() & {"lower", "upper"}:
        raise ConfigError(
            f"{name!r} has no bounds, as it is not free in the base model. Give them, as in "
            f"`{name}: {{lower: 0, upper: 1}}`; null is no bound."
        )
    return Parameter(**given)
