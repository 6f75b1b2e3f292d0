"""How a run ended, in plain words."""

import json
import textwrap

from dmpy_core.errors import listing
from dmpy_core.study.plan import Plan

_MOST_LINES = 10


def has_failed(plan: Plan) -> bool:
    return any(each["status"] == "failed" for each in plan.problems())


def describe_outcome(plan: Plan) -> str:
    """What failed, what is in doubt, what is left to do, and where the results are."""
    lines, problems = [], plan.problems()
    for status, heading in (("flagged", "In doubt:"), ("failed", "Failed:")):
        groups: dict[tuple[str, str], list[dict[str, str]]] = {}
        for each in problems:
            if each["status"] == status:
                groups.setdefault((each["model"], each["step"]), []).append(each)
        lines += _section(heading, [_line(group) for group in groups.values()])
    if unfinished := plan.unfinished():
        begun = [f"{job.title}: see {job.log}" for job in unfinished if job.log.exists()]
        lines += _section("Begun and not finished:", begun)
        lines.append(
            f"{len(unfinished)} of {len(plan.jobs)} jobs are left, so {plan.results} is "
            "incomplete. The same command carries on from here."
        )
        return "\n".join(lines)
    if problems:
        lines.append(f"{plan.results / 'problems.tsv'} lists every problem.")
    named = plan.results / "best.json"
    if plan.of_rule("compare") and (best := json.loads(named.read_bytes())["model"]):
        lines.append(f"Best model: {best}.")
    return "\n".join([*lines, f"Report: {plan.results / 'report.html'}"])


def _line(group: list[dict[str, str]]) -> str:
    first, subjects = group[0], [each["subject"] for each in group if each["subject"]]
    who = f"{'subjects' if len(subjects) > 1 else 'subject'} {listing(subjects, 5)}"
    where = ", ".join(filter(None, [first["model"], first["step"], who if subjects else ""]))
    return f"{where}: {first['message']}"


def _section(heading: str, entries: list[str]) -> list[str]:
    shown = [textwrap.indent(entry, "  ") for entry in entries[:_MOST_LINES]]
    rest = [f"  and {len(entries) - _MOST_LINES} more"] * (len(entries) > _MOST_LINES)
    return [heading, *shown, *rest] if entries else []
