"""What the `prepare` rule writes: the files that jobs read, and those that describe the run."""

import inspect
import platform
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from dmpy_core.data.saving import save_table
from dmpy_core.models import describe
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.code_hashes import PINNED, code_hash, versions
from dmpy_core.study.keys import outline_study
from dmpy_core.support.writing import write_json


class PreparedStudy:
    """A checked study with its `outline`, for the `folders` that `folders_for` gives."""

    def __init__(self, checked: CheckedStudy, folders: dict[str, str]) -> None:
        self._checked, study = checked, checked.study
        self._models = {name: _describe_model(checked, name) for name in checked.models}
        self._provenance = {
            "versions": {"python": PINNED.get("python", platform.python_version()), **versions()},
            "source_hash": code_hash("report"),
            "seed": checked.config.seed,
            "files": dict(study.files.itertuples(index=False, name=None)) if study else {},
            "repetition_time": study and study.repetition_time,
        }
        described = checked.config.model_dump(mode="json"), self._models, self._provenance
        self.outline = outline_study(checked, described, folders)

    def __reduce__(self) -> tuple[Any, ...]:
        """Snakemake pickles this for the job, which gets the outline and each file's bytes.

        So the files are those that the keys were made from, and a dry run does not make them.
        """
        with tempfile.TemporaryDirectory() as scratch:
            self._write(Path(scratch, "results"), Path(scratch, "store"))
            files = (path for path in Path(scratch).rglob("*") if path.is_file())
            contents = {str(path.relative_to(scratch)): path.read_bytes() for path in files}
        return tuple, ((self.outline, contents),)

    def _write(self, results: Path, store: Path) -> None:
        write_json(results / "models.json", self._models)
        write_json(results / "provenance.json", self._provenance)
        text = yaml.safe_dump(self.outline.config, sort_keys=False, allow_unicode=True)
        (results / "config.yaml").write_text(text, encoding="utf-8")
        if study := self._checked.study:
            save_table(study.summary().subjects, results / "data/subjects.tsv")
            for name in ("codings", "notes", "exclusions"):
                save_table(getattr(study, name), results / f"data/{name}.tsv")
            study.table.to_parquet(results / "data/trials.parquet", index=False)
        write_json(store / "outline.json", asdict(self.outline))
        (store / "models").mkdir()
        for name, candidate in self._checked.candidates.items():
            (store / f"models/{name}.json").write_text(candidate.traced.to_json(), encoding="utf-8")


def _describe_model(checked: CheckedStudy, name: str) -> dict[str, Any]:
    """The model's entry in `models.json`."""
    model, candidate = checked.models[name], checked.candidates[name]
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
        "responses": {each.name: each.family.name for each in traced.responses},
        "reset_on": {state: list(model.resets(state)) for state in model.states},
        "columns": traced.data_columns,
        "outputs": traced.outputs,
        "fits": {level: asdict(settings) for level, settings in candidate.settings.items()},
    }
