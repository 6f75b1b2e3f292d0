"""How a run ended, in plain words."""

import textwrap
from itertools import groupby

from dmpy_core.errors import listing
from dmpy_core.study.outline import Outline, Problem
from dmpy_core.support.status import Status


def closing_lines(outline: Outline, started: float) -> str:
    """What failed, is in doubt or is missing after the run that began at the time `started`."""
    results, records = outline.results, {job: outline.record(job) for job in outline.keys}
    is_compared = bool(records.get("compare")) and (results / "fits.tsv").exists()
    files = {"compare": "comparison.tsv", **outline.fitted_results(is_compared)}
    files |= {job: f"checks/{job.partition('.')[2]}.tsv" for job in outline.of_rule("check")}
    files |= {"recovery": "recovery/failures.tsv", "report": "report.html"}
    missing = [f for job, f in files.items() if job in records and not (results / f).exists()]
    begun, problems, lines = outline.begun(started), outline.problems(outline.keys), []
    if "tidy" in begun and (tidied := records["tidy"]):
        heading = "Results that were edited, damaged or from version 0.1.0 are kept as:"
        lines += _section(heading, tidied.remarks)
    lines += _section("Failed:", _grouped(problems, Status.FAILED))
    if (report := records["report"]) and "report.html" not in missing:
        lines += _section("The report warns:", report.remarks, most=len(report.remarks))
    else:
        lines += _section("In doubt:", _grouped(problems, Status.FLAGGED))
    died = [_last_words(outline, job) for job in begun if not records[job]]
    lines += _section("Begun and not finished:", died)
    lines += _section(f"Missing from {results}:", missing)
    if "report.html" in missing:
        return "\n".join([*lines, "Running the whole study again carries on from here."])
    if problems:
        lines.append(f"{results / 'problems.tsv'} lists every problem.")
    if is_compared and (best := outline.best_model()):
        lines.append(f"Best model: {best}.")
    return "\n".join([*lines, f"Report: {results / 'report.html'}"])


def _last_words(outline: Outline, job: str) -> str:
    said = outline.log(job).read_text(errors="replace").strip().rpartition("\n")[2]
    return f"{job}: see {outline.log(job)}. {said or 'It was stopped, or lacked memory or time.'}"


def _grouped(problems: list[Problem], status: Status) -> list[str]:
    """A line for each model and step, with its subjects and its first message."""
    lines, found = [], sorted(each for each in problems if each.status == status)
    for place, rows in groupby(found, lambda each: (each.model, each.step)):
        where, group = list(filter(None, place)), list(rows)
        if subjects := [each.subject for each in group if each.subject]:
            where.append(f"{'subjects' if len(subjects) > 1 else 'subject'} {listing(subjects, 5)}")
        lines.append(f"{', '.join(where)}: {group[0].message}")
    return lines


def _section(heading: str, entries: list[str], most: int = 10) -> list[str]:
    shown = [textwrap.indent(entry, "  ") for entry in entries[:most]]
    rest = [f"  and {len(entries) - most} more"] if len(entries) > most else []
    return [heading, *shown, *rest] if entries else []
