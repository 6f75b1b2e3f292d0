"""The `data:` section of the config. The Snakefile loads this, so it imports no array library."""

import codecs
import os
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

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
Code = Annotated[str, BeforeValidator(_as_code)]


class _DataSection(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Join(_DataSection):
    """How several event rows become one row per trial."""

    event: Name = Field(description="The column that says which event a row is.")
    events: dict[Name, Values] = Field(
        min_length=1,
        description="A name for each event of a trial, in time order, with its value or values in "
        "that column. Rows of other events are left out.",
    )
    by: Name | None = Field(
        default=None,
        description="The column that numbers the trials. Without it, a trial starts at each row "
        "of the first event.",
    )


class Exclusion(_DataSection):
    """Data to leave out: whatever matches every key that is given."""

    subject: Value = Field(default=None, description="A subject's ID. Quote one such as '007'.")
    session: Value = Field(default=None, description="A session's label or number.")
    run: Value = Field(default=None, description="A run's label or number.")
    file: _PathText | None = Field(default=None, description="A file's name; * matches any text.")
    reason: str = Field(default="", description="Why, for the report.")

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

    path: _PathText = Field(
        description="A table, a glob of tables, or a BIDS folder. In a glob, {subject}, {session}, "
        "{run} or any other {name} takes that column from the file's path."
    )
    task: Name | None = Field(
        default=None, description="BIDS only: the task's label, needed if there are several."
    )
    sheet: Name | None = Field(
        default=None, description="Excel only: the sheet's name, needed if several hold data."
    )
    encoding: str | None = Field(
        default=None, description="The encoding of text files that are not Unicode, as cp1252."
    )
    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=1,
        description="The character between fields. Tab, comma, semicolon, bar and space are found "
        "without it.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark, needed only where a file is ambiguous."
    )
    header: Annotated[int, Field(ge=1, strict=True)] | list[Name] | None = Field(
        default=None,
        description="The header's line number, if it is not found; or the names of the columns, "
        "for files that have no header.",
    )
    missing: dict[Name, Values] | Values = Field(
        default_factory=list,
        description="Further codes for a missing value, such as -99: a list, or a list per column.",
    )
    labels: Annotated[
        list[Name], BeforeValidator(_as_list, json_schema_input_type=list[Name] | Name)
    ] = Field(
        default_factory=list,
        description="Columns to keep as written, though they look like numbers: 1,2 and 1,20.",
    )
    keep: dict[Name, Values] = Field(
        default_factory=dict,
        description="Keep only rows where every one of these columns has a listed value.",
    )
    drop: dict[Name, Values] = Field(
        default_factory=dict,
        description="Drop rows where any of these columns has a listed value; null means empty.",
    )
    join: Join | None = Field(default=None, description="Join several event rows into one trial.")
    participants: _PathText | None = Field(
        default=None,
        description="A table of covariates, a row per subject. A BIDS folder's participants.tsv "
        "is found by itself.",
    )
    prepare: str | None = Field(
        default=None,
        description="file.py:function, from DataFrame to DataFrame. It sees the files' own column "
        "names and codes.",
    )
    columns: dict[Name, Name | None] = Field(
        default_factory=dict,
        description="Our name: the file's name. null says that the file's column of that name "
        "means something else.",
    )
    recode: dict[Name, dict[Code, Value]] = Field(
        default_factory=dict,
        description="Per column, old value: new value, applied after prepare and columns. null is "
        "a missing value. A value left out is an error.",
    )
    exclude: list[ExclusionEntry] = Field(
        default_factory=list,
        description="Subjects' IDs, or entries with subject, session, run, file and reason.",
    )
    allow_gaps: bool = Field(
        default=False,
        description="true says that the runs and trials which `exclude`, `keep` and `drop` leave "
        "out taught nothing about the rest, so a model may carry its states across them.",
    )
    order: dict[Literal["session", "run"], list[Value]] = Field(
        default_factory=dict, description="The labels of sessions or runs, in time order."
    )
    sort: bool | None = Field(
        default=None,
        description="For rows that are out of order: true sorts them by session, run, block and "
        "trial, and false takes them as they stand. Unset, they are an error.",
    )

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
