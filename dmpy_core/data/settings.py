"""The `data:` section of the config. The Snakefile loads this, so it imports no array library."""

import codecs
import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dmpy_core.support.config import Section
from dmpy_core.support.user_code import split_reference

Value = bool | int | float | str | None


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set) else [value]


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_name(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("YAML reads yes, no, on and off as true or false: put the name in quotes")
    return str(value) if isinstance(value, int) else value


def _as_code(key: Any) -> Any:
    """Keys become text, so that settings mean the same after being saved as JSON."""
    if key is None:
        return "null"
    return str(key).lower() if isinstance(key, bool | int | float) else key


def _as_exclusion(entry: Any) -> Any:
    return entry if isinstance(entry, dict | Exclusion) else {"subject": entry}


Values = Annotated[
    list[Value], BeforeValidator(_as_list, json_schema_input_type=list[Value] | Value)
]
_PathText = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Name = Annotated[str, BeforeValidator(_as_name, json_schema_input_type=str | int)]
_Names = Annotated[list[Name], BeforeValidator(_as_list, json_schema_input_type=list[Name] | Name)]
Code = Annotated[str, BeforeValidator(_as_code)]


class _DataSection(Section, allow_inf_nan=True, use_attribute_docstrings=True):
    """Infinity is allowed, since it can be a file's code for a missing value."""


class Join(_DataSection):
    """How several event rows become one row per trial."""

    event: Name
    """The column that says which event a row is."""
    events: dict[Name, Values] = Field(min_length=1)
    """A name for each event of a trial, in time order, with its value or values in that column.
    Rows of other events are left out."""
    by: Name | None = None
    """The column that numbers the trials. Without it, a trial starts at each row of the first
    event."""


class Exclusion(_DataSection):
    """Data to leave out: whatever matches every key that is given."""

    subject: Value = None
    """A subject's ID. Quote one such as '007'."""
    session: Value = None
    """A session's label or number."""
    run: Value = None
    """A run's label or number."""
    file: _PathText | None = None
    """A file's name; * matches any text."""
    reason: str = ""
    """Why, for the report."""

    def conditions(self) -> dict[str, Value]:
        """The keys that were given, other than the reason."""
        return self.model_dump(exclude={"reason"}, exclude_none=True)

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.conditions():
            raise ValueError("an exclusion needs a subject, session, run or file")
        return self


ExclusionEntry = Annotated[
    Exclusion, BeforeValidator(_as_exclusion, json_schema_input_type=Exclusion | str | int)
]


class DataSettings(_DataSection):
    """Where the behaviour is, and how to understand it."""

    unknown_key = "read_data has no setting {!r}."

    path: _PathText
    """A table, a glob of tables, or a BIDS folder. In a glob, {subject}, {session}, {run} or any
    other {name} takes that column from the file's path."""
    task: Name | None = None
    """BIDS only: the task's label, needed if there are several."""
    sheet: Name | None = None
    """Excel only: the sheet's name, needed if several hold data."""
    encoding: str | None = None
    """The encoding of text files that are not Unicode, as cp1252."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between fields. Tab, comma, semicolon, bar and space are found without it."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, needed only where a file is ambiguous."""
    header: Annotated[int, Field(ge=1, strict=True)] | list[Name] | None = None
    """The header's line number, if it is not found; or the names of the columns, for files that
    have no header."""
    missing: dict[Name, Values] | Values = Field(default=[])
    """Further codes for a missing value, such as -99: a list, or a list per column."""
    labels: _Names = Field(default=[])
    """Columns to keep as written, though they look like numbers: 1,2 and 1,20."""
    keep: dict[Name, Values] = Field(default={})
    """Keep only rows where every one of these columns has a listed value."""
    drop: dict[Name, Values] = Field(default={})
    """Drop rows where any of these columns has a listed value; null means empty."""
    join: Join | None = None
    """Join several event rows into one trial."""
    participants: _PathText | None = None
    """A table of covariates, a row per subject. A BIDS folder's participants.tsv is found by
    itself."""
    prepare: str | None = None
    """file.py:function, from DataFrame to DataFrame. It sees the files' own column names and
    codes."""
    columns: dict[Name, Name | None] = Field(default={})
    """Our name: the file's name. null says that the file's column of that name means something
    else."""
    recode: dict[Name, dict[Code, Value]] = Field(default={})
    """Per column, old value: new value, applied after prepare and columns. null is a missing value.
    A value left out is an error."""
    exclude: list[ExclusionEntry] = Field(default=[])
    """Subjects' IDs, or entries with subject, session, run, file and reason."""
    allow_gaps: bool = False
    """true says that the runs and trials which `exclude`, `keep` and `drop` leave out taught
    nothing about the rest, so a model may carry its states across them."""
    order: dict[Literal["session", "run"], list[Value]] = Field(default={})
    """The labels of sessions or runs, in time order."""
    sort: bool | None = None
    """For rows that are out of order: true sorts them by session, run, block and trial, and false
    takes them as they stand. Unset, they are an error."""

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, given: Any) -> Any:
        """YAML gives null for a key whose entries are all commented out."""
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}

    @field_validator("prepare")
    @classmethod
    def _is_reference(cls, reference: str) -> str:
        split_reference(reference)
        return reference

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, encoding: str) -> str:
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; Windows uses cp1252") from None
        return encoding
