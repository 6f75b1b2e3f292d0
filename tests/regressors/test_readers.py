"""The programs that the files are for read them. `.ci/install-readers` installs those missing."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import FirstLevelModel, make_first_level_design_matrix
from scipy.stats import gamma

TR, VOLUMES = 2.0, 190
RUN = "sub-01/sub-01_task-learning_run-{}"
pytestmark = pytest.mark.filterwarnings("ignore:.*null duration")


def program(name):
    folders = [Path(sys.executable).parent, Path(__file__).parents[2] / ".tools/afni/bin"]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if found is None:
        pytest.skip(f"{name} is not installed (.ci/install-readers installs Octave and AFNI)")
    return found


def call(command, folder):
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def nilearn_matrix(folder, run, hrf="spm", volumes=VOLUMES, start=0.0):
    events = pd.read_csv(folder / f"nilearn/{run}_events.tsv", sep="\t")
    times = TR * (np.arange(volumes) + start)
    matrix = make_first_level_design_matrix(times, events, hrf_model=hrf, drift_model=None)
    return matrix.drop(columns="constant")


def afni_hrf(t_r, oversampling):
    """The impulse response behind AFNI's BLOCK models: t^4 exp(-t), for 15 s."""
    return gamma.pdf(np.arange(0, 15, t_r / oversampling), 5)


def afni_matrix(folder, files, runs, volumes=VOLUMES):
    """The columns that 3dDeconvolve builds from our options, for each condition."""
    path = folder / f"afni/{files}_3dDeconvolve.args"
    starts = "1D: " + " ".join(str(volumes * run) for run in range(runs))
    command = [program("3dDeconvolve"), "-nodata", str(volumes * runs), str(TR), "-polort", "-1"]
    command += ["-concat", starts, *path.read_text().split(), "-x1D", "X.xmat.1D", "-x1D_stop"]
    call(command, path.parent)
    matrix = path.parent / "X.xmat.1D"
    labels = re.search(r'ColumnLabels = "(.*)"', matrix.read_text())[1].split(" ; ")
    return pd.DataFrame(np.loadtxt(matrix), columns=labels)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("hrf", "start"), [("spm", 0.0), ("glover", 0.5)])
def test_nilearn_builds_our_convolved_series(hrf, start, study, write, events, tmp_path):
    write(study(), events, tr=TR, volumes=VOLUMES, hrf=hrf, slice_time_ref=start)
    for run, regressors in [(RUN.format(1), 7), (RUN.format(2), 5)]:
        theirs = nilearn_matrix(tmp_path, run, hrf, start=start)
        ours = pd.read_csv(tmp_path / f"convolved/{run}_timeseries.tsv", sep="\t")
        assert sorted(ours) == sorted(theirs)
        assert ours.shape == (VOLUMES, regressors)
        # nilearn rounds onsets and durations to a grid of TR / 50.
        for name in ours:
            assert (
                np.abs(ours[name] - theirs[name].to_numpy()).max() < 0.06 * ours[name].abs().max()
            )


@pytest.mark.parametrize(("impulses", "center"), [(False, True), (False, False), (True, True)])
def test_afni_builds_the_design_that_nilearn_does(impulses, center, study, write, events, tmp_path):
    if impulses:
        events["choice"]["duration"] = events["feedback"]["duration"] = 0
    write(study(), events, center=center, onset_shift=-4, tr=TR, volumes=VOLUMES)
    afni = afni_matrix(tmp_path, "sub-01/sub-01_task-learning", runs=2)
    hrf = "spm" if impulses else afni_hrf
    nilearn = pd.concat(nilearn_matrix(tmp_path, RUN.format(n), hrf) for n in (1, 2)).fillna(0)
    nilearn.columns = nilearn.columns.str.removesuffix("_afni_hrf")
    names = {
        "choice#0": "choice",
        "choice#1": "choice_q_choice",
        "choice_missed#0": "choice_missed",
        "feedback#0": "feedback",
        "feedback#1": "feedback_pe",
        "feedback#2": "feedback_pe_absolute",
        "feedback_missed#0": "feedback_missed",
    }
    assert list(afni) == list(names)
    ours = pd.read_csv(tmp_path / f"convolved/{RUN.format(1)}_timeseries.tsv", sep="\t")
    for label, name in names.items():
        assert np.corrcoef(afni[label], nilearn[name])[0, 1] > 0.98
        if impulses:
            assert np.corrcoef(afni[label][:VOLUMES], ours[name])[0, 1] > 0.999


