"""What `prepare` writes: the files that jobs read, and those that describe the run."""

import inspect
import platform
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from dmpy_core.data.saving import save_table
from dmpy_core.data.study import Study
from dmpy_core.language.model import Model
from dmpy_core.models import describe
from dmpy_core.study.candidates import Candidate
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.fingerprints import PINNED, code_hash, versions
from dmpy_core.study.outline import Outline
from dmpy_core.support.writing import write_json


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
            "versions": {"python": PINNED.get("python", platform.python_version()), **versions()},
            "source_hash": code_hash("report"),
            "seed": checked.config.seed,
            "files": dict(study.files.itertuples(index=False, name=None)) if study else {},
            "repetition_time": study and study.repetition_time,
        },
    }


@dataclass(frozen=True, repr=False)
class Record:
    """The study as the keys saw it. Its job gets the outline and the files' contents."""

    checked: CheckedStudy
    described: Mapping[str, Any]
    outline: Outline

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as scratch:
            self.write(Path(scratch, "results"), Path(scratch, "store"))
            files = (path for path in Path(scratch).rglob("*") if path.is_file())
            contents = {str(path.relative_to(scratch)): path.read_bytes() for path in files}
        return tuple, ((self.outline, contents),)

    def write(self, results: Path, store: Path) -> None:
        write_json(results / "models.json", self.described["models"])
        write_json(results / "provenance.json", self.described["provenance"])
        text = yaml.safe_dump(self.described["config"], sort_keys=False, allow_unicode=True)
        (results / "config.yaml").write_text(text, encoding="utf-8")
        if self.checked.study:
            _write_data(self.checked.study, results)
        write_json(store / "outline.json", vars(self.outline))
        (store / "models").mkdir()
        for name, candidate in self.checked.candidates.items():
            (store / f"models/{name}.json").write_text(candidate.traced.to_json(), encoding="utf-8")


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
