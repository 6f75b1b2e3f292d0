"""The comparison subject by subject, with each subject's fit against chance."""

from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.comparison.chance import ABOVE_CHANCE, over_chance
from dmpy_core.comparison.matching import Candidates, Lineup, line_up
from dmpy_core.comparison.stored_score import Score
from dmpy_core.language.likelihoods import family_named


def compare_subjects(fits: Candidates, *, cores: int | None = None, **options: Any) -> pd.DataFrame:
    """The comparison by subject, for the arguments that `dm.compare` takes.

    Returns
    -------
    DataFrame
        A row per model, level and subject. `difference` is the log score less that of the subject's
        best model, and `over_chance` the penalised log-likelihood less `chance`. Subjects left out
        of the comparison have no `rank`.
    """
    parts = [part for each in line_up(fits, cores, options, True) for part in _tables(each)]
    table = pd.concat(parts, ignore_index=True)
    last = ["status", "message"]
    table = table[[*table.columns.drop(last), *last]]
    counts = ("rank", "pareto_k_high", "pareto_k_remedied", "n_held_out")
    flags = ("above_chance", "refitted")
    kinds = dict.fromkeys(counts, "Int64") | dict.fromkeys(flags, "boolean")
    return table.astype({name: kind for name, kind in kinds.items() if name in table})


def _tables(lineup: Lineup) -> list[pd.DataFrame]:
    # (subjects, models) and (subjects), for those that are ranked.
    scores, chance = pd.DataFrame(), pd.Series(dtype=float)
    if lineup.ranked:
        first = next(iter(lineup.ranked.values()))
        chance = pd.Series(lineup.chance, first.subjects.subject.astype(str))
        scores = pd.DataFrame(lineup.by_subject(first.criterion), chance.index, list(lineup.ranked))
    gaps = scores.sub(scores.max(axis=1), axis=0)
    ranks = gaps.round(8).rank(axis=1, method="min", ascending=False)
    tables = []
    for name, each in lineup.given.items():
        table = each.subjects.set_index(each.subjects.subject.astype(str).rename(None))
        own = table.get("chance", np.nan)
        added = {"difference": gaps.get(name, np.nan), "rank": ranks.get(name, np.nan)}
        added["chance"] = chance.reindex(table.index).fillna(own) if name in scores else own
        table = table.assign(**added)
        table.insert(0, "level", lineup.level)
        table.insert(0, "model", name)
        tables.append(table.assign(**_against_chance(table, each)))
    return tables


def _against_chance(table: pd.DataFrame, each: Score) -> dict[str, pd.Series]:
    gain = over_chance(table, table.chance)
    is_discrete = all(family_named(name).is_discrete for name in each.responses.values())
    return {
        "over_chance": gain,
        "pseudo_r2": (-gain / table.chance).where(is_discrete & (table.chance < 0)),
        "above_chance": (gain > ABOVE_CHANCE).astype("boolean").mask(gain.isna()),
    }
