"""The results of recovery, and their summaries."""

from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError
from dmpy_core.support.status import Status

SIZE = ["subjects", "trials"]
_STUDY = ["model", *SIZE, "replicate"]
_QUANTITY = ["unit", "parameter", "condition", "term", "scale"]
_ESTIMATES = [*_STUDY, "subject", *_QUANTITY, "true", "estimate", "sd", "lower", "upper"]
_SELECTIONS = [*_STUDY, "fitted", "criterion", "value", "rank", "picked", "subjects_won"]
_TEXTS = {"model", "subject", *_QUANTITY, "fitted", "criterion", "status", "message"}
_TYPES = {"subjects": int, "trials": int, "replicate": int, "picked": bool}
_FEWEST_FOR_CORRELATION = 3


def _typed(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A table with these columns, of the same types whether computed or read from a file."""
    table = table.reindex(columns=[*columns, "status", "message"]).reset_index(drop=True)
    for name in table:
        if name in _TEXTS:
            table[name] = table[name].astype(object).fillna("").astype(str)
        else:
            table[name] = pd.to_numeric(table[name]).astype(_TYPES.get(name, float))
    return table


class Recovery:
    """`estimates` and `selections` hold each simulated study's results; the rest summarises them.

    Both tables of separate jobs can be saved, concatenated and given to this class again.
    """

    def __init__(self, estimates: pd.DataFrame, selections: pd.DataFrame) -> None:
        self.estimates = _typed(estimates, _ESTIMATES)
        self.selections = _typed(selections, _SELECTIONS)

    @classmethod
    def join(cls, parts: Iterable["Recovery"]) -> "Recovery":
        """The results of several jobs, as one."""
        tables = zip(*((part.estimates, part.selections) for part in parts), strict=True)
        return cls(*map(pd.concat, tables))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Correlation, bias and coverage for each model, study size and quantity."""
        keys = ["model", *SIZE, *_QUANTITY]
        rows = [
            dict(zip(keys, key, strict=True)) | _accuracy(part)
            for key, part in self.estimates.groupby(keys, sort=False)
        ]
        return pd.DataFrame(rows, columns=[*keys, *_accuracy(self.estimates[:0])])

    @cached_property
    def trade_offs(self) -> pd.DataFrame:
        """Rank correlations between subjects' values of each pair of parameters."""
        kept = self.estimates[self.estimates.status != Status.FAILED].query("unit == 'subject'")
        label = kept.parameter.where(kept.condition == "", kept.parameter + ": " + kept.condition)
        kept = kept.assign(label=label, error=kept.estimate - kept["true"])
        pairs = {
            "errors": ("error", "error"),
            "estimates": ("estimate", "estimate"),
            "true_values": ("true", "true"),
            "true_with_estimate": ("true", "estimate"),
        }
        rows = []
        for key, part in kept.groupby(["model", *SIZE], sort=False):
            wide = part.pivot(index=["replicate", "subject"], columns="label")
            study = wide.index.get_level_values("replicate").to_numpy()
            for first, second in product(part.label.unique(), repeat=2):
                found = [
                    _correlation(wide[a, first], wide[b, second], study, "spearman")
                    for a, b in pairs.values()
                ]
                rows.append((*key, first, second, *found))
        return pd.DataFrame(rows, columns=["model", *SIZE, "parameter", "other", *pairs])

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """How often each model is picked for each model's data, for studies and for subjects."""
        table = self.selections
        table = table.assign(failed=table.status == Status.FAILED, first=table["rank"] == 1)
        counts = table.groupby([*SIZE, "model", "fitted"], sort=False).agg(
            studies=("picked", "size"),
            picked=("picked", "sum"),
            won=("subjects_won", "sum"),
            ranked_first=("first", "mean"),
            failed=("failed", "sum"),
        )
        counts = counts.reset_index()
        whole = counts.assign(unit="study", count=counts.picked, total=counts.studies)
        each = counts.assign(
            unit="subject", count=counts.won, total=counts.studies * counts.subjects
        )
        table = pd.concat([whole, each], ignore_index=True)
        decided = table.groupby(["unit", *SIZE, "model"])["count"].transform("sum")
        table["undecided"] = (table.total - decided).round()
        table["confusion"] = table["count"] / table.total
        picked = table.groupby(["unit", *SIZE, "fitted"]).confusion.transform("sum")
        table["inversion"] = table.confusion / picked.where(picked > 0)
        numbers = ["count", "total", "confusion", "inversion", "undecided", "failed"]
        table["ranked_first"] = table.ranked_first.where(table.unit == "study", table.confusion)
        return table[["unit", *SIZE, "model", "fitted", *numbers, "ranked_first"]]

    def matrix(self, kind: str = "confusion", unit: str = "study") -> pd.DataFrame:
        """The confusion matrix, with a row for each generating model and study size.

        Parameters
        ----------
        kind
            "confusion" is the probability of the model picked, given the generating one.
            "inversion" is that of the generating model, given the one picked.
        unit
            Whether a model is picked for each "study", or for each "subject".
        """
        if kind not in ("confusion", "inversion") or unit not in ("study", "subject"):
            raise ConfigError(
                f"kind is {kind!r} and unit is {unit!r}. Give 'confusion' or 'inversion', and "
                "'study' or 'subject'."
            )
        rows = self.confusion[self.confusion.unit == unit]
        wide = rows.pivot(index=[*SIZE, "model"], columns="fitted", values=kind)
        order = pd.MultiIndex.from_frame(rows[[*SIZE, "model"]].drop_duplicates())
        return wide.reindex(index=order, columns=rows.fitted.unique())

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Each fit that failed, with the reason. `subject` is empty where a whole study's did."""
        own = self.estimates[self.estimates.status == Status.FAILED].query("unit == 'subject'")
        count = own.groupby(_STUDY).subject.transform("nunique")
        own = own.assign(fitted=own.model, subject=own.subject.where(count < own.subjects, ""))
        others = self.selections[self.selections.status == Status.FAILED].assign(subject="")
        keys = [*_STUDY, "fitted", "subject"]
        table = pd.concat([own, others])[[*keys, "message"]]
        return table.drop_duplicates(keys, ignore_index=True)

    def __repr__(self) -> str:
        parts = []
        if len(self.estimates):
            shown = self.parameters.drop(columns=["rank_correlation", "flagged", "no_interval"])
            parts.append(shown.to_string(index=False, float_format="{:.3g}".format, na_rep=""))
        if len(self.selections):
            parts += ["Share picked:", self.matrix().to_string(float_format="{:.2f}".format)]
        return "\n".join([*parts, f"Failed fits: {len(self.failures)}"])


def _accuracy(rows: pd.DataFrame) -> dict[str, Any]:
    kept = rows[rows.status != Status.FAILED]
    true, error = kept["true"], kept.estimate - kept["true"]
    study = kept.replicate.to_numpy()
    is_contrast = not rows.term.str.fullmatch(r"|mean|sd|sd\(.*").all()
    return {
        "n": len(kept),
        "failed": len(rows) - len(kept),
        "flagged": (kept.status == Status.FLAGGED).sum(),
        "no_interval": (kept.lower.isna() | kept.upper.isna()).sum(),
        "correlation": _correlation(true, kept.estimate, study),
        "rank_correlation": _correlation(true, kept.estimate, study, "spearman"),
        "bias": error.mean(),
        "rmse": np.sqrt((error**2).mean()),
        "coverage": ((kept.lower <= true) & (true <= kept.upper)).mean(),
        "excludes_zero": ((kept.lower > 0) | (kept.upper < 0)).mean() if is_contrast else np.nan,
    }


def _correlation(x: pd.Series, y: pd.Series, study: np.ndarray, method: Any = "pearson") -> float:
    """The mean of the studies' own correlations, or one over all if each has too few values.

    Pooling would count differences between the studies' group means as recovery of subjects.
    """
    pairs = pd.DataFrame({"x": x.to_numpy(float), "y": y.to_numpy(float), "study": study}).dropna()
    if not (pairs.study.value_counts() >= _FEWEST_FOR_CORRELATION).any():
        pairs = pairs.assign(study=0)
    studies = [part[["x", "y"]] for _, part in pairs.groupby("study")]
    found = [part.corr(method, _FEWEST_FOR_CORRELATION).loc["x", "y"] for part in studies]
    return float(pd.Series(found, dtype=float).mean())
