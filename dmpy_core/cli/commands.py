"""The subcommands of `dmpy`. Each imports its own heavy libraries, so that `--help` is quick."""

import inspect
import json
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import dmpy_core
from dmpy_core.cli.bundle import start_study
from dmpy_core.errors import ConfigError, DmpyError, did_you_mean

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # as after `| head`; Typer ends quietly
    except (DmpyError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


@app.callback(invoke_without_command=True)
def _main(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    """From trial-by-trial behaviour to model comparisons and fMRI regressors."""
    if version:
        print(f"dmpy-core {dmpy_core.__version__}")
        raise typer.Exit


@app.command()
@_plain_errors()
def init(folder: Annotated[Path, typer.Argument(help="A folder, new or not.")] = Path()) -> None:
    """Start a study folder, with a config and a simulated example that runs as it is."""
    start_study(folder)
    print(
        f"Started a study in {folder}. There, `dmpy run` runs the example. For your own data, "
        "edit config/config.yaml and try it with `dmpy check`."
    )


@app.command(context_settings=_PASS_ON)
@_plain_errors()
def check(
    context: typer.Context,
    trials: Annotated[int, typer.Option(min=0, help="Trials to step through.")] = 3,
) -> None:
    """Show how the data and the models are understood, without fitting.

    Takes --configfile, --config and --directory as `dmpy run` does.
    """
    from dmpy_core.cli.launcher import enter_study
    from dmpy_core.study.checking import check_study

    print(check_study(enter_study(context.args)).explain(trials))
    print("\nNo mistake found. `dmpy run` fits the models.")


@app.command(context_settings=_PASS_ON | {"help_option_names": ["--help", "-h"]})
@_plain_errors()
def run(context: typer.Context) -> None:
    """Run the study in this folder, doing only what is missing or out of date.

    \b
    Takes Snakemake's targets and options, such as:
      results/trials/MODEL.tsv
                          make only this file
      --summary           list the results and their state
      --cores N           use N cores (default: all)
      --dry-run           list the jobs and stop
      --configfile FILE   another study, or changes to config/config.yaml
      --config seed=2     change a setting
      --directory FOLDER  the study's folder
      --profile slurm     submit to Slurm; `generic` is for SGE, PBS and LSF
    """
    from snakemake.cli import main

    from dmpy_core.cli.launcher import snakemake_arguments

    main(snakemake_arguments(context.args))


@app.command()
def schema() -> None:
    """Print the config's JSON schema, with which an editor can complete and check keys."""
    from dmpy_core.study import validation

    print(json.dumps(validation.schema(), indent=2))


@app.command()
@_plain_errors()
def models(name: Annotated[str, typer.Argument(help="Describe this one in full.")] = "") -> None:
    """List the built-in models."""
    from dmpy_core.models import catalogue, describe

    known = catalogue()
    if name:
        if name not in known:
            raise ConfigError(f"{name!r} is no built-in model.{did_you_mean(name, known)}")
        print(known[name], inspect.cleandoc(known[name].description), sep="\n\n")
        return
    width = max(map(len, known)) + 2
    for each, model in known.items():
        line = f"{each:<{width}}{describe(model).summary}"
        print(textwrap.fill(line, 100, subsequent_indent=" " * width))
    print("\n`dmpy models NAME` gives a model's equations, parameters, columns and source.")
