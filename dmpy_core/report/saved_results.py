"""The files of a results folder, each read when the report first needs it."""

import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from dmpy_core.comparison.ranking import deciding_level
from dmpy_core.data.saving import unguarded
from dmpy_core.inference.results.fit import Fit, load
from dmpy_core.plots.canvas import model_colours
from dmpy_core.support.status import Status

_TEXT = (
    *("model", "fitted", "subject", "session", "run", "condition", "parameter", "other", "term"),
    *("group", "statistic", "response", "measure", "regressor", "event", "message", "reason"),
    *("file", "column", "source", "coding", "step", "status", "level"),
)


def read_table(path: Path, **options: Any) -> pd.DataFrame:
    """Read a result's TSV file, with labels as text: a subject may be called 01, or NA.

    `options` go to `pandas.read_csv`.
    """
    table = pd.read_csv(
        path, sep="\t", dtype=dict.fromkeys(_TEXT, "str"), keep_default_na=False,
        na_values=["n/a"], low_memory=False, **options,
    )  # fmt: skip
    return unguarded(table).fillna({name: "" for name in _TEXT if name in table})


def rows_where(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows whose columns have these values; none if the table lacks one of the columns."""
    for name, value in values.items():
        table = table[table[name] == value] if name in table else table[:0]
    return table


class Results:
    """A study's results in `folder`, and what the report's sections all need to know of them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config_text = (folder / "config.yaml").read_text(encoding="utf-8")
        self.config: dict[str, Any] = defaultdict(lambda: None, yaml.safe_load(self.config_text))
        self.models: dict[str, Any] = self.json("models.json")
        self.provenance: dict[str, Any] = self.json("provenance.json")
        self.has_data = self.config["data"] is not None
        self.colours = model_colours(self.models)
        self._tables: dict[str, pd.DataFrame] = {}

    def json(self, name: str) -> Any:
        """The content of the JSON file at this path within the folder."""
        return json.loads((self.folder / name).read_bytes())

    def table(self, name: str) -> pd.DataFrame:
        """The TSV file at this path within the folder; an empty table if the study made none."""
        if name not in self._tables:
            path = self.folder / name
            self._tables[name] = read_table(path) if path.exists() else pd.DataFrame()
        return self._tables[name]

    def usable(self, name: str, **values: Any) -> pd.DataFrame:
        """The rows of the table `name` that have these values, without those that failed."""
        rows = rows_where(self.table(name), **values)
        return rows[rows.status != Status.FAILED] if len(rows) else rows

    def effects(self, model: str) -> list[tuple[str, str]]:
        """Each parameter of the model that has effects at some level, with its formula."""
        fits = self.models[model]["fits"].values()
        return sorted({pair for each in fits for pair in each["effects"].items()})

    def fit(self, model: str, level: str) -> Fit | None:
        """The model's stored fit at this level, or None if there is none."""
        path = self.folder / f"fits/{model}/{level}.nc"
        return load(path) if path.exists() else None

    @cached_property
    def data(self) -> pd.DataFrame:
        """The table of trials, as it was prepared for fitting."""
        return pd.read_parquet(self.folder / "data/trials.parquet")

    @cached_property
    def checks(self) -> pd.DataFrame:
        """Every model's predictive checks in one table."""
        tables = [self.table(f"checks/{name}.tsv") for name in self.models]
        return pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The rows of the comparison that have a rank."""
        table = self.table("comparison.tsv")
        return table[table["rank"].notna()] if len(table) else table

    @cached_property
    def is_at_chance(self) -> bool:
        """Whether models were ranked, but none is named best, since none beats chance."""
        return self.has_data and len(self.ranked) > 0 and not self.json("best.json")["model"]

    @cached_property
    def best(self) -> str | None:
        """The model that the others are held against: the best, or else the first in rank."""
        first = self.deciding.model.iloc[0] if len(self.deciding) else None
        return first if self.is_at_chance or not first else self.json("best.json")["model"]

    @cached_property
    def deciding(self) -> pd.DataFrame:
        """The ranked rows of the level that `best_model` goes by, first rank first."""
        return deciding_level(self.ranked).sort_values("rank") if len(self.ranked) else self.ranked

    @cached_property
    def leading(self) -> list[str]:
        """Every model: the best, then the others by rank, then those with none."""
        ranked = [self.best, *self.deciding.model] if self.best else []
        return list(dict.fromkeys([*ranked, *self.models]))

    @cached_property
    def used_levels(self) -> dict[str, str]:
        """For each model with a usable fit, the level behind its trial table."""
        used = rows_where(self.table("fits.tsv"), used=True)
        return {row["model"]: row["level"] for row in used.to_dict("records")}

    @cached_property
    def featured(self) -> str | None:
        """The model shown in detail: the best, or else the first with a usable fit."""
        return next((name for name in self.leading if name in self.used_levels), None)

    @cached_property
    def featured_fit(self) -> Fit | None:
        """The fit behind the trial table of the `featured` model."""
        return self.fit(self.featured, self.used_levels[self.featured]) if self.featured else None

    @cached_property
    def best_by_subject(self) -> pd.DataFrame:
        """The best model's row for each compared subject."""
        if not self.best:
            return pd.DataFrame()
        level = self.deciding.level.iloc[0]
        rows = rows_where(self.table("comparison/subjects.tsv"), model=self.best, level=level)
        return rows[rows["rank"].notna()]

    @cached_property
    def regressor_models(self) -> list[str]:
        """The models whose regressors were written, the best first."""
        folder = self.folder / "regressors"
        return [name for name in self.leading if (folder / name / "regressors.json").exists()]
