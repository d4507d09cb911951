"""`utils.files.writing`: a file is one writer's, whole or absent, and replaces nothing unasked."""

import errno
import os
import stat

import pytest

from sparselight.utils import files


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=["links", "no links"])
def path(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)
    return tmp_path / "new" / ("é" * 125 + ".data")


def test_a_file_appears_only_when_it_is_whole(path):
    with files.writing(path) as file:
        file.write(b"all")
        assert not path.exists()
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"all")


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), files.WriteError)],
)
def test_a_failure_leaves_the_old_file(path, error, raised):
    def write():
        with files.writing(path, overwrite=True) as file:
            file.write(b"half")
            raise error

    files.write_bytes(path, b"old")
    with pytest.raises(raised):
        write()
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_of_two_writers_the_first_to_finish_stays(path):
    def write():
        with files.writing(path) as slow:
            slow.write(b"slow and long")
            files.write_bytes(path, b"fast")

    with pytest.raises(files.OutputExistsError, match="overwrite=true"):
        write()
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"fast")


def test_two_writers_that_overwrite_do_not_mix(path):
    with files.writing(path, overwrite=True) as slow:
        slow.write(b"one")
        slow.flush()
        files.write_bytes(path, b"the other", overwrite=True)
        slow.write(b"!")
    assert path.read_bytes() == b"one!"


def test_permissions(path):
    with files.writing(path, private=True):
        assert [mode_of(draft) for draft in path.parent.iterdir()] == [0o600]
    assert mode_of(path) == 0o600
    path.chmod(0o640)
    files.write_bytes(path, b"", overwrite=True)
    assert mode_of(path) == 0o640


def test_what_cannot_be_written_is_refused_beforehand(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    for name in ("file", "link"):
        with pytest.raises(files.OutputExistsError):
            files.check_output(tmp_path / name)
        files.check_output(tmp_path / name, overwrite=True)
    for path in (tmp_path, tmp_path / "file/below/a"):
        with pytest.raises(files.WriteError, match="folder"):
            files.check_output(path, overwrite=True)
