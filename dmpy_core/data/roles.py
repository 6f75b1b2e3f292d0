"""Which of a file's columns is the subject, the choice and so on."""

from collections.abc import Iterable

from dmpy_core.data.columns import find_column, fold, require_column
from dmpy_core.data.settings import DataSettings
from dmpy_core.errors import DataError, listing

RUN_KEYS = ("subject", "session", "run")
BLOCK_KEYS = (*RUN_KEYS, "block")
ROLES = (*BLOCK_KEYS, "trial", "choice", "outcome", "scored")
SOURCE = "source_file"
LINE = "_source_line"  # kept while reading, for messages
ROW_ORDER = "row_order"  # vouches for the order of rows, whatever other columns suggest
GAP = "left_out_before"  # "session", "run" or "trials", on the row that follows what was left out

_OTHER_NAMES = {
    "subject": (
        *("subjID", "subjectID", "subject_id", "subject id", "subject_nr", "subj", "sub"),
        "subj_idx",
        *("participant", "participantID", "participant_id", "participant id"),
    ),
    "trial": ("trialNum", "trial_num", "trialNumber", "trial_number", "trial number"),
}


def column_map(settings: DataSettings) -> dict[str, str | None]:
    """The setting `columns`, with our own names in lower case."""
    return {fold(k) if fold(k) in ROLES else k: v for k, v in settings.columns.items()}


def find_roles(columns: Iterable[str], settings: DataSettings, is_bids: bool) -> dict[str, str]:
    """Our name -> the data's column, for each name that is mapped or standard and can be found."""
    columns = list(columns)
    given = column_map(settings)
    found = {ours: theirs and find_column(columns, theirs) for ours, theirs in given.items()}
    free = [column for column in columns if column not in found.values()]
    for role in ROLES:
        if role not in given:
            found[role] = find_column(free, role) or _by_other_name(free, role)
    # A column can serve twice: `block: run` leaves the run what it was.
    for role in RUN_KEYS:
        if role not in given and not found[role] and find_column(columns, role) == found["block"]:
            found[role] = found["block"]
    # Only in DMpy's layout is Response known to be the choice; elsewhere it is often accuracy.
    dmpy_layout = not is_bids and fold(found["subject"]) == "subject" and found["outcome"]
    if dmpy_layout and "choice" not in given and not found["choice"]:
        found["choice"] = find_column(free, "response")
    return {ours: theirs for ours, theirs in found.items() if theirs}


def require_roles(columns: Iterable[str], settings: DataSettings, is_bids: bool) -> dict[str, str]:
    """As `find_roles`, but a mapped column that is absent, or having no subject, is an error."""
    columns = [column for column in columns if column not in (SOURCE, LINE)]
    for ours, theirs in settings.columns.items():
        if theirs is not None and theirs != SOURCE:
            if theirs in ROLES and find_column(columns, ours) and not find_column(columns, theirs):
                raise DataError(
                    f"`data.columns` has `{ours}: {theirs}`, but the data have no column "
                    f"{theirs!r}. Our name comes first: write `{theirs}: {ours}`."
                )
            require_column(columns, theirs, f"`data.columns.{ours}`")
    roles = find_roles([*columns, SOURCE], settings, is_bids)
    if "subject" not in roles:
        raise DataError(
            f"No column of {settings.path} says who the subject is. The columns are: "
            f"{listing(columns, 40)}. Name it under `data:`, as in `columns: {{subject: ID}}`, "
            "or take it from the files' names, as in `path: 'data/{subject}_task.csv'`."
        )
    return roles


def _by_other_name(columns: list[str], role: str) -> str | None:
    names = set(map(fold, _OTHER_NAMES.get(role, ())))
    candidates = [column for column in columns if fold(column) in names]
    if len(candidates) > 1:
        raise DataError(
            f"The {role} could be in the columns {listing(candidates)}. Choose one under "
            f"`data:`, as in `columns: {{{role}: {candidates[0]}}}`."
        )
    return candidates[0] if candidates else None
