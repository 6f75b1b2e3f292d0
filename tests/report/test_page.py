"""What the report says of each kind of study, and how it looks in Chromium."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from dmpy_core import plots
from dmpy_core.report import gallery
from dmpy_core.report.answer import answer
from dmpy_core.report.doubts import doubts
from dmpy_core.report.page import write_report
from dmpy_core.report.saved_results import Results
from dmpy_core.report.sections import behaviour as behaviour_sections
from dmpy_core.report.sections.methods import methods

FAULTS = Path(__file__).with_name("faults.js").read_text()
SCREEN = {"width": 1280, "height": 640}
QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH; .ci/install-browser installs it")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in QUIET]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def tab(browser):
    page = browser.new_page(viewport=SCREEN)
    yield page
    page.close()


@pytest.fixture
def edited(report, tmp_path):
    """A copy of the full study's results, with changes to some of its tables."""

    def edit(changes, best=""):
        folder = shutil.copytree(report("full").results, tmp_path / "results")
        for name, change in changes.items():
            table = change(report("full").table(name))
            table.to_csv(folder / name, sep="\t", index=False, na_rep="n/a")
        if best != "":
            (folder / "best.json").write_text(json.dumps({"model": best}))
        return Results(folder)

    return edit


def test_every_study_opens_cleanly_offline(every_report, tab):
    events = []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))
    tab.on("pageerror", lambda error: events.append(error))
    tab.goto(every_report.path.as_uri())
    assert tab.evaluate(FAULTS) == []
    assert events == [every_report.path.as_uri()]
    assert not tab.query_selector_all("script, b, figure.picture:not(:has(svg))")
    for link in tab.query_selector_all("a"):
        assert tab.query_selector(link.get_attribute("href"))


def test_every_section_is_whole_and_every_figure_is_saved_with_its_table(every_report):
    source, folder = every_report.source, every_report.results / "figures"
    assert "is incomplete" not in source
    words = " ".join(map(every_report.text, ["answer", "methods", "recovery"]))
    assert not re.search(r"\b(nan|None|NA)\b", words)
    stems = re.findall(r'id="figure-([^"]+)"', source)
    assert sorted(stems) == sorted(path.stem for path in folder.glob("*.svg")) != []
    for stem in stems:
        assert ElementTree.parse(folder / f"{stem}.svg").getroot().tag.endswith("svg")
        assert len(every_report.table(f"figures/{stem}.tsv"))


def test_users_text_stays_text(report, tab):
    tab.goto(report("full").path.as_uri())

    def labels(stem):
        return tab.locator(f"#figure-{stem} svg text").all_text_contents()

    assert {"group=<b>a&b</b>", r"group=_$\frac{$"} <= set(labels("learning_curves"))
    assert {"<script>alert(1)</script>", "$x^$ 被験者", "007"} <= set(labels("response1_sheet1"))
    assert r"group = _$\frac{$" in tab.inner_text("#answer")
    assert "<script>alert(1)</script>" in report("hopeless").text("convergence")


def test_failure_to_converge_is_on_the_first_screen(report, tab):
    tab.goto(report("unconverged").path.as_uri())
    warning = tab.locator(".failures li", has_text="failed to converge")
    assert "one (hierarchical) and two (hierarchical)" in warning.inner_text()
    box = warning.bounding_box()
    assert box["y"] + box["height"] < SCREEN["height"]
    assert "In the individual fits" in tab.inner_text(".lead")
    assert "No hierarchical fit gave usable" in tab.inner_text("#parameters")


def ranking(gap, error, distinguishable):
    def change(table):
        table = table[table.level == "hierarchical"].sort_values("model", ascending=False)
        return table.assign(
            rank=[1, 2],
            elpd_diff=[0, gap],
            dse=[0, error],
            distinguishable=[False, distinguishable],
        )

    return {"comparison.tsv": change}


def test_a_clear_winner(edited):
    said = answer(edited(ranking(-1234.56, 7.89, True), "two"))
    assert said.headline == "two is the best model"
    assert "two leads one by 1,234.6 (standard error 7.9)" in said.paragraphs[0]


