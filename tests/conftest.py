import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of published data (`data/`) and other programs' answers (`answers/`)."""
    folder = os.environ.get("DMPY_REFERENCE_DATA")
    if not folder:
        pytest.skip("DMPY_REFERENCE_DATA is not set, so the published data are not available")
    return Path(folder).resolve()
