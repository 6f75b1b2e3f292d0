"""What a long job shows while it runs, and what it leaves for others in the cache."""

import os
import re
import time

import pytest

from dmpy_core.engine import compiler
from dmpy_core.support import progress
from dmpy_core.support.parallel import Work


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)


def test_progress_never_falls_when_more_work_is_planned(hurried, capsys):
    with Work("Fitting", 1) as work:
        for planned, done in [(4, 2), (4, 6), (8, 4), (16, 20)]:
            work.expect(planned)
            for _ in range(done):
                work.advance(1)
                time.sleep(0.02)
    shown = list(map(int, re.findall(r"Fitting: (\d+)%", capsys.readouterr().err)))
    assert len(set(shown)) > 2 and shown == sorted(shown) and shown[-1] < 100


@pytest.mark.parametrize("is_shown", [True, False])
def test_compiling_shows_within_a_job_and_by_itself(hurried, capsys, is_shown):
    with Work("Fitting", 1, is_shown), progress.compiling():
        time.sleep(0.5)
    assert ("Fitting (compiling): 0 s" in capsys.readouterr().err) == is_shown
    with progress.compiling():
        time.sleep(0.5)
    assert "Preparing the model (compiling)" in capsys.readouterr().err


def test_cached_kernels_follow_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("DMPY_CACHE", str(tmp_path))
    before = os.umask(0o002)
    try:
        compiler.load_code("define void @run() {\n  ret void\n}")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o664]
