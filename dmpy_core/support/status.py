"""How far a result can be trusted."""

from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    """The `status` of every table, from best to worst. Each equals its text, as in `== "ok"`."""

    OK = "ok"
    FLAGGED = "flagged"  # usable, with a doubt that the message names
    FAILED = "failed"  # never ranked, picked or exported

    def __repr__(self) -> str:
        return repr(self.value)


def severity(status: str) -> int:
    """0 for "ok", 1 for "flagged" and 2 for "failed"."""
    return list(Status).index(Status(status))


class Verdict(NamedTuple):
    """A status, and unless it is "ok" a sentence on what is wrong and what to do."""

    status: Status = Status.OK
    message: str = ""


def worst(*verdicts: Verdict) -> Verdict:
    """The gravest verdict; among equals, the first."""
    return max(verdicts, key=lambda verdict: severity(verdict.status), default=Verdict())
