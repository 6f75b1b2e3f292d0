"""`dmpy init`, `check`, `run` and `models`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import dmpy_core
from dmpy_core.errors import ConfigError, DmpyError, did_you_mean

app = typer.Typer(
    help="From trial-by-trial behaviour to model comparisons and fMRI regressors.",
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


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dmpy-core {dmpy_core.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="A folder, new or not.")] = Path()) -> None:
    """Start a study folder, with a config and a simulated example that runs as it is."""
    from dmpy_core.cli.bundle import start_study

    with _plain_errors():
        start_study(folder)
    print(
        f"Started a study in {folder}. There, `dmpy run` runs the example. For your own data, "
        "edit config/config.yaml and try it with `dmpy check`."
    )


@app.command(context_settings=_PASS_ON)
def check(
    context: typer.Context,
    trials: Annotated[int, typer.Option(min=0, help="Trials to step through.")] = 3,
) -> None:
    """Show how the data and the models are understood, without fitting.

    Takes --configfile, --config and --directory as `dmpy run` does.
    """
    from dmpy_core.cli.launcher import enter_study

    with _plain_errors():
        config = enter_study(context.args)

        from dmpy_core.study.checking import check_study

        print(check_study(config).explain(trials))
    print("\nNo mistake found. `dmpy run` fits the models.")


@app.command(context_settings=_PASS_ON | {"help_option_names": ["--help", "-h"]})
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

    with _plain_errors():
        arguments = snakemake_arguments(context.args)
    main(arguments)


@app.command()
def schema() -> None:
    """Print the config's JSON schema, with which an editor can complete and check keys."""
    import json

    from dmpy_core.study import validation

    print(json.dumps(validation.schema(), indent=2))


@app.command()
def models(name: Annotated[str, typer.Argument(help="Describe this one in full.")] = "") -> None:
    """List the built-in models."""
    import inspect

    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from dmpy_core.models import catalogue, describe

    known = catalogue()
    if name:
        with _plain_errors():
            if name not in known:
                raise ConfigError(f"{name!r} is no built-in model.{did_you_mean(name, known)}")
        print(known[name], inspect.cleandoc(known[name].description), sep="\n\n")
        return
    table = Table(Column("Model", no_wrap=True), "What it is", box=None, pad_edge=False)
    for each, model in known.items():
        table.add_row(each, Text(describe(model).summary))
    Console().print(table)
    print("\n`dmpy models NAME` gives a model's equations, parameters, columns and source.")
