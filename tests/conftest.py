import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    """Where DMPY_FAIL_ON_SKIP is set, as in CI, a skipped test or module counts as failed."""
    if report.skipped and os.environ.get("DMPY_FAIL_ON_SKIP") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (and DMPY_FAIL_ON_SKIP is set)"
    return report


@pytest.fixture(scope="session")
def reference():
    """The folder of published data (`data/`) and other programs' answers (`answers/`)."""
    folder = os.environ.get("DMPY_REFERENCE_DATA")
    if not folder:
        pytest.skip("DMPY_REFERENCE_DATA is not set, so the published data are not available")
    return Path(folder).resolve()
