"""Writes report.html, and its figures beside it."""

import re
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dmpy_core.plots.canvas import offscreen
from dmpy_core.plots.checks import replicated
from dmpy_core.report.answer import answer
from dmpy_core.report.blocks import Block, aside
from dmpy_core.report.doubts import Doubt, doubts
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, rows_where
from dmpy_core.report.sections import behaviour, comparison, methods, parameters, simulations
from dmpy_core.report.sections.regressors import regressors

type _Maker = Callable[[Results, Gallery], Iterable[Block]]

# By the key that links use: each section's title, and the function that makes its blocks.
_SECTIONS: dict[str, tuple[str, _Maker]] = {
    "answer": ("Answer", comparison.opening),
    "data": ("Data", behaviour.data),
    "comparison": ("Comparison", comparison.comparison),
    "parameters": ("Parameters", parameters.parameters),
    "convergence": ("Convergence", parameters.convergence),
    "checks": ("Predictive checks", simulations.checks),
    "recovery": ("Recovery", simulations.recovery),
    "regressors": ("Regressors", regressors),
    "subjects": ("Each subject", behaviour.subjects),
    "methods": ("Methods", methods.methods),
    "provenance": ("Provenance", methods.provenance),
}
_WITHOUT_DATA = ("answer", "recovery", "methods", "provenance")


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
        for key in _SECTIONS if study.has_data else _WITHOUT_DATA:
            sections[key] = _SECTIONS[key][0], list(_blocks(key, study, gallery, found))
    # A study with no data lists its problems under Recovery.
    found = [d if d.section in sections else d._replace(section="recovery") for d in found]
    found.sort(key=lambda doubt: not doubt.is_failure)
    page = _TEMPLATES.get_template("page.html.jinja")
    top, untested = answer(study), _unchecked(study)
    text = page.render(answer=top, doubts=found, sections=sections, study=study, unchecked=untested)
    Path(out).write_text(text, encoding="utf-8")
    # Headlines that begin so say that there is no winner, or no clear one.
    headline = [f"{top.headline}."] if top.headline.startswith("No ") else []
    return headline + [doubt.text for doubt in found]


def _blocks(key: str, study: Results, gallery: Gallery, found: list[Doubt]) -> Iterable[Block]:
    """A section's blocks. An error ends only this section, and is added to the doubts `found`."""
    title, make = _SECTIONS[key]
    try:
        yield from make(study, gallery)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        traceback.print_exception(error)
        failure = f"The section “{title}” is incomplete. {type(error).__name__}: {error}"
        found.append(Doubt(failure, key, True))
        yield aside(failure)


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
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_TEMPLATES = Environment(
    loader=PackageLoader("dmpy_core.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"with_code": _with_code, "kind": lambda block: type(block).__name__}
