"""Results as Snakemake's targets, and as inputs of a workflow that imports ours."""

import shutil

import numpy as np
import pytest

EVENTS = "regressors/one/nilearn/sub-01/sub-01_task-learning_run-1_events.tsv"
ONE = {"fit_subjects one batch1", "fit_hierarchy one"}
BOTH = ONE | {"fit_subjects two batch1", "fit_hierarchy two"}
NEEDS = {
    "trials/one.tsv": ONE | {"trials one"},
    "fits/one/hierarchical.nc": {"fit_hierarchy one", "fits one hierarchical"},
    "comparison.tsv": BOTH | {"compare"},
    "regressors/one/regressors.tsv": ONE | {"trials one", "regressors one"},
    EVENTS: ONE | {"trials one", "regressors one"},
    "report.html": BOTH | {"compare", "trials one", "trials two", "regressors one", "report"},
}
FIRST_LEVELS = """
configfile: "config/config.yaml"

module behaviour:
    snakefile: {snakefile!r}
    config: config
    prefix: "derivatives/learning"

use rule * from behaviour as behaviour_*

rule all:
    input:
        expand("maps/{{subject}}.nii", subject=behaviour.SUBJECTS),
        "derivatives/learning/results/report.html",

rule first_level:
    input: events=lambda wildcards: behaviour.events_files(wildcards.subject)
    output: "maps/{{subject}}.nii"
    script: "first_level.py"
"""
# Images in which one voxel follows the prediction error, at 3 times its regressor.
FIRST_LEVEL = """
import nibabel, numpy as np, pandas as pd
from nilearn.glm.first_level import FirstLevelModel, make_first_level_design_matrix

runs, images = [pd.read_csv(path, sep="\\t") for path in snakemake.input.events], []
for events in runs:
    times = 2.0 * np.arange(int(events.onset.max() / 2) + 10)
    bold = np.random.default_rng(0).normal(0, 0.01, (2, 2, 2, len(times)))
    bold[0, 0, 0] += 3 * make_first_level_design_matrix(times, events, "spm").feedback_pe.to_numpy()
    images.append(nibabel.Nifti1Image(bold, np.eye(4)))
model = FirstLevelModel(t_r=2, hrf_model="spm", mask_img=False, signal_scaling=False)
model.fit(images, runs).compute_contrast("feedback_pe", output_type="effect_size").to_filename(
    snakemake.output[0]
)
"""


@pytest.mark.parametrize("target", NEEDS)
def test_a_target_runs_only_what_it_needs(study, target):
    study.config["fit"]["hierarchical"] = "em"
    study.with_regressors(model="one")
    study.work("--summary")
    assert f"\nresults/{target}\t" in study.output
    assert study.work(f"results/{target}") == {"tidy", "prepare"} | NEEDS[target]
    assert (study.folder / "results" / target).stat().st_size
    assert study.work(f"results/{target}") == set() and "Nothing to be done" in study.output


def test_the_summary_lists_the_best_models_files_and_an_unknown_run_is_an_error(study):
    study.config["models"].pop("two")
    study.with_regressors()
    study.work()
    study.work("--summary")
    rows = {line.split("\t")[0]: line for line in study.output.splitlines()}
    assert all(rows[f"results/{name}"].endswith("no update") for name in (EVENTS, "trials/one.tsv"))
    study.work(f"results/{EVENTS.replace('run-1', 'run-9')}", fails=True)


def test_first_levels_in_a_workflow_that_imports_ours(study, frozen, tmp_path):
    import nibabel

    package = shutil.copytree(frozen, tmp_path / "package")
    study.environment["PYTHONPATH"] = str(package)
    study.data = study.data.query("subject <= 'sub-02'")
    study.config["models"].pop("two")
    study.with_regressors()
    study.write("Snakefile", FIRST_LEVELS.format(snakefile=study.snakefile))
    study.write("first_level.py", FIRST_LEVEL)

    def run():
        return study.run("snakemake", "-s", "Snakefile")

    assert run().count("(Rule: first_level)") == 2
    assert not (study.folder / "results").exists() and not (study.folder / ".dmpy").exists()
    effects = nibabel.load(study.folder / "maps/sub-01.nii").get_fdata().ravel()
    np.testing.assert_allclose(effects, [3, *7 * [0]], atol=0.1)
    assert "Nothing to be done" in run()

    with (package / "dmpy_core/report/page.py").open("a") as file:
        file.write("\n# Newer.\n")
    study.edit(
        "models.py", "    return q, pe\n\ndef learn_", "    return q, pe  # why\n\ndef learn_"
    )
    output = run()
    assert "(Rule: behaviour_report)" in output
    assert "(Rule: first_level)" not in output and "(Rule: behaviour_fit" not in output

    study.with_regressors(scale=True)
    output = run()
    assert output.count("(Rule: first_level)") == 2 and "(Rule: behaviour_fit" not in output


def test_a_module_alone_gives_the_default_target_and_its_inputs_can_be_depended_on(study):
    study.config["models"].pop("two")
    study.with_regressors()
    imports = FIRST_LEVELS.format(snakefile=study.snakefile).partition("rule all")[0]
    study.write("Snakefile", imports)
    assert "behaviour_report" in study.run("snakemake", "-s", "Snakefile", "-n")
    rule = 'rule listing:\n    input: rules.behaviour_all.input\n    output: "files.txt"\n'
    study.write("Snakefile", imports + rule + '    shell: "ls {input:q} > {output}"\n')
    study.run("snakemake", "-s", "Snakefile")
    listed = (study.folder / "files.txt").read_text().split()
    assert "derivatives/learning/results/regressors/one/regressors.tsv" in listed
    assert "Nothing to be done" in study.run("snakemake", "-s", "Snakefile")
