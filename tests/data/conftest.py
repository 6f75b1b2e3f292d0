import pytest

from dmpy_core.data.settings import DataSettings
from dmpy_core.data.study import read_study


@pytest.fixture
def write(tmp_path):
    """Write files, given as {name: text or bytes}, into the working folder."""

    def write_files(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return write_files


@pytest.fixture
def read(tmp_path, write):
    """Read a study from the text of one table (`a.csv`), or from {name: text}."""

    def read_files(files, **settings):
        write(files if isinstance(files, dict) else {"a.csv": files})
        return read_study(DataSettings.model_validate({"path": "a.csv", **settings}), tmp_path)

    return read_files
