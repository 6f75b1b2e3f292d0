"""Small studies, run through the workflow in this process."""

import functools
import html
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from quick_workflow import run_workflow

EXAMPLE = Path(__file__).parents[2] / "data/example"
GROUPS = {"control": "<b>a&b</b>", "patient": r"_$\frac{$"}
SUBJECTS = {"sub-01": "<script>alert(1)</script>", "sub-02": "$x^$ 被験者", "sub-03": "007"}
MODELS = """
import dmpy_core as dm

def learn(o, t, choice, q, alpha):
    pe = o - q[choice]
    q[choice] += alpha * pe
    return q, pe

def pick(q, beta):
    return 1 / (1 + (beta * (q[0] - q[1])).exp())

def pick_if(q, beta, allowed):
    return allowed * pick(q, beta)

def never(q, beta):
    return 0 * pick(q, beta)

def pick_and_rate(q, beta):
    return pick(q, beta), 100 * q[1]

def rate(q):
    return 100 * q[1]

def make(observe, beta=True, **more):
    parameters = {"alpha": dm.Parameter(0, 1)} | ({"beta": dm.Parameter(0)} if beta else {})
    return dm.Model(learn, observe, {"q": [0.5, 0.5]}, parameters, **more)

picky, impossible = make(pick_if), make(never)
both = make(pick_and_rate, responses={"choice": "bernoulli", "rating": "normal"})
rater = make(rate, beta=False, responses={"rating": "normal"})
"""
TWO = {"one": "delta_rule", "two": "delta_rule_two_rates"}
POINTS = {"individual": "mle", "hierarchical": None}
FIXED = {"base": "delta_rule", "parameters": {"alpha": 0.3, "beta": 4}}
FEEDBACK = {"onset": "feedback_onset", "duration": 1, "modulators": ["pe"]}
STUDIES = {
    "full": {
        "models": TWO,
        "fit": {"individual": "map", "correlated": True},
        "effects": {"alpha": "group", "alpha_neg": "group"},
        "checks": {"draws": 20},
        "recovery": {"replicates": 1, "method": "map", "hierarchical": False},
        "regressors": {"tr": 2, "volumes": 340, "events": {"feedback": FEEDBACK}},
    },
    "unconverged": {
        "models": TWO,
        "fit": {"individual": "map", "sampler": "sweeps", "tune": 0, "draws": 20, "max_sweeps": 20},
    },
    "failures": {
        "models": {"one": "delta_rule", "picky": "m.py:picky", "impossible": "m.py:impossible"},
        "fit": POINTS,
    },
    "hopeless": {
        "models": ["m.py:impossible"],
        "fit": POINTS,
        "checks": True,
        "regressors": {"events": {"feedback": FEEDBACK}},
    },
    "approximate": {
        "models": {"one": "delta_rule", "fixed": FIXED},
        "fit": {"individual": "vi", "hierarchical": "em"},
        "compare": {"holdout": "future"},
    },
    "two_responses": {
        "models": ["m.py:both"],
        "fit": {"individual": None, "hierarchical": "em"},
        "checks": {"draws": 20},
    },
    "one_subject": {
        "data": {"path": "trials.csv", "keep": {"subject": "sub-04"}},
        "models": ["m.py:rater"],
        "fit": {"hierarchical": None},
    },
    "no_parameters": {"models": {"fixed": FIXED}},
    "planned": {
        "data": None,
        "models": TWO,
        "task": {"name": "reversal_bandit", "probabilities": [0.8, 0.2], "every": 20},
        "recovery": {"replicates": 1, "subjects": [6], "trials": [30, 60], "method": "map"},
    },
}


class Report:
    def __init__(self, results):
        self.results, self.path = results, results / "report.html"
        self.source = self.path.read_text(encoding="utf-8")

    def text(self, section):
        """A section's words, with no markup and no figures."""
        part = re.search(rf'(?s)<section id="{section}">(.*?)</section>', self.source)[1]
        part = re.sub(r"(?s)<svg.*?</svg>|</?code>", "", part)
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split())

    def table(self, name):
        return pd.read_csv(self.results / name, sep="\t", dtype={"subject": str})


@pytest.fixture(scope="session")
def behaviour():
    """Eight subjects of the example, with awkward names and a rating."""
    trials = pd.read_csv(EXAMPLE / "trials.tsv", sep="\t")
    groups = pd.read_csv(EXAMPLE / "participants.tsv", sep="\t", index_col=0).group
    kept = {"sub-01", "sub-02", "sub-03", "sub-04", *groups.groupby(groups).tail(2).index}
    trials = trials[trials.subject.isin(kept)].reset_index(drop=True)
    return trials.assign(
        group=trials.subject.map(groups).map(GROUPS),
        allowed=(trials.subject != "sub-04").astype(int),
        rating=(70 * trials.choice + 20 * trials.response_time).round(1),
        subject=trials.subject.replace(SUBJECTS),
    )


@pytest.fixture(scope="session")
def report(behaviour, tmp_path_factory):
    @functools.cache
    def made(name):
        folder = tmp_path_factory.mktemp(name)
        behaviour.to_csv(folder / "trials.csv", index=False)
        (folder / "m.py").write_text(MODELS)
        config = {"data": {"path": "trials.csv"}, "reset_on": ["run"]} | STUDIES[name]
        (folder / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        run = run_workflow(folder, "--configfile", "study.yaml")
        assert (folder / "results/report.html").exists(), run.output
        return Report(folder / "results")

    return made


@pytest.fixture(params=STUDIES)
def every_report(request, report):
    return report(request.param)