def test_a_tie_is_not_called_a_win(edited):
    said = answer(edited(ranking(-0.5, 2, False), "one"))
    assert said.headline.startswith("No clear winner; one")
    assert "cannot tell two from one. one is within 1 of it with fewer" in said.paragraphs[0]


def test_a_lead_within_the_noise_is_not_called_a_win(edited):
    said = answer(edited(ranking(-3, 2, False), "two"))
    assert said.headline.startswith("No clear winner; two")


def test_no_model_is_named_where_none_beats_chance(edited):
    assert answer(edited(ranking(-3, 2, False), None)).headline.startswith("No model predicts")


def test_each_kind_of_doubt_is_raised(edited, report):
    best = json.loads((report("full").results / "best.json").read_text())["model"]
    changes = {
        "comparison.tsv": lambda t: t.assign(
            distinguishable=t.distinguishable.where(t.level != "individual", t.model == best)
        ),
        "comparison/random_effects.tsv": lambda t: t.assign(
            protected_exceedance=np.where(t.model == best, 0.04, 0.96)
        ),
        "comparison/subjects.tsv": lambda t: t.assign(
            above_chance=~t.subject.str.match("007|sub-04")
        ),
        f"checks/{best}.tsv": lambda t: t.assign(
            observed=np.where(t.statistic == "win_stay", 2, t["mean"])
        ),
        "recovery/parameters.tsv": lambda t: t.assign(
            correlation=np.where(t.parameter == "beta", 0.25, 0.9)
        ),
        "recovery/confusion.tsv": lambda t: t.assign(count=5),
        f"regressors/{best}/collinearity.tsv": lambda t: t.assign(
            vif=np.where(t.regressor == "feedback", 1, np.inf)
        ),
        "data/subjects.tsv": lambda t: t.assign(missed=np.where(t.subject == "007", 33, 32)),
    }
    said = " ".join(doubt.text for doubt in doubts(edited(changes)))
    for expected in [
        "The individual fits disagree",
        "the commonest model (probability 0.96)",
        "For 2 of 8 subjects",
        "observed win_stay (one step ahead, closed loop).",
        "subjects' beta (r = 0.25) poorly",
        "Of 10 simulated studies",
        "for the regressor feedback_pe.",
        "1 subject missed over 20% of trials: 007.",
    ]:
        assert expected in said


def test_failed_models_and_subjects_are_named(report):
    page = report("failures")
    assert "1 fit failed and could not be ranked: impossible (individual)" in page.text("answer")
    assert "The fit failed for 1 subject (sub-04)" in page.text("answer")
    assert "of 7 subjects, by the BIC" in page.text("methods")
    assert "leaves out impossible" in page.text("methods")
    hopeless = report("hopeless")
    assert "No model could be ranked" in hopeless.text("answer")
    assert "No regressors could be written" in hopeless.text("regressors")
    assert "Regressors for" not in hopeless.text("methods")


@pytest.mark.parametrize(
    ("name", "told", "untold"),
    [
        (
            "full",
            ["a posteriori", "Hamiltonian", "LKJ(2)", "not a forecast", "20 times"],
            ["U-Turn"],
        ),
        ("failures", ["maximum likelihood"], ["chain", "R-hat", "Pareto", "Uniform", "Normal("]),
        ("approximate", ["variational", "Huys", "last 25%", "fixed at 0.3"], ["chain", "Pareto"]),
        ("two_responses", ["bernoulli for choice and normal for rating"], ["fitted alone by"]),
        ("one_subject", ["160 trials of 1 subject"], ["together", "stacking", "Stephan"]),
        ("planned", ["We simulated", "4 simulated studies"], ["We fitted"]),
    ],
)
def test_the_methods_are_what_ran(report, name, told, untold):
    text = report(name).text("methods")
    assert [each for each in told if each not in text] == []
    assert [each for each in untold if each in text] == []


def test_what_was_not_run_says_how_to_run_it(report):
    page = report("one_subject")
    for section, key in {
        "comparison": "holdout: future",
        "parameters": "hierarchical: mcmc",
        "checks": "checks: true",
        "recovery": "recovery: true",
        "regressors": "regressors: {events",
    }.items():
        assert key in page.text(section)
    assert "LOO and WAIC are not a forecast" in page.text("comparison")


