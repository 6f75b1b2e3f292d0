"""Mistakes stop a run before any job, with their place and their fix; variants need no Python."""

import json
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import dmpy_core as dm
from dmpy_core.cli import app
from dmpy_core.study.checking import check_study
from dmpy_core.study.validation import read_settings, schema, validate

ROOT = Path(__file__).parents[2]


def missing_column(study):
    study.data = study.data.rename(columns={"choice": "picked"})
    return ["choice", "picked", "columns"]


def choice_out_of_range(study):
    study.data["choice"] += 1
    return [
        "models.one",
        "'choice' is 2",
        "subject sub-01, trial",
        "recode: {choice: {1: 0, 2: 1}}",
    ]


def misspelt_key(study):
    study.config["fit"]["chain"] = 2
    return ["config/config.yaml, line 11", "`fit.chain` is not a key", "Did you mean 'chains'?"]


def undeclared_argument(study):
    study.edit("models.py", "def pick(q, beta)", "def pick(q, beta, bias)")
    return ["models.one", "pick", "'bias'", "parameter"]


@pytest.mark.parametrize("program", [("dmpy", "run"), ("snakemake",)], ids=["dmpy", "snakemake"])
@pytest.mark.parametrize(
    "mistake", [missing_column, choice_out_of_range, misspelt_key, undeclared_argument]
)
def test_a_mistake_stops_the_run_with_its_place_and_fix(study, mistake, program):
    expected = mistake(study)
    output = study.run(*program, fails=True)
    assert [part for part in expected if part not in output] == [], output
    assert "Traceback" not in output and not (study.folder / "results").exists()


EVENTS = {"events": {"feedback": {"onset": "feedback_onset", "modulators": ["pe"]}}}


