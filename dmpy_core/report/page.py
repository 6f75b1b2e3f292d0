"""Writes report.html, and its figures beside it."""

import re
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dmpy_core.plots.canvas import offscreen
from dmpy_core.plots.checks import replicated
from dmpy_core.report.answer import answer
from dmpy_core.report.blocks import Block, aside
from dmpy_core.report.doubts import Doubt, doubts
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, rows_where
from dmpy_core.report.sections import (
    behaviour,
    comparison,
    methods,
    parameters,
    regressors,
    simulations,
)


class _PageSection(NamedTuple):
    title: str
    make: Callable[[Results, Gallery], Iterable[Block]]
    needs_data: bool = True


_SECTIONS = {
    "answer": _PageSection("Answer", comparison.opening, False),
    "data": _PageSection("Data", behaviour.data),
    "comparison": _PageSection("Comparison", comparison.comparison),
    "parameters": _PageSection("Parameters", parameters.parameters),
    "convergence": _PageSection("Convergence", parameters.convergence),
    "checks": _PageSection("Predictive checks", simulations.checks),
    "recovery": _PageSection("Recovery", simulations.recovery, False),
    "regressors": _PageSection("Regressors", regressors.regressors),
    "subjects": _PageSection("Each subject", behaviour.subjects),
    "methods": _PageSection("Methods", methods.methods, False),
    "provenance": _PageSection("Provenance", methods.provenance, False),
}


def write_report(results: Path | str | Results, out: Path | str) -> list[str]:
    """Write the page at `out`, and `figures/` beside it, from the folder `results` alone.

    Returns the warnings of the page's first screen, failures first.
    """
    study = results if isinstance(results, Results) else Results(Path(results))
    gallery, found = Gallery(Path(out).parent / "figures"), doubts(study)
    sections = {}
    with matplotlib.style.context("default"), offscreen(), warnings.catch_warnings():
        # Labels stay text in an SVG, so the reader's browser finds a font for any script.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for key, section in _SECTIONS.items():
            if study.has_data or not section.needs_data:
                blocks, failure = _made(section, study, gallery)
                sections[key] = section.title, blocks
                if failure:
                    found.append(Doubt(failure, key, True))
    # A study with no data lists its problems under Recovery.
    found = [d if d.section in sections else d._replace(section="recovery") for d in found]
    found.sort(key=lambda doubt: not doubt.is_failure)
    page = _environment().get_template("page.html.jinja")
    top, untested = answer(study), _unchecked(study)
    text = page.render(answer=top, doubts=found, sections=sections, study=study, unchecked=untested)
    Path(out).write_text(text, encoding="utf-8")
    # Headlines that begin so say that there is no winner, or no clear one.
    headline = [f"{top.headline}."] if top.headline.startswith("No ") else []
    return headline + [doubt.text for doubt in found]


def _made(section: _PageSection, study: Results, gallery: Gallery) -> tuple[list[Block], str]:
    """A section's blocks, and a message if it broke off, so that the rest of the page survives."""
    blocks: list[Block] = []
    try:
        blocks.extend(section.make(study, gallery))
    except (OSError, MemoryError):
        raise
    except Exception as error:
        traceback.print_exception(error)
        failure = f"The section “{section.title}” is incomplete. {type(error).__name__}: {error}"
        return [*blocks, aside(failure)], failure
    return blocks, ""


def _unchecked(study: Results) -> str:
    """The analyses that gave no result for the best model, whether or not they were asked for."""
    checks = rows_where(study.checks, model=study.best)
    recovered = [study.table(f"recovery/{name}.tsv") for name in ("estimates", "selections")]
    is_done = {
        "predictive checks": len(checks) and len(replicated(checks)),
        "recovery": any(len(rows_where(rows, model=study.best)) for rows in recovered),
    }
    return " or ".join(name for name, done in is_done.items() if not done)


def _with_code(text: str) -> Markup:
    """Escaped, with what stands between backticks set as code."""
    parts = re.split(r"`([^`]+)`", text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if i % 2 else part for i, part in enumerate(parts))


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dmpy_core.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"with_code": _with_code, "kind": lambda block: type(block).__name__}
    return environment
