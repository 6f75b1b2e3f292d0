"""From the files' names and codes to ours: missing codes, `columns` and `recode`."""

import json
import re
from collections import Counter

import numpy as np
import pandas as pd
from natsort import natsorted

from dmpy_core.data import values
from dmpy_core.data.columns import find_column, fold, require_column
from dmpy_core.data.notes import Notes, place
from dmpy_core.data.roles import BLOCK_KEYS, LINE, ROLES, SOURCE, column_map
from dmpy_core.data.settings import DataSettings, Value
from dmpy_core.data.values import show, token, tokens
from dmpy_core.errors import DataError, listing


def typed_table(
    table: pd.DataFrame, settings: DataSettings, roles: dict[str, str], labels: tuple[str, ...] = ()
) -> pd.DataFrame:
    """Turn columns of text into numbers and NaN, where they hold those.

    The subject's column and the columns in `labels` stay text.
    """
    counters = {fold(roles[key]) for key in (*BLOCK_KEYS, "trial") if key in roles}
    if settings.join and settings.join.by:
        counters.add(fold(settings.join.by))
    source_of = {fold(k): fold(v) for k, v in (column_map(settings) | roles).items() if v}
    # A spelling of "missing" that `recode` lists is a real value in that column.
    recoded = {
        source_of.get(fold(name), fold(name)): set(map(fold, codes)) - {"null", ""}
        for name, codes in settings.recode.items()
    }
    columns = {}
    for name, column in table.items():
        if name in (SOURCE, LINE):
            columns[name] = column
        elif name == roles.get("subject") or name in labels:
            columns[name] = values.as_ids(column)
        else:
            if codes := _missing_codes(settings, name, counters):
                column = column.mask(values.matches(column, codes))
            meant = recoded.get(fold(name), set())
            if name == roles.get("choice") and "none" not in meant:
                column = column.mask(column == "None")  # PsychoPy, when no key was pressed
            if fold(name) in map(fold, settings.labels):
                columns[name] = column.mask(column.str.lower().isin(values.MISSING - meant))
                continue
            columns[name] = values.typed(column, meant)
            if settings.decimal is None and SOURCE in table and columns[name].dtype == float:
                _refuse_merged_labels(column, table[SOURCE])
    return pd.DataFrame(columns, index=table.index)


def _refuse_merged_labels(column: pd.Series, files: pd.Series) -> None:
    """Refuse to read 1,2 and 1,20 as one number, unless files just differ in their decimals."""
    texts = column.dropna().unique().tolist()
    if len(texts) > 500 or not values.confusable(texts):
        return
    for file, own in column.dropna().groupby(files, sort=False):
        written = own.unique().tolist()
        decimals = {text.partition(".")[2] for text in written} - {""}
        is_padded = any(re.fullmatch("[1-9][0-9]?0", each) for each in decimals)
        if is_padded and len(set(map(len, decimals))) > 1:
            one, other = values.confusable(written) or values.confusable(texts)
            raise DataError(
                f"{column.name} has both {one} and {other} (with a point or a comma; see {file}), "
                "which as numbers would be one value. If they are labels, such as pairs of "
                f"stimuli, put `labels: [{column.name}]` under `data:`. If they are numbers, give "
                'their decimal mark there, with `decimal: ","` or `decimal: "."`.'
            )


def _missing_codes(settings: DataSettings, name: object, counters: set[str]) -> list[Value]:
    """The config's codes for a missing value in this column. A plain list spares the counters."""
    if isinstance(settings.missing, dict):
        return [v for key, vs in settings.missing.items() if fold(key) == fold(name) for v in vs]
    return [] if fold(name) in counters else settings.missing


def rename_columns(table: pd.DataFrame, roles: dict[str, str]) -> pd.DataFrame:
    """Give the columns in `roles` our names, and put them first.

    Another column that has one of those names becomes `<name>_in_file`.
    """
    ours = [*(role for role in ROLES if role in roles), *(n for n in roles if n not in ROLES)]
    columns = {name: table[roles[name]] for name in ours}
    reserved = {*map(fold, ours), *ROLES}
    for name in table:
        if name not in roles.values() and name not in (SOURCE, LINE):
            columns[f"{name}_in_file" if fold(name) in reserved else name] = table[name]
    columns["subject"] = values.as_ids(columns["subject"])
    return pd.DataFrame(columns | {name: table[name] for name in (SOURCE, LINE) if name in table})


