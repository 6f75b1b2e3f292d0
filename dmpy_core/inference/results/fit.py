"""The result of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import trial_table
from dmpy_core.errors import ConfigError, FitError, listing
from dmpy_core.inference.hierarchy import covariate_matrix
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results import storage, summaries
from dmpy_core.inference.results.record import (
    GROUP_MOVES,
    SUBJECT_MOVES,
    FitRecord,
    SubjectDetails,
    present,
)
from dmpy_core.inference.results.summaries import ESTIMATES
from dmpy_core.inference.statistics.convergence import describe_troubled, diagnose
from dmpy_core.language.inputs import Trials
from dmpy_core.language.parameters import PRIOR_KINDS
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.simulation.simulate import simulate
from dmpy_core.support.status import Status, Verdict, worst

if TYPE_CHECKING:
    import xarray

_TRIAL_DRAWS, _CENTRAL_DRAWS = 1000, 255
_CHECKS = ("r_hat", "ess_bulk")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """The result of `dm.fit`: tables of estimates, the trial table, simulation and storage."""

    @property
    def traced(self) -> TracedModel:
        """The model as it was fitted, with its default priors filled in."""
        return self.space.traced

    @property
    def data(self) -> pd.DataFrame:
        """The fitted rows, a trial each."""
        return self.space.trials.frame

    @property
    def priors(self) -> pd.DataFrame:
        """The priors that this fit used, as `TracedModel.priors` lists them."""
        table, used = self.traced.priors, []
        for name, parameter in self.traced.parameters.items():
            kinds = ["group_mean"] if parameter.shared else ["group_mean", "group_sd"]
            kinds = kinds if self.settings.hierarchical else ["prior"]
            kinds += ["effect"] if name in self.settings.effects else []
            used += [kind in kinds and self.method != "mle" for kind in PRIOR_KINDS]
        return table[np.array(used, dtype=bool)].reset_index(drop=True)

    @property
    def method(self) -> str:
        """One of "mcmc", "vi", "mle", "map" and "em"."""
        return self.settings.method

    @property
    def level(self) -> str:
        """Either "individual" or "hierarchical"."""
        return self.settings.level

    @cached_property
    def kind(self) -> tuple:
        """Equal for fits of one model, with the same settings and the same coding of effects."""
        codings = [effects.coding for effects in self.space.effects.values()]
        return self.settings, self.traced.fingerprint(), codings

    @property
    def draws(self) -> np.ndarray:
        """(coordinates, subjects, draws), with the chains end to end."""
        size, subjects, chains, draws = self.positions.shape
        return self.positions.reshape(size, subjects, chains * draws)

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """A row per subject: `status` ("ok", "flagged" or "failed") and `message`."""
        own = [self.verdicts.get(i, self.group_verdict) for i in range(len(self.space.subjects))]
        rows = [(str(status), why) for status, why in (worst(v, self.group_verdict) for v in own)]
        return pd.DataFrame(rows, self.space.subjects, ["status", "message"]).reset_index()

    @property
    def usable(self) -> np.ndarray:
        """The positions of the subjects whose fit has not failed."""
        return np.flatnonzero(self.subjects.status != Status.FAILED)

    @property
    def status(self) -> Status:
        """The whole fit's: "failed" if no subject is usable, "ok" if all are, else "flagged"."""
        if not len(self.usable):
            return Status.FAILED
        return Status.OK if (self.subjects.status == Status.OK).all() else Status.FLAGGED

    @property
    def message(self) -> str:
        """What is wrong, or nothing."""
        if self.group_verdict.status != Status.OK or self.status == Status.OK:
            return self.group_verdict.message
        return describe_troubled(self.subjects)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """A row per subject, parameter and condition, on the natural scale, with 95% intervals."""
        space, count = self.space, len(self.space.quantities)
        numbers = np.full((len(ESTIMATES + _CHECKS), count, len(space.subjects)), np.nan)
        details = self.subject_details
        if details.covariance is not None:
            numbers[:-2] = summaries.summarise_points(space, self.draws[..., 0], details.covariance)
        elif space.size:
            for first in range(0, len(space.subjects), 64):
                part = np.s_[:, first : first + 64]
                numbers[:-2, *part] = summaries.summarise(space.natural(self.draws[part]))
        if details.convergence is not None:
            numbers[-2:] = details.convergence.T
        table = pd.DataFrame(
            {
                "model": self.traced.name,
                "level": self.level,
                "subject": space.subjects.repeat(count),
                "condition": [q.condition for q in space.quantities] * len(space.subjects),
                "parameter": [q.parameter for q in space.quantities] * len(space.subjects),
                **dict(zip(ESTIMATES + _CHECKS, numbers.mT.reshape(len(numbers), -1), strict=True)),
                "status": self.subjects.status.to_numpy().repeat(count),
            }
        )
        table["median"] = table.pop("median")  # last, for those who read columns by position
        if details.at_bound is not None:
            rows = [next(iter(quantity.weights)) for quantity in space.quantities]
            table["at_bound"] = details.at_bound[:, rows].ravel() > 0
        return table

    @cached_property
    def group_checks(self) -> np.ndarray:
        """R-hat and bulk ESS of the rows of `group`."""
        draws = np.array([quantity.draws for quantity in self.group_quantities])
        if self.method != "mcmc" or not len(draws):
            return np.full((2, len(draws)), np.nan)
        return diagnose(draws.reshape(len(draws), *self.positions.shape[2:]))

    @cached_property
    def group(self) -> pd.DataFrame:
        """Group means, spreads, effects and correlations. Empty for individual fits."""
        summarise = summaries.summarise_around if self.is_point else summaries.summarise
        # A doubt about one subject's own approximation is not one about the group.
        status = str(self.group_verdict.status)
        rows = [
            (self.traced.name, *quantity[:3], *summarise(quantity.draws), *checks, status)
            for quantity, checks in zip(self.group_quantities, self.group_checks.T, strict=True)
        ]
        columns = ["model", "parameter", "term", "scale", *ESTIMATES, *_CHECKS, "status"]
        table = pd.DataFrame(rows, columns=columns)
        table["median"] = table.pop("median")
        return table

    @cached_property
    def moves(self) -> pd.DataFrame:
        """How the default sampler's moves fared after warm-up, over all chains.

        There is a row per subject and move, then one per move of the group, whose `subject` is
        missing. `acceptance` is the share of `proposals` taken, and `divergences` a count.
        """
        by_subject, of_group = self.subject_details.move_counts, self.group_details.move_counts
        units = [] if by_subject is None else zip(self.space.subjects, by_subject, strict=True)
        tables = [(subject, SUBJECT_MOVES, counts) for subject, counts in units]
        tables += [] if of_group is None else [(None, GROUP_MOVES, of_group)]
        rows = [
            (subject, move, int(proposals), accepted / proposals, int(divergent))
            for subject, names, counts in tables
            for move, (proposals, accepted, divergent) in zip(names, counts, strict=False)
            if proposals
        ]
        columns = ["subject", "move", "proposals", "acceptance", "divergences"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def idata(self) -> "xarray.DataTree":
        """ArviZ's DataTree, with a variable per parameter and subjects as coordinates."""
        return storage.to_datatree(self)

    def spaced_draws(self, count: int) -> np.ndarray:
        """The positions of at most `count` draws, evenly spaced through the chains."""
        total = self.draws.shape[2]
        return np.linspace(0, total, min(count, total), endpoint=False).astype(int)

    def require_usable(self) -> None:
        """Raise `FitError` if the fit failed for every subject."""
        if self.status == Status.FAILED:
            raise FitError(f"The fit of {self.traced.name} failed. {self.message}")

    def trials(self, parameters: str = "subject") -> pd.DataFrame:
        """The trial table, averaged over the posterior, without subjects whose fit failed.

        With `parameters="group"`, every subject gets the group's typical values: the mean on the
        unbounded scale of a hierarchy, or else the median of the subjects' estimates.
        """
        if parameters not in ("subject", "group"):
            raise ConfigError(f"parameters is {parameters!r}. Use 'subject' or 'group'.")
        self.require_usable()
        usable, kept = self.usable, self.spaced_draws(_TRIAL_DRAWS)
        space = self.space if len(usable) == len(self.subjects) else self.space.select(usable)
        draws = self.draws[:, :, kept][:, usable]
        if parameters == "group":
            typical = np.median(draws.mean(axis=2), axis=1)[:, None, None]
            if self.hypers is not None:
                hypers = self.hypers.reshape(len(self.hypers), self.draws.shape[2])[:, kept]
                average = covariate_matrix(space).mean(axis=1, keepdims=True)
                typical = self.hierarchy.moments_at(hypers, average)[0]
            draws = np.repeat(typical, len(usable), axis=1)
        return trial_table(space.kernel, draws, space.trials.frame)

    def parameter_values(
        self, draw: int | None = None, design: pd.DataFrame | None = None
    ) -> pd.DataFrame | dict[str, np.ndarray]:
        """Each subject's central values, or one posterior draw, in the form that `simulate` takes.

        Those are a point fit's estimates, or else the posterior medians. Where these do not fit
        the data together, as when parameters trade off, the nearest draw that does is taken.
        The result has a row per subject, or with effects within subjects a value per row of
        `design`, which is the fitted data unless given.
        """
        space, total = self.space, self.draws.shape[2]
        if not (draw is None or (isinstance(draw, Integral) and -total <= int(draw) < total)):
            raise ConfigError(f"draw is {draw!r}. Give a whole number from 0 to {total - 1}.")
        if design is not None:
            self._refuse_failed(design)
        points = self._central_points if draw is None else self.draws[:, :, draw]
        if any(effects.within for effects in space.effects.values()):
            if design is None:
                return space.row_values(points)
            space, subjects = space.on(Trials.of(design), self.settings.effects)
            return space.row_values(points[:, subjects])
        return pd.DataFrame(space.natural(points).T, space.subjects, list(self.traced.parameters))

    @cached_property
    def _central_points(self) -> np.ndarray:
        if self.is_point or not self.space.size:
            return self.draws[:, :, 0]
        return summaries.central_points(self.space, self.draws, self.spaced_draws(_CENTRAL_DRAWS))

    def _refuse_failed(self, design: pd.DataFrame) -> None:
        failed = self.subjects.subject[self.subjects.status == Status.FAILED]
        if len(failed) and (column := find_column(map(str, design.columns), "subject")):
            failed = failed[failed.isin(design[column])]
        if len(failed):
            raise FitError(
                f"The fit of {self.traced.name} failed for subjects {listing(failed)}, so it has "
                "no values for them. Leave them out of the design, or use fit.simulate()."
            )

    def simulate(
        self,
        design: pd.DataFrame | None = None,
        task: Any = None,
        seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """New responses from `parameter_values`, without subjects whose fit failed.

        The design is the fitted data unless given. `options` are `dm.simulate`'s, such as `draw`.
        """
        self.require_usable()
        usable, fit = self.usable, self
        if len(usable) < len(self.subjects):
            fit = Fit(self.space.select(usable), self.settings, self.positions[:, usable])
        design = fit.data if design is None else design
        return simulate(self.traced, design, fit, task, seed, **options)

    @classmethod
    def join(cls, fits: Sequence["Fit"], space: ParameterSpace | None = None) -> "Fit":
        """Individual fits of one model to different subjects, as one.

        A `space` of the same subjects, in any order, replaces the fits' own model and data.
        """
        if not fits:
            raise FitError("There are no fits to join.")
        first = fits[0]
        if len(fits) == 1 and space is None:
            return first
        is_mixed = space is None and any(each.kind != first.kind for each in fits[1:])
        subjects = pd.Index([subject for each in fits for subject in each.space.subjects])
        if is_mixed or first.settings.hierarchical or subjects.has_duplicates:
            raise FitError(
                "Only individual fits of one model, with the same settings and different "
                "subjects, can be joined. Fit each batch with fit(model, data, subjects=[...])."
            )
        space = space or ParameterSpace.join([each.space for each in fits])
        order = subjects.get_indexer(space.subjects)
        verdicts = [f.verdicts.get(i, Verdict()) for f in fits for i in range(len(f.subjects))]
        details = [present(each.subject_details) for each in fits]
        common = set(details[0]).intersection(*details)
        return replace(
            first,
            space=space,
            positions=np.concatenate([each.positions for each in fits], axis=1).take(order, axis=1),
            verdicts={i: verdicts[source] for i, source in enumerate(order)},
            subject_details=SubjectDetails(
                **{name: np.concatenate([own[name] for own in details])[order] for name in common}
            ),
        )

    def save(self, path: str | Path) -> None:
        """Write a netCDF file that ArviZ opens and `dm.load` reads back whole."""
        storage.save(self, Path(path))

    def __repr__(self) -> str:
        count, trials = len(self.subjects), int(self.space.scored_counts.sum())
        lines = [
            f"Fit of {self.traced.name}: {self.level} {self.method}, "
            f"{count} {'subject' if count == 1 else 'subjects'}, {trials:,} scored trials",
            f"Status: {self.status}. {self.message}".strip(),
        ]
        if self.summary.ibic is not None:
            lines.append(f"Integrated BIC: {self.summary.ibic:.1f}")
        if not self.space.size:
            lines.append("No free parameters.")
        elif self.hypers is not None or len(self.usable):
            table = self._overview().replace("", np.nan).dropna(axis=1, how="all")
            if "ess_bulk" in table:
                table["ess_bulk"] = table.ess_bulk.map("{:.0f}".format)
            lines.append(table.to_string(index=False, na_rep="", float_format="{:.4g}".format))
        for name, rows in self.priors.groupby("parameter", sort=False):
            lines.append(f"Priors of {name}: " + "; ".join(rows.kind + " " + rows.distribution))
        return "\n".join(lines)

    def _overview(self) -> pd.DataFrame:
        """The group level, one subject's estimates, or the spread of several subjects'."""
        if self.hypers is not None:
            return self.group.drop(columns=["model", "status"])
        usable = self.parameters[self.parameters.status != Status.FAILED]
        if len(self.usable) == 1:
            return usable[["parameter", "condition", *ESTIMATES, *_CHECKS]]
        spread = usable.groupby(["parameter", "condition"], sort=False).estimate.describe()
        return spread.rename(columns={"50%": "median"}).loc[:, "min":"max"].reset_index()


def load(path: str | Path) -> Fit:
    """Read a stored fit, with its model and data. No code is run, and none is needed."""
    return Fit(**vars(storage.read(path)))
