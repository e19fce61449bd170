import pytest

from jobrisk.predictor import read_jobs


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as the file `log`, in UTC unless told otherwise."""

    def read_content(content, **reading):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_jobs(tmp_path / "log", **{"timezone": "UTC"} | reading)

    return read_content
