"""Files, runs, trial order, event rows and BIDS."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmpy_core.data.study import read_data
from dmpy_core.errors import DataError

ONE = "onset\tduration\tchoice\n1\t1\t0\n"


def table(header, rows):
    return "\n".join([header, *rows.split()])


def rows(study, *names):
    return [tuple(None if x != x else x for x in row) for row in study.table[list(names)].values]


@pytest.mark.parametrize(
    ("header", "body", "message"),
    [
        ("subject,trial", "a,1 a,2 a,2", r"(?s)Duplicate.*line 4 \(subject a, trial 2\).*line 3"),
        ("subject,trial", "a,1 a,3 a,2", r"out of order.*\n.*line 4 \(subject a, trial 2\)"),
        ("subject,onset", "a,1 a,9 a,5", "lower onset.*\n.*line 4"),
        ("subject,run", "a,1 a,2 a,1", "run that is out of order:\n.*line 4"),
        ("subject,run", "a,2 a,1", "run that is out of order:\n.*line 3"),
        ("subject,session", "a,x a,y a,x", "session that is out of order"),
    ],
)
def test_doubtful_order_is_named_or_taken_as_it_stands(read, header, body, message):
    with pytest.raises(DataError, match=message):
        read(table(header, body))
    kept = read(table(header, body), sort=False).table
    assert [f"{a},{b}" for a, b in kept.iloc[:, :2].values] == body.split()


def test_numbered_blocks(read):
    with pytest.raises(DataError, match=r"Duplicate.*\n.*line 4"):
        read(table("subject,block,trial", "a,1,1 a,2,1 a,1,1 a,2,1"))
    study = read(table("subject,block,trial", "a,2,1 a,1,1"))
    assert study.table["block"].tolist() == [2, 1]
    assert study.notes["kind"].tolist() == ["block_order"]


def test_counts_may_restart_and_labels_keep_the_files_order(read):
    text = table("subject,session,block,trial", "s10,z,B,1 s10,z,A,1 s10,z,B,1 s10,a,B,1 s9,a,B,1")
    assert rows(read(text), "subject", "session", "block") == [
        ("s9", "a", "B"),
        *[("s10", "z", block) for block in "BAB"],
        ("s10", "a", "B"),
    ]


TRIALS = [(s, r, b, t) for s in ("s2", "s10") for r in (9, 10) for b in (1, 2) for t in (1, 2)]


@given(st.permutations(TRIALS))
def test_sort_undoes_any_shuffle(tmp_path_factory, shuffled):
    path = tmp_path_factory.mktemp("shuffled") / "a.csv"
    body = " ".join(",".join(map(str, trial)) for trial in shuffled)
    path.write_text(table("subject,run,block,trial", body))
    assert list(map(tuple, read_data(path, sort=True).iloc[:, :4].values)) == TRIALS


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        (["a_1.csv", "a_2.csv"], "{subject}_*.csv", "a_1.csv, a_2.csv all hold subject a"),
        (["P_1_2.csv"], "{subject}_{run}.csv", "'subject': 'P', .* or as .*'subject': 'P_1'"),
        (["a/b.csv"], "{subject}/{subject}.csv", "two different things"),
        (["a.csv"], "*.tsv", "No file matches"),
        (["a.csv"], "b.csv", "nothing at .*Did you mean 'a.csv'"),
        (["raw/a.csv"], "raw", r"raw/\*\.csv"),
    ],
)
def test_unclear_paths(read, files, path, message):
    with pytest.raises(DataError, match=message):
        read(dict.fromkeys(files, ONE), path=path)


def test_a_file_without_the_choice_is_not_read_as_misses(read):
    with pytest.raises(DataError, match=r"b\.csv has no column choice"):
        read({"a.csv": ONE, "b.csv": ONE.replace("choice", "key")}, path="{subject}.csv")


def test_the_path_overrides_a_column_and_says_so(read):
    files = {"my [data]/01.csv": "Subject,x\n1,5\n", "my [data]/02.csv": "Subject,x\n1,6\n"}
    study = read(files, path="my [data]/{subject}.csv")
    assert rows(study, "subject", "x") == [("01", 5), ("02", 6)]
    assert study.notes.query("kind == 'conflicting_id'")["subject"].tolist() == ["02"]


EVENTS = table(
    "subject,n,type,onset,choice,outcome,rt",
    "a,,rest,0,,,long a,1,cue,1,0,,0.5 a,1,win,3,,1,0.1 a,2,cue,6,,, a,3,cue,9,1,,0.7 "
    "a,3,loss,12,,0,0.2",
)
JOIN = {"event": "Type", "events": {"cue": "cue", "feedback": ["win", "loss"]}}


@pytest.mark.parametrize("by", [None, "n"])
def test_join(read, by):
    study = read(EVENTS, join=JOIN | {"by": by})
    assert rows(study, "choice", "outcome", "onset", "feedback_onset", "cue_rt") == [
        (0, 1, 1, 3, 0.5),
        (None, None, 6, None, None),
        (1, 0, 9, 12, 0.7),
    ]
    assert "rt" not in study.table  # the events disagree on it
    notes = dict(zip(study.notes["kind"], study.notes["message"], strict=True))
    assert notes["missing_event"] == "1 of 3 trials have no feedback row."
    assert "rest" in notes["other_events"]


@pytest.mark.parametrize(
    ("text", "by", "message"),
    [
        (EVENTS.replace("a,3,", "a,1,"), "n", "more than one cue row:\n.*line 6"),
        (EVENTS.replace("a,2,", "a,,"), "n", "have no n.*\n.*line 5"),
        (EVENTS.replace("1,cue", "1,rest"), None, "before the first cue row.*\n.*line 4"),
        (EVENTS.replace("cue", "stim"), "n", "events.cue.*values are: loss, rest, stim, win"),
    ],
)
def test_rows_that_fit_no_trial(read, text, by, message):
    with pytest.raises(DataError, match=message):
        read(text, join=JOIN | {"by": by})


def test_unjoined_event_rows_are_not_counted_twice(read):
    text = table("subject,n,choice", " ".join(f"a,{i // 2},{i // 6 % 2}" for i in range(40)))
    with pytest.raises(DataError, match=r"join: \{by: n"):
        read(text)
    assert len(read(text, columns={"trial": None}).table) == 40


def events(subject, *entities, folder="func", suffix="events"):
    session = [entity for entity in entities if entity.startswith("ses-")]
    name = "_".join([f"sub-{subject}", *entities, suffix])
    return "/".join(["ds", f"sub-{subject}", *session, folder, f"{name}.tsv"])


def test_bids(read, tmp_path):
    scans = [events("01", "ses-post", "task-rl", f"run-{run}") for run in ("09", "10")]
    behaviour = events("01", "ses-pre", "task-rl", folder="beh", suffix="beh")
    files = {
        **dict.fromkeys([*scans, behaviour], ONE),
        "ds/participants.tsv": "participant_id\tage\nsub-01\t30\n",
        "ds/task-rl_bold.json": '{"RepetitionTime": 2}',
        scans[1].replace("events.tsv", "echo-1_bold.json"): '{"RepetitionTime": 1.5}',
    }
    unused = {
        events("01", "ses-pre", "task-rest"): ONE,
        "ds/task-rest_bold.json": '{"RepetitionTime": 3}',
        "ds/derivatives/sub-02/func/sub-02_task-rl_events.tsv": ONE,
    }
    study = read(files | unused, path="ds", task="rl")
    names = [name.removeprefix("ds/") for name in (behaviour, *scans)]
    assert rows(study, "subject", "session", "run", "age", "source_file") == [
        ("sub-01", "pre", "1", 30, names[0]),
        ("sub-01", "post", "09", 30, names[1]),
        ("sub-01", "post", "10", 30, names[2]),
    ]
    assert study.repetition_times == {names[1]: 2, names[2]: 1.5}
    assert study.repetition_time is None
    assert dict(study.files.values) == {
        name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()
    }

    left = read({}, path="ds", task="rl", exclude=[{"subject": "01", "run": 10}])
    assert left.repetition_time == 2 and len(left.table) == 2
    with pytest.raises(DataError, match="tasks rest, rl"):
        read({}, path="ds")


def test_order_of_named_sessions(read):
    files = {events("01", f"ses-{label}", "task-rl"): ONE for label in ("drug", "placebo")}
    assert "unknown_order" in read(files, path="ds").notes["kind"].tolist()
    stated = read(files, path="ds", order={"session": ["placebo", "drug"]})
    assert stated.table["session"].tolist() == ["placebo", "drug"]
    files["ds/sub-01/sub-01_sessions.tsv"] = (
        "session_id\tacq_time\tdose\n"
        "ses-drug\t2020-03-01T09:00:00\t5\nses-placebo\t2020-02-01T10:00:00\t0\n"
    )
    assert rows(read(files, path="ds"), "session", "dose") == [("placebo", 0), ("drug", 5)]


def test_another_entity_can_be_the_run(read):
    files = {events("01", "task-rl", f"acq-{label}"): ONE for label in "ab"}
    with pytest.raises(DataError, match="run: acq"):
        read(files, path="ds")
    assert read(files, path="ds", columns={"run": "acq"}).table["run"].tolist() == ["a", "b"]


def test_notes_and_summary(read):
    body = [f"a,{t},{t % 2},1,x" for t in range(12)] + [f"b,{t},1,1,X" for t in range(12)]
    body += ["c,1,,,x", "c,2,1,,x", "c,4,0,1,x"]
    study = read(table("subject,trial,choice,outcome,group", " ".join(body)))
    assert set(zip(study.notes["subject"], study.notes["kind"], strict=True)) == {
        ("", "similar_labels"),
        ("b", "one_choice"),
        *(("c", kind) for kind in ("few_trials", "many_misses", "no_outcome", "many_gaps")),
    }
    summary = study.summary()
    assert summary.subjects.values.tolist()[1:] == [["b", 1, 1, 12, 0], ["c", 1, 1, 3, 1]]
    assert "Trials: 27 (3 to 12 per subject), 1 missed" in str(summary)
    assert "choice: 0 (n=7), 1 (n=19); 1 missing" in str(summary)


def test_gaps_in_trial_numbers_are_judged_within_the_condition_that_counts_them(read):
    pairs = list("ABBABAAAABBBBBAAABBABBBAAAAABBAB")
    rows = [f"s,{pair},{pairs[: i + 1].count(pair)},{i % 2}" for i, pair in enumerate(pairs)]
    pairs_drift_apart = read("\n".join(["subject,pair,trial,choice", *rows]))
    assert pairs_drift_apart.notes.empty
    del rows[14]
    notes = read("\n".join(["subject,pair,trial,choice", *rows])).notes
    assert notes.kind.tolist() == ["trial_gap"]
    assert notes.message.tolist() == ["1 of 31 trials follow a gap in the trial numbers."]
