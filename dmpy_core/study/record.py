"""What a plan keeps of its study: the files that jobs read, and those that describe the run."""

import inspect
import platform
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from dmpy_core.data.saving import save_table
from dmpy_core.data.study import Study
from dmpy_core.language.model import Model
from dmpy_core.models import describe
from dmpy_core.study.candidates import Candidate
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.fingerprints import code_hash, versions
from dmpy_core.writing import write_json


def description(checked: CheckedStudy) -> dict[str, Any]:
    """The resolved config, the models and the provenance."""
    study = checked.study
    return {
        "config": checked.config.model_dump(mode="json"),
        "models": {
            name: _model_record(checked.models[name], candidate)
            for name, candidate in checked.candidates.items()
        },
        "provenance": {
            "versions": {"python": platform.python_version(), **versions()},
            "source_hash": code_hash("report"),
            "seed": checked.config.seed,
            "files": dict(study.files.itertuples(index=False, name=None)) if study else {},
            "repetition_time": study and study.repetition_time,
        },
    }


def write_record(checked: CheckedStudy, described: Mapping[str, Any], folder: Path) -> None:
    if checked.study:
        _write_data(checked.study, folder)
    (folder / "traced").mkdir(parents=True)
    for name, candidate in checked.candidates.items():
        (folder / f"traced/{name}.json").write_text(candidate.traced.to_json())
    text = yaml.safe_dump(described["config"], sort_keys=False, allow_unicode=True)
    (folder / "config.yaml").write_text(text, encoding="utf-8")
    write_json(folder / "models.json", described["models"])
    write_json(folder / "provenance.json", described["provenance"])


def _write_data(study: Study, folder: Path) -> None:
    tables = {
        "subjects": study.summary().subjects,
        "codings": study.codings,
        "notes": study.notes,
        "exclusions": study.exclusions,
    }
    for name, table in tables.items():
        save_table(table, folder / f"data/{name}.tsv")
    study.table.to_parquet(folder / "data/trials.parquet", index=False)


def _model_record(model: Model, candidate: Candidate) -> dict[str, Any]:
    traced, entry = candidate.traced, describe(model)
    return {
        "summary": entry.summary,
        "description": inspect.cleandoc(traced.description),
        "reference": entry.source,
        "source": traced.source,
        "fingerprint": traced.fingerprint(),
        "parameters": {
            name: asdict(parameter)
            | {"scale": parameter.bounds.link, "prior_of": traced.label(name)}
            | {"defaults": list(traced.default_priors.get(name, ()))}
            for name, parameter in traced.parameters.items()
        },
        "fixed": {name: float(value) for name, value in traced.fixed.items()},
        "responses": {each.name: each.likelihood for each in traced.responses},
        "reset_on": {state: list(model.resets(state)) for state in model.states},
        "columns": traced.data_columns,
        "outputs": traced.outputs,
        "fits": {level: asdict(settings) for level, settings in candidate.settings.items()},
    }