def test_afni_and_nilearn_agree_on_published_prediction_errors(ds002543, write, tmp_path):
    event = {"onset": "Feedback_Onset", "duration": "Feedback_duration", "modulators": ["RPE"]}
    write(ds002543[ds002543["subject"] == "sub-001"], {"feedback": event})
    files = "sub-001/sub-001_task-RLlearningphase"
    afni = afni_matrix(tmp_path, files, runs=2, volumes=345)
    nilearn = pd.concat(nilearn_matrix(tmp_path, f"{files}_run-0{n}", afni_hrf, 345) for n in "12")
    assert np.corrcoef(afni["feedback#1"], nilearn["feedback_RPE_afni_hrf"])[0, 1] > 0.98


def test_afni_reads_the_file_of_a_condition_that_a_subject_never_had(
    study, write, events, tmp_path
):
    trials = study()
    write(trials[(trials["subject"] == "sub-02") | trials["choice"].notna()], events)
    with (tmp_path / "afni/sub-01/sub-01_task-learning_3dDeconvolve.args").open("w") as options:
        others = (tmp_path / "afni/sub-02/sub-02_task-learning_3dDeconvolve.args").read_text()
        options.write(others.replace("sub-02", "sub-01") + "-allzero_OK -GOFORIT 9")
    afni = afni_matrix(tmp_path, "sub-01/sub-01_task-learning", runs=2)
    assert afni.any().tolist() == ["missed" not in label for label in afni]


def test_the_manuals_afni_command_finds_a_modulator(study, write, events, tmp_path, monkeypatch):
    from nibabel import Nifti1Image, load

    monkeypatch.setenv("PATH", str(Path(program("3dDeconvolve")).parent), prepend=os.pathsep)
    write(study(), events)
    folder, rng = tmp_path / "afni/sub-01", np.random.default_rng(0)
    for run in (1, 2):
        bold = 2 * nilearn_matrix(tmp_path, RUN.format(run), afni_hrf)["feedback_pe_afni_hrf"]
        voxels = 100 + bold.to_numpy() + rng.normal(0, 0.05, (2, 2, 2, VOLUMES))
        image = Nifti1Image(voxels.astype(np.float32), np.eye(4))
        image.header.set_zooms((1, 1, 1, TR))
        image.header.set_xyzt_units("mm", "sec")
        image.to_filename(folder / f"run{run}.nii")
    page = (Path(__file__).parents[2] / "docs/regressors.md").read_text()
    call(["bash", "-ec", re.search(r"```bash\n(3dDeconvolve.*?)```", page, re.DOTALL)[1]], folder)
    (stats,) = folder.glob("stats+*.HEAD")
    bucket = load(stats)
    means = bucket.get_fdata().mean(axis=(0, 1, 2))
    found = dict(zip(bucket.header.get_volume_labels(), means, strict=True))
    assert found["feedback#1_Tstat"] > 20
    assert abs(found["feedback#2_Tstat"]) < 3


def test_octave_loads_the_types_that_spm_needs(study, write, events, tmp_path):
    trials = study()
    write(trials, events)
    script = f"""
        s = load('spm/{RUN.format(1)}_conditions.mat');
        assert(s.names, {{'choice', 'choice_missed', 'feedback', 'feedback_missed'}});
        assert(s.orth, {{0, 0, 0, 0}});
        assert(iscell(s.onsets) && iscell(s.durations) && isstruct(s.pmod));
        assert(size(s.pmod), [1 4]);
        assert(s.pmod(3).name, {{'feedback_pe', 'feedback_pe_absolute'}});
        assert(s.pmod(3).poly, {{1, 1}});
        assert(isempty(s.pmod(2).name));
        for j = 1:4
            assert(isa(s.onsets{{j}}, 'double') && isvector(s.onsets{{j}}));
            assert(size(s.durations{{j}}), size(s.onsets{{j}}));
            for k = 1:numel(s.pmod(j).name)
                assert(size(s.pmod(j).param{{k}}), size(s.onsets{{j}}));
            end
        end
        assert(load('spm/{RUN.format(2)}_conditions.mat').names, {{'choice', 'feedback'}});
        printf('%.12f ', s.pmod(3).param{{1}});
    """
    printed = call([program("octave-cli"), "--norc", "--eval", script], tmp_path)
    pe = trials["pe"][:40].dropna()
    np.testing.assert_allclose(np.array(printed.split(), dtype=float), pe - pe.mean(), atol=1e-9)