def variant(**changes):
    return {"models": {"m": {"base": "delta_rule", **changes}}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modles": {}}, "`modles` is not a key. Did you mean 'models'?"),
        ({"fit": {"individual": "mcmcc"}}, "`fit.individual` is 'mcmcc'. It should be 'mcmc'"),
        ({"fit": {"draws": 3}}, "`fit`: draws is 3. Give a whole number from 20"),
        ({"fit": {"individual": None, "hierarchical": None}}, "give one a method"),
        ({"data": {"pth": "x"}}, "`data.pth` is not a key. Did you mean 'path'?"),
        ({"recode": {}}, "`recode` is not a key. Check its indentation: it is one under `data`."),
        ({"fit": {"seed": 2}}, "Check its indentation: it is one at the top level."),
        ({"data": {"path": "trials.csv", "columns": {"run": "block"}}}, "write `block: run`"),
        (variant(parameters={"alpha": 30}), "'alpha' is fixed at 30, outside its bounds, 0 to 1"),
        ({"data": None}, "`data` is missing"),
        ({"models": {"a/b": "delta_rule"}}, "'a/b' names files"),
        ({"models": {"a": "delta_rule", "A": "delta_rule"}}, "'A' is taken"),
        ({"models": ["delta_rul"]}, "Did you mean 'delta_rule'?"),
        ({"models": ["models.py:pick"]}, "is a function, not a model"),
        ({"models": {"a": {"base": "b"}, "b": {"base": "a"}}}, "build on each other"),
        (variant(parameter={}), "`models.m.parameter` is not a key. Did you mean 'parameters'?"),
        (variant(parameters={"beta": {"priors": ""}}), "Did you mean 'prior'?"),
        (variant(parameters={"alfa": 1}), "`parameters` names 'alfa', but the parameters of"),
        (variant(parameters={"alfa": 1}), "Did you mean 'alpha'?"),
        (variant(parameters={"beta": "shared"}), "'beta' is shared by all subjects"),
        (variant(base="delta_rule_forgetting", parameters={"q_start": "free"}), "has no bounds"),
        ({"effects": {"gian": "group"}}, "names 'gian', but the models' free parameters are"),
        ({"effects": {"gian": "group"}}, "Did you mean 'gain'?"),
        ({"effects": {"gain": "group"}}, "is between subjects"),
        ({"reset_on": None}, "reset_on"),
        ({"regressors": {"model": "tw"}}, "`regressors.model` is 'tw'. Did you mean 'two'?"),
        ({"regressors": EVENTS, "models": ["biased_random"]}, "`models.biased_random`, a cand"),
        ({"task": "reversal"}, "`task`: The task is 'reversal', but the ready tasks are"),
        ({"task": {"name": "reversal_bandit", "evry": 3}}, "Did you mean 'every'?"),
        ({"checks": {"draw": 50}}, "`checks.draw` is not a key. Did you mean 'draws'?"),
        ({"recovery": {"values": {"alfa": 0.1}}}, "Did you mean 'alpha'?"),
        ({"results": "."}, "a folder of its own"),
        ({"results": "config"}, "which this workflow did not write"),
    ],
)
def test_other_mistakes(study, changes, message):
    study.config |= changes
    with pytest.raises(dm.DmpyError, match=re.escape(message)):
        study.opened()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: `seed` is already set"),
        ("a:\n\tb: 1\n", "line 2"),
        ("a: 2024-13-45\n", "looks like a date"),
    ],
)
def test_faults_in_the_yaml_itself(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(dm.ConfigError, match=message):
        read_settings(tmp_path / "c.yaml")


@pytest.mark.parametrize("arguments", ["t, o, choice", "o, choice", "choice, o"])
def test_first_arguments_in_the_wrong_order_are_refused(study, arguments):
    study.edit("models.py", "def learn(o, t, choice,", f"def learn({arguments},")
    with pytest.raises(dm.DmpyError, match="outcome first and the trial number second"):
        study.opened()


def test_variants_are_the_models_that_python_would_declare(study):
    study.config["fit"] = {}
    study.config["effects"] = {"alpha": "group", "beta": "group * C(run)"}
    study.config["models"] = yaml.safe_load("""
        fixed: {base: delta_rule, parameters: {alpha: 0.3}}
        freed: {base: fixed, parameters: {alpha: {lower: 0, upper: 0.5, prior: "Beta(2, 2)"}}}
        shared: {base: delta_rule, parameters: {alpha: shared}, effects: {alpha: null}}
        carried: {base: delta_rule, reset_on: [], options: 3}
        tied: {base: "models.py:two", bind: {loss: gain}}
    """)
    study.opened()
    found = check_study(validate(study.config)).candidates
    base = dm.models.delta_rule.replace(reset_on=["run"])
    expected = {
        "fixed": base.replace(parameters={"alpha": 0.3}),
        "freed": base.replace(parameters={"alpha": dm.Parameter(0.0, 0.5, "Beta(2, 2)")}),
        "shared": base.replace(parameters={"alpha": dm.Parameter(0, 1, shared=True)}),
        "carried": base.replace(reset_on=[], options=3),
    }
    for name, model in expected.items():
        assert found[name].traced.fingerprint() == dm.trace(model, study.data).fingerprint()
    assert list(found["tied"].traced.parameters) == ["gain", "beta"]
    assert not found["shared"].spaces["individual"].traced.parameters["alpha"].shared
    assert list(found["fixed"].effects) == list(found["shared"].effects) == ["beta"]
    assert found["freed"].settings["hierarchical"].effects == study.config["effects"]
    assert found["freed"].settings["individual"].effects == {"beta": "group * C(run)"}


def test_the_recorded_config_means_what_the_users_did(study):
    study.config |= variant(parameters={"alpha": {"upper": 0.5}})
    first = study.opened()
    study.config = first.config
    assert study.opened().keys == first.keys


def test_a_config_file_changes_the_default_study_or_stands_alone(study):
    study.write("seed.yaml", "seed: 5\nmodels: {three: delta_rule}\n")
    study.write("own.yaml", "data: {path: trials.csv}\nreset_on: []\nmodels: [delta_rule]\n")
    laid_over = study.run("snakemake", "-n", "--configfile", "seed.yaml")
    alone = study.run("snakemake", "-n", "--configfile", "own.yaml")
    assert set(re.findall(r"Fit (\w+)", laid_over)) == {"one", "two", "three"}
    assert set(re.findall(r"Fit (\w+)", alone)) == {"delta_rule"}


def test_a_model_added_by_a_second_config_file_gives_a_finished_run(study):
    study.config["models"] = {"one": "models.py:one"}
    study.write("more.yaml", "models: {plain: delta_rule}\n")
    output = study.run("dmpy", "run", "--cores", "1", "--configfile", "more.yaml")
    assert "Report: results/report.html" in output and "incomplete" not in output
    assert study.table("fits.tsv")["model"].tolist() == ["one", "plain"]


def test_results_are_not_taken_as_data_that_the_run_would_replace(study):
    study.work()
    study.config["data"]["path"] = "results/data/trials.parquet"
    with pytest.raises(dm.ConfigError, match="is among the results"):
        study.opened()


def test_settings_on_the_command_line(study):
    study.config["fit"] = {}
    output = study.run("dmpy", "run", "-n", "--config", "fit={hierarchical: null, draws: 50}")
    assert "each alone" in output and "to the group" not in output


def test_check_shows_the_data_and_each_models_steps(study, tmp_path):
    study.save()
    output = CliRunner().invoke(app, ["check", "--directory", str(study.folder)]).output
    assert "Subjects: 6" in output and "Trials: 480" in output
    assert "pe = error(o, q[choice])" in output and "pe = o - q[choice]" in output
    assert not (study.folder / ".dmpy").exists()


def test_init_replaces_nothing_and_models_are_listed(tmp_path):
    runner = CliRunner()
    assert runner.invoke(app, ["init", str(tmp_path)]).exit_code == 0
    (tmp_path / "config/config.yaml").write_text("mine")
    assert runner.invoke(app, ["init", str(tmp_path)]).exit_code == 1
    assert (tmp_path / "config/config.yaml").read_text() == "mine"
    listed = runner.invoke(app, ["models"]).output
    assert all(name in listed for name in dm.models.catalogue())


def test_the_stored_schema_is_current_and_accepts_our_configs():
    from jsonschema import validate as check_against

    stored = json.loads((ROOT / "workflow/schemas/config.schema.json").read_text())
    assert stored == schema(), "Run: dmpy schema > workflow/schemas/config.schema.json"
    for path in ROOT.glob("config/**/config.yaml"):
        validate(read_settings(path))
        check_against(json.loads(json.dumps(read_settings(path))), stored)


def test_the_guide_names_every_key():
    guide, whole = (ROOT / "config/README.md").read_text(), schema()
    keys = {key for part in (whole, *whole["$defs"].values()) for key in part["properties"]}
    assert {key for key in keys if f"`{key}`" not in guide} == set()