def test_checks_that_were_skipped_do_not_count_as_passed(edited, report, tmp_path):
    assert "not tested by" not in report("full").text("answer")
    skipped = {f"checks/{name}.tsv": lambda t: t.assign(mean=np.nan) for name in ("one", "two")}
    write_report(edited(skipped).folder, tmp_path / "report.html")
    assert "not tested by predictive checks." in (tmp_path / "report.html").read_text()


def test_errors_of_every_score_come_from_the_subjects(report):
    page = report("full")
    own = page.table("comparison/subjects.tsv").query("level == 'hierarchical' and model == 'one'")
    total, error = -sum(own.elpd_waic), np.sqrt(8 * np.var(list(own.elpd_waic), ddof=1))
    assert f"WAIC one \N{MINUS SIGN}{total:.1f} {error:.1f}" in page.text("comparison")


def test_time_courses_are_those_that_were_exported(report):
    page = report("full")
    drawn, run = page.table("figures/time_courses.tsv"), page.text("regressors")
    subject = re.search(r"An example: subject (.*?), run 1", run)[1]
    folder = next((page.results / "regressors").iterdir())
    stem = page.table(folder / "runs.tsv").set_index(["subject", "run"]).files[subject, 1]
    written = page.table(folder / f"convolved/{stem}_timeseries.tsv")
    assert list(drawn)[1:] == list(written)
    np.testing.assert_allclose(drawn[list(written)][:300], written[:300], atol=1e-5)


def test_a_large_study_keeps_the_page_small_and_loses_no_subject(report, tmp_path, monkeypatch):
    monkeypatch.setattr(behaviour_sections, "subjects_per_sheet", lambda *_: 1)
    monkeypatch.setattr(gallery, "_BUDGET", 30_000)
    write_report(report("failures").results, tmp_path / "report.html")
    source = (tmp_path / "report.html").read_text()
    assert 0 < sum(len(svg) for svg in re.findall(r"(?s)<svg.*?</svg>", source)) <= 30_000
    assert "no room for this figure" in source and "response1_all.pdf" in source
    assert b"/Count 8" in (tmp_path / "figures/response1_all.pdf").read_bytes()
    assert len(pd.read_csv(tmp_path / "figures/response1_all.tsv", sep="\t")) == 8 * 160


def test_a_figure_that_raises_costs_only_its_section(report, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "plot_misses", lambda *_: 1 / 0)
    write_report(report("hopeless").results, tmp_path / "report.html")
    source = (tmp_path / "report.html").read_text()
    assert source.index("ZeroDivisionError") < source.index('<section id="data">')
    assert "We fitted 1 model" in source


def test_the_same_results_give_the_same_page(report, tmp_path):
    write_report(report("failures").results, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == report("failures").source


@pytest.mark.parametrize(
    ("kind", "warns"), [("no_trials", False), ("recoded_missing", False), ("copied_file", True)]
)
def test_only_notes_that_can_change_a_result_are_warnings(edited, kind, warns):
    note = {"subject": ["s1"], "session": "", "run": "", "kind": kind, "message": "Noted."}
    said = [each.text for each in doubts(edited({"data/notes.tsv": lambda _: pd.DataFrame(note)}))]
    assert ("Reading the data left 1 note. Subject s1: Noted." in said) == warns


def test_the_methods_say_how_the_modulators_were_treated(report, tmp_path):
    results = Results(shutil.copytree(report("full").results, tmp_path / "results"))
    path = results.folder / f"regressors/{results.best}/regressors.json"
    record = json.loads(path.read_text())
    record["settings"]["center"] = "subject"
    record["settings"]["events"]["feedback"]["modulators"] = [{"column": "q", "index": "choice"}]
    path.write_text(json.dumps(record))
    said = " ".join(getattr(block, "text", "") for block in methods(results, None))
    assert "feedback (modulated by q[choice])" in said
    assert "centred within each subject, not divided by the SD and not orthogonalised" in said