def bids_errors(folder):
    output = call([program("bids-validator-deno"), "--format", "json", "bids"], folder)
    report = json.loads(output)
    assert report["summary"]["totalFiles"] == len(list(folder.glob("bids/**/*.*"))) + 1  # README
    return [issue for issue in report["issues"]["issues"] if issue["code"] != "TOO_FEW_AUTHORS"]


def test_the_bids_validator_passes_odd_names_sessions_and_entities(study, write, events, tmp_path):
    plain = study(subjects=["José M/1", "ab", "AB", "007"], runs=(1, "last one"), trials=6)
    bids = study(subjects=["sub-x"], trials=6)
    name = "sub-x/ses-a/func/sub-x_ses-a_task-t_acq-mb_dir-{}_run-01_events.tsv"
    bids["source_file"] = bids["run"].map({1: name.format("AP"), 2: name.format("PA")})
    write(pd.concat([plain.assign(session="day 1"), bids]), events)
    assert bids_errors(tmp_path) == []


def test_the_bids_validator_passes_a_published_study(ds002543, write, tmp_path):
    write(ds002543, {"feedback": {"onset": "Feedback_Onset", "modulators": ["RPE"]}})
    assert bids_errors(tmp_path) == []


def recovered_coefficient(truth, exported, write, folder, coefficient):
    """Simulate BOLD from `truth` without our code, and fit it with the files of `exported`."""
    from nibabel import Nifti1Image

    step = 0.01
    neural, lags = np.zeros(round(VOLUMES * TR / step)), np.arange(0, 32, step)
    for trial in truth.itertuples():
        start = round(trial.feedback_onset / step)
        neural[start : start + 100] = 3 if np.isnan(trial.choice) else 1 + coefficient * trial.pe
    hrf = gamma.pdf(lags, 6) - gamma.pdf(lags, 16) / 6
    bold = np.convolve(neural, hrf / hrf.sum())[: len(neural) : round(TR / step)]
    voxels = 100 + bold + np.random.default_rng(0).normal(0, 0.05, (2, 2, 2, VOLUMES))

    event = {"onset": "feedback_onset", "duration": 1, "modulators": ["pe"]}
    write(exported, {"feedback": event})
    mask = Nifti1Image(np.ones((2, 2, 2), dtype=np.uint8), np.eye(4))
    glm = FirstLevelModel(t_r=TR, hrf_model="spm", signal_scaling=False, mask_img=mask)
    events = pd.read_csv(folder / f"nilearn/{RUN.format(1)}_events.tsv", sep="\t")
    glm.fit(Nifti1Image(voxels, np.eye(4)), events=events)
    return glm.compute_contrast("feedback_pe", output_type="effect_size").get_fdata().mean()


@pytest.mark.filterwarnings("ignore:.*Generation of a mask")
@pytest.mark.parametrize("shift", [0, 1, -1])
def test_bold_gives_its_coefficient_back_only_if_rows_line_up(shift, study, write, tmp_path):
    truth = study(subjects=["sub-01"], runs=[1])
    assert truth["choice"].isna().sum() == 4
    exported = truth.copy()
    answered = truth["choice"].notna()
    exported.loc[answered, "pe"] = np.roll(truth.loc[answered, "pe"], shift)
    found = recovered_coefficient(truth, exported, write, tmp_path, coefficient=2.0)
    if shift == 0:
        assert found == pytest.approx(2.0, rel=0.03)
    else:
        assert abs(found) < 1.0
