import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes under the folder `data`, and gives the path."""

    def write_file(name, content):
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
