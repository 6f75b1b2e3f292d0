"""Which results a study can have, and how a run ended, in plain words."""

import csv
import json
import textwrap
from collections.abc import Iterable

from dmpy_core.errors import listing
from dmpy_core.study.freshness import record_of
from dmpy_core.study.outline import Outline

_MOST_LINES = 10


def problems_of(outline: Outline, jobs: Iterable[str]) -> list[dict[str, str]]:
    return [row for job in jobs for row in record_of(outline, job).get("problems", [])]


def best_model(outline: Outline) -> str | None:
    return json.loads((outline.results / "best.json").read_bytes())["model"]


def fitted_results(outline: Outline, is_compared: bool) -> dict[str, str]:
    """By job, the results that need a fit. Until the comparison, every fit is taken to succeed."""
    models = list(outline.models) if outline.config["data"] else []
    fits, wanted = [(m, n) for m in models for n in outline.levels], outline.config["regressors"]
    exported = [] if wanted["model"] == "best" else models
    if is_compared and models:
        with (outline.results / "fits.tsv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        fits = [(row["model"], row["level"]) for row in rows if row["method"] != "n/a"]
        models = [row["model"] for row in rows if row["used"] == "True"]
        exported = [m for m in models if wanted["model"] != "best" or m == best_model(outline)]
    files = {f"fits.{name}.{level}": f"fits/{name}/{level}.nc" for name, level in fits}
    files |= {f"trials.{name}": f"trials/{name}.tsv" for name in models}
    files |= {f"regressors.{name}": f"regressors/{name}/regressors.tsv" for name in exported}
    return {job: file for job, file in files.items() if job in outline.jobs}


def describe_outcome(outline: Outline, started: float) -> str:
    """What failed, what is in doubt, what is missing, and where the results are."""
    results, done = outline.results, {job: record_of(outline, job) for job in outline.jobs}
    is_compared = bool(done.get("compare")) and (results / "fits.tsv").exists()
    files = {"compare": "comparison.tsv", **fitted_results(outline, is_compared)}
    files |= {job: f"checks/{job.partition('.')[2]}.tsv" for job in outline.of_rule("check")}
    files |= {"recovery": "recovery/failures.tsv", "report": "report.html"}
    missing = [name for job, name in files.items() if job in done and not (results / name).exists()]
    problems, report = problems_of(outline, outline.jobs), done["report"]
    begun = [job for job in outline.jobs if not done[job] and outline.log(job).exists()]
    died = [job for job in begun if outline.log(job).stat().st_mtime >= started]
    lines = []
    if outline.log("tidy").exists() and outline.log("tidy").stat().st_mtime >= started:
        heading = "Results that were edited, damaged or from version 0.1.0 are kept as:"
        lines += _section(heading, done["tidy"].get("set_aside", []))
    lines += _section("Failed:", _grouped(problems, "failed"))
    if "warnings" in report and "report.html" not in missing:
        lines += _section("The report warns:", report["warnings"], most=len(report["warnings"]))
    else:
        lines += _section("In doubt:", _grouped(problems, "flagged"))
    lines += _section("Begun and not finished:", [_last_words(outline, job) for job in died])
    lines += _section(f"Missing from {results}:", missing)
    if "report.html" in missing:
        return "\n".join([*lines, "Running the whole study again carries on from here."])
    lines += [f"{results / 'problems.tsv'} lists every problem."] if problems else []
    if is_compared and (best := best_model(outline)):
        lines.append(f"Best model: {best}.")
    return "\n".join([*lines, f"Report: {results / 'report.html'}"])


def _last_words(outline: Outline, job: str) -> str:
    said = outline.log(job).read_text(errors="replace").strip().rpartition("\n")[2]
    return f"{job}: see {outline.log(job)}. {said or 'It was stopped, or lacked memory or time.'}"


def _grouped(problems: list[dict[str, str]], status: str) -> list[str]:
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    for each in problems:
        if each["status"] == status:
            groups.setdefault((each["model"], each["step"]), []).append(each)
    lines = []
    for place, group in groups.items():
        subjects = [each["subject"] for each in group if each["subject"]]
        who = f"{'subjects' if len(subjects) > 1 else 'subject'} {listing(subjects, 5)}"
        where = ", ".join(filter(None, [*place, who if subjects else ""]))
        lines.append(f"{where}: {group[0]['message']}")
    return lines


def _section(heading: str, entries: list[str], most: int = _MOST_LINES) -> list[str]:
    shown = [textwrap.indent(entry, "  ") for entry in entries[:most]]
    rest = [f"  and {len(entries) - most} more"] if len(entries) > most else []
    return [heading, *shown, *rest] if entries else []