def apply_recodes(
    table: pd.DataFrame, settings: DataSettings, roles: dict[str, str], notes: Notes
) -> tuple[pd.DataFrame, dict[str, dict[str, Value]]]:
    """The recoded table, and per column what each value that occurs became."""
    result, lost = table.copy(), []
    understood: dict[str, dict[str, Value]] = {}
    for name, mapping in settings.recode.items():
        renamed = [ours for ours, theirs in roles.items() if fold(theirs) == fold(name)]
        if renamed and find_column(table, name) is None:
            raise DataError(
                f"`data.recode` names {name}, which by then is called {renamed[0]}. "
                f"Write `{renamed[0]}:` in its place."
            )
        column = require_column([c for c in table if c != LINE], name, "`data.recode`")
        codes, levels = pd.factorize(table[column], use_na_sentinel=False)
        old = levels.tolist()
        new = _new_values(table, column, old, codes, mapping)
        result[column] = _as_column(new, column).take(codes).set_axis(table.index)
        understood[column] = {}
        for code, (before, after) in enumerate(zip(old, new, strict=True)):
            if pd.notna(before) or after is not None:
                understood[column][show(before)] = after
            if pd.notna(before) and after is None:
                lost.append((column, show(before), codes == code))
    for column, label, rows in lost:
        if column != "choice" and "choice" in result:
            rows = rows & result["choice"].notna().to_numpy()  # a missed trial needs no more notes
        notes.count("recoded_missing", result, rows, f"have {column} {label}, recoded as missing.")
    return result, understood


def _new_values(
    table: pd.DataFrame, column: str, old: list, codes: np.ndarray, mapping: dict[str, Value]
) -> list[Value]:
    """Look each value up as it is spelt, then by its meaning, then among YAML's booleans."""
    lookup: dict[object, Value] = {None: None}
    lookup |= {
        each: new for key, new in mapping.items() for each in tokens(key) if each is not None
    }
    lookup |= {token(k): new for k, new in mapping.items() if token(k) is not None or k == "null"}
    spelt = {fold(key): new for key, new in mapping.items() if token(key) is None} | mapping
    # Labels that are one number, such as subjects 1 and 001, must each be listed as spelt.
    texts = [level for level in old if isinstance(level, str) and values.is_number(level)]
    if column == "subject" or values.confusable(texts):
        alike: Counter[object] = Counter(map(token, texts))
        lookup = {each: new for each, new in lookup.items() if alike[each] < 2}
    new, left_out = [], {}
    for position, level in enumerate(old):
        if level in spelt:
            new.append(spelt[level])
        elif isinstance(level, str) and token(level) is None and fold(level) in spelt:
            new.append(spelt[fold(level)])
        elif token(level) in lookup:
            new.append(lookup[token(level)])
        else:
            left_out[show(level)] = position
    if left_out:
        raise DataError(_left_out(table, column, left_out, codes, mapping))
    return new


def _left_out(
    table: pd.DataFrame,
    column: str,
    unlisted: dict[str, int],
    codes: np.ndarray,
    mapping: dict[str, Value],
) -> str:
    """The message for the values that a mapping lacks, with the whole mapping to paste."""
    lines = [f"`data.recode.{column}` leaves out {listing(natsorted(unlisted))}."]
    for label in natsorted(unlisted)[:5]:
        rows = codes == unlisted[label]
        counts = table["subject"][rows].value_counts(sort=False)
        subjects = listing((f"{subject} ({n})" for subject, n in counts.items()), 20)
        lines.append(f"  {label} is first at {place(table, rows.argmax())}. Trials: {subjects}.")
    if len(unlisted) > 50:
        return "\n".join([*lines, "`recode` is for codes; transform measurements in `prepare`."])
    complete = mapping | dict.fromkeys(natsorted(unlisted))
    entries = ", ".join(f"{_yaml_key(key)}: {json.dumps(new)}" for key, new in complete.items())
    are_misses = all(fold(value) in values.MISSING_AMONG_NUMBERS for value in unlisted)
    advice = "" if are_misses else ", and replace each new null that is not a missing value"
    return "\n".join(
        [*lines, f"Paste this under `data:`{advice}:", "  recode:", f"    {column}: {{{entries}}}"]
    )


def _yaml_key(key: str) -> str:
    """Quoted, unless YAML is sure to read it back unchanged."""
    plain = key in ("null", "true", "false") or (values.is_number(key) and show(token(key)) == key)
    return key if plain else json.dumps(key, ensure_ascii=False)


def _as_column(cells: list[Value], name: str) -> pd.Series:
    if name == "subject" or any(isinstance(value, str) for value in cells):
        text = values.as_text(pd.Series(cells, dtype=object))
        filled = text.dropna()
        are_numbers = filled.map(values.is_number).all() and not values.confusable(filled)
        return values.typed(text) if are_numbers and name != "subject" else text
    return values.whole_if_possible(pd.Series(cells, dtype="float64"))
