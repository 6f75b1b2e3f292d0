"""From settings to a plan, made once per run however many processes take part in it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import pformat
from typing import Any

from dmpy_core.study.plan import Plan, digest, store_for

# Set by `dmpy run`, which has planned already: a hash of the settings, a colon, the plan's folder.
HANDOVER = "DMPY_LAUNCHED"


def plan_variable(settings: Mapping[str, Any]) -> str:
    """The environment variable that tells a cluster's jobs which plan they belong to."""
    return f"DMPY_PLAN_{store_for(str(settings.get('results') or 'results')).name}"


def handover(settings: Mapping[str, Any], plan: Plan) -> str:
    return f"{_hash(settings)}:{plan.folder}"


def handed_over(settings: Mapping[str, Any]) -> Plan | None:
    """The launcher's plan, if it was made from these settings."""
    made_from, _, folder = os.environ.get(HANDOVER, "").partition(":")
    return Plan.load(folder) if made_from == _hash(settings) else None


def _hash(settings: Mapping[str, Any]) -> str:
    """With sorted keys, since Snakemake merges config files in another order than the launcher."""
    return digest(pformat(dict(settings)))


def open_plan(settings: Mapping[str, Any], files: Sequence[Path] = ()) -> Plan:
    """Check the config, the data and the models, and plan the jobs."""
    from dmpy_core.study.config_file import validate

    config = validate(settings, files)

    from dmpy_core.study.checking import check_study
    from dmpy_core.study.planning import make_plan

    return make_plan(check_study(config))
