"""From the config's `models` to traced models, each with the settings of its fits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmpy_core import models as built_in
from dmpy_core.errors import ConfigError, DataError, DmpyError, did_you_mean, listing, require_known
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import (
    Parameter,
    by_element,
    elements_of_vector,
    with_elements,
)
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.config import Coding, Config, ModelEntry, ParameterChange, Span
from dmpy_core.study.stored_fits import at_level
from dmpy_core.support.user_code import load_object


@dataclass(frozen=True)
class Candidate:
    """A model that has passed every check. `settings` and `spaces` are by level, highest first."""

    traced: TracedModel
    settings: Mapping[str, Settings]
    spaces: Mapping[str, ParameterSpace]

    @property
    def space(self) -> ParameterSpace:
        """The highest level's parameters, with the trials."""
        return next(iter(self.spaces.values()))

    @property
    def effects(self) -> dict[str, str]:
        """The model's formulas, by parameter. The highest level has them all."""
        return next(iter(self.settings.values())).effects


@contextmanager
def blaming(key: str, more: str = "") -> Iterator[None]:
    """Put the config's `key`, and `more` words, in front of an error's message."""
    try:
        yield
    except DmpyError as error:
        raise type(error)(f"`{key}`{more}: {error}") from error


def declare_models(config: Config) -> dict[str, Model]:
    """Each entry of `models`, under its name in the config."""
    declared = {}
    for name in config.models:
        with blaming(f"models.{name}"):
            lineage = _lineage(config, name)
            model = _with_coding(_load(lineage[0].base), config.coding, may_widen=False)
            for entry in lineage:
                model = _with_coding(_variant(model, entry), entry.coding, may_widen=True)
            if model.reset_on is None and config.reset_on is not None and model.states:
                model = model.replace(reset_on=config.reset_on)
            declared[name] = model.replace(name=name, options=model.options or config.options)
    return declared


def _with_coding(model: Model, coding: Coding, may_widen: bool) -> Model:
    """The study's coding may only narrow a model's own. That of its entry may also widen it."""
    codings = dict(model.coding)
    for name, each in coding.items():
        values = (each.lower, each.upper) if isinstance(each, Span) else set(each)
        own = codings.get(name, values)
        if may_widen or min(own) <= min(values) <= max(values) <= max(own):
            codings[name] = values
    return model.replace(coding=codings)


def check_candidates(
    config: Config,
    models: Mapping[str, Model],
    meet_data: Callable[[Model], tuple[TracedModel, Trials]],
) -> dict[str, Candidate]:
    """Trace each model with `meet_data`, and make every check that needs no fitting."""
    traced, trials = {}, {}
    for name, model in models.items():
        with blaming(f"models.{name}"):
            traced[name], trials[name] = meet_data(model)
    free = dict.fromkeys(
        parameter for each in traced.values() for parameter in [*each.parameters, *each.vectors]
    )
    named = {"effects": set(config.effects)}
    if config.recovery:
        named["recovery"] = {*config.recovery.values, *config.recovery.group_values}
    for key, parameters in named.items():
        require_known(parameters, free, f"`{key}` names", "the models' free parameters")
    candidates = {}
    for name, each in traced.items():
        with blaming(f"models.{name}"):
            candidates[name] = _candidate(config, each, trials[name])
    _check_comparable(candidates)
    return candidates


def _check_comparable(candidates: Mapping[str, Candidate]) -> None:
    (first, one), *others = ((name, each.space) for name, each in candidates.items())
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
    own: dict[str, str | None] = {}
    for entry in _lineage(config, traced.name):  # to fix a parameter drops its inherited formula
        own = {n: f for n, f in own.items() if not isinstance(entry.parameters.get(n), float)}
        own |= entry.effects
    own, common = (by_element(each, traced.vectors) for each in (own, config.effects))
    formulas = {name: text for name, text in common.items() if name in traced.parameters}
    effects = {name: text for name, text in (formulas | own).items() if text is not None}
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


def _lineage(config: Config, name: str) -> list[ModelEntry]:
    """The entries that this one builds on, then itself. A bare name is a built-in model first."""
    entries: dict[str, ModelEntry] = {}
    while name not in entries:
        given = config.models[name]
        entry = entries[name] = ModelEntry(base=given) if isinstance(given, str) else given
        is_built_in = isinstance(given, str) and given in built_in.catalogue()
        if is_built_in or entry.base == name or entry.base not in config.models:
            return list(reversed(entries.values()))
        name = entry.base
    raise ConfigError(f"{listing(entries)} build on each other. Give one a model as `base`.")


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
    for name in model.vectors.keys() & model.parameters.keys():
        known |= by_element({name: elements_of_vector(known[name])}, model.vectors)
    # A parameter may be new if `bind` puts it in an argument's place.
    named = entry.parameters.keys() - entry.bind.values()
    require_known(named, known, "`parameters` names", f"the parameters of {entry.base}")
    changed = {name: _changed(name, known.get(name), x) for name, x in entry.parameters.items()}
    given = entry.model_dump(include={"options", "reset_on", "as_written"}, exclude_none=True)
    bind = {**model.bind, **entry.bind}
    # Binding alpha_neg to alpha_pos leaves no use for alpha_neg.
    unused = {model.bind.get(argument, argument) for argument in entry.bind} - set(bind.values())
    kept = {name: each for name, each in model.parameters.items() if name not in unused}
    return replace(model, parameters=kept | with_elements(kept, changed), bind=bind, **given)


def _changed(name: str, old: object, change: float | str | ParameterChange) -> Parameter | float:
    if isinstance(change, float):
        if isinstance(old, Parameter) and not old.bounds.lower <= change <= old.bounds.upper:
            raise ConfigError(
                f"{name!r} is fixed at {change:g}, outside its bounds, {old.bounds.lower:g} to "
                f"{old.bounds.upper:g}. Correct it, or build on a variant with wider bounds."
            )
        return change
    given: Any = {"shared": change == "shared"} if isinstance(change, str) else change
    if isinstance(old, Parameter):
        return replace(old, **given)
    if not given.keys() & {"lower", "upper"}:
        raise ConfigError(
            f"{name!r} has no bounds, as it is not free in the base model. Give them, as in "
            f"`{name}: {{lower: 0, upper: 1}}`; null is no bound."
        )
    return Parameter(**given)
