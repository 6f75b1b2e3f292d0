"""Runs the real workflow with its scripts in this process, which spares each job its imports."""

import atexit
import contextlib
import gc
import io
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from unittest import mock

from snakemake import cli
from snakemake.script import PythonScript

from dmpy_core.cli.launcher import snakemake_arguments


@dataclass
class Run:
    code: int = 0
    output: str = ""
    jobs: set[str] = field(default_factory=set)  # each as its rule and wildcards


def run_workflow(folder, *arguments):
    """As `dmpy run` on one core."""
    run, at_exit, text = Run(), [], io.StringIO()

    def execute(script, path, edit=False):
        run.jobs.add(" ".join([script.rulename, *script.wildcards]))
        try:
            with mock.patch.object(sys, "path", list(sys.path)), mock.patch.dict(os.environ):
                runpy.run_path(path)
        except SystemExit as error:
            raise subprocess.CalledProcessError(1, path) from error

    def register(function, *given, **options):
        if getattr(function, "__name__", "") in ("say_outcome", "unlink"):
            at_exit.append(lambda: function(*given, **options))
        else:
            really_register(function, *given, **options)
        return function

    really_register, threshold = atexit.register, gc.get_threshold()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stderr(text),
        contextlib.redirect_stdout(text),
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(sys, "argv", ["dmpy", *arguments]),
        mock.patch.object(atexit, "register", register),
        mock.patch.object(gc, "freeze"),
        mock.patch.object(PythonScript, "execute_script", execute),
    ):
        # Snakemake cannot share a thread with the event loop of a test's browser.
        with ThreadPoolExecutor(1) as thread:
            words = snakemake_arguments(["--cores=1", "--latency-wait=0", *arguments])
            end = thread.submit(cli.main, words).exception()
        if not isinstance(end, SystemExit):
            raise end
        run.code = end.code
        for function in reversed(at_exit):
            function()
    gc.set_threshold(*threshold)
    run.output = text.getvalue()
    return run
