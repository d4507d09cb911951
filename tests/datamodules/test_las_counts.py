"""LAS and LAZ files whose headers are wrong, and LAZ in a forked process."""

import io
import os
import signal
import sys

import laspy
import numpy as np
import pytest

from las_files import (
    COUNT,
    compressed,
    copc,
    las,
    patched,
    points_start,
    rows_of,
    terrain,
)
from sparselight.datamodules import DataError
from sparselight.datamodules.formats.point_files import read_cloud, write_with_fields


def packed(scan, compress):
    file = io.BytesIO()
    scan.write(file, do_compress=compress)
    return file.getvalue()


def counting(data, count):
    return (
        patched(data, 247, "<Q", count) if data[104] & 63 >= 6 else patched(data, 107, "<I", count)
    )


@pytest.mark.parametrize("count", [0, 150, 299])
@pytest.mark.parametrize(("name", "point_format"), [("a.las", 1), ("a.las", 6), ("a.laz", 6)])
def test_points_beyond_the_count_are_read_and_written(write, tmp_path, name, point_format, count):
    scan = terrain(300, point_format=point_format)
    source = write(name, counting(packed(scan, name == "a.laz"), count))
    cloud = read_cloud(source)
    write_with_fields(tmp_path / "out.laz", source, cloud, {"new": np.ones(len(cloud.points))})
    assert np.array_equal(laspy.read(tmp_path / "out.laz").xyz, scan.xyz)


@pytest.mark.parametrize(("held", "count"), [(300, 0), (300, 299), (50_300, 300), (50_300, 50_000)])
def test_old_laz_that_holds_more_than_its_count_is_refused(write, held, count):
    data = packed(terrain(held, point_format=1), True)
    assert len(read_cloud(write("whole.laz", data)).points) == held
    with pytest.raises(DataError, match=f"a.laz: it holds more than the {count:,} points"):
        read_cloud(write("a.laz", counting(data, count)))


@pytest.mark.parametrize("count", [0, 1000])
@pytest.mark.parametrize(("name", "point_format"), [("a.las", 1), ("a.laz", 1), ("a.laz", 6)])
def test_a_file_whose_writer_stopped_is_refused(write, name, point_format, count):
    data = packed(terrain(3000, point_format=point_format), name == "a.laz")
    with pytest.raises(DataError, match="holds more than|table of chunks is missing"):
        read_cloud(write(name, counting(data, count)[:-13]))


@pytest.mark.parametrize(
    "tail", [bytes(90), b"A note that some program has appended. " * 2], ids=["zeros", "text"]
)
def test_bytes_after_the_points_are_no_points(write, tail):
    assert len(read_cloud(write("a.las", las() + tail)).points) == COUNT


@pytest.mark.parametrize("backend", list(laspy.LazBackend))
def test_an_empty_laz_is_empty(tmp_path, backend):
    laspy.create(point_format=1).write(tmp_path / "a.laz", laz_backend=backend)
    assert len(read_cloud(tmp_path / "a.laz").points) == 0


def test_chunk_size_zero_means_chunks_of_any_size(write):
    data = copc()
    path = write("a.laz", patched(data, data.index(b"laszip encoded") + 52 + 12, "<I", 0))
    assert len(laspy.read(path, laz_backend=laspy.LazBackend.Lazrs).points) == COUNT
    assert np.array_equal(read_cloud(path).points, read_cloud(write("b.las", las())).points)


@pytest.mark.parametrize(
    ("place", "value"),
    [(131, np.nan), (139, 0), (147, np.inf), (131, 1e305), (155, np.nan), (171, -np.inf)],
)
def test_a_scale_or_offset_that_gives_no_coordinates_is_refused(write, place, value):
    with pytest.raises(DataError, match="a.las: its header has the scales"):
        read_cloud(write("a.las", patched(las(), place, "<d", value)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.parametrize("doing", ["read", "write"])
def test_a_fork_reads_and_writes_laz_after_its_parent(write, tmp_path, doing):
    path = write("a.laz", compressed(las(np.tile(rows_of(), (14_000, 1)))))
    cloud = read_cloud(path)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)  # ends a child that hangs
            if doing == "read":
                np.save(tmp_path / "out.npy", read_cloud(path).points)
            else:
                write_with_fields(tmp_path / "out.laz", tmp_path / "a.ply", cloud, {})
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    found = (
        np.load(tmp_path / "out.npy") if doing == "read" else laspy.read(tmp_path / "out.laz").xyz
    )
    np.testing.assert_allclose(found, cloud.points, rtol=0, atol=1e-6)


def test_laz_without_chunks_that_holds_more_than_its_count_is_refused(write):
    data = packed(terrain(3000, point_format=1), True)
    start, record = points_start(data), data.index(b"laszip encoded") + 52
    data = patched(data[:start], record, "<H", 1) + data[start + 8 :]
    assert len(read_cloud(write("a.laz", data)).points) == 3000
    with pytest.raises(DataError, match="holds more than the 1,000 points"):
        read_cloud(write("a.laz", counting(data, 1000)))
